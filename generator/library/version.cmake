# Writes OUTPUT, which defines sp_generator_version() as a hash of the files listed in LIST.
file(STRINGS "${LIST}" files)
set(hashes "")
foreach(file IN LISTS files)
  file(SHA256 "${file}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING "${hash}" 0 16 hash)
file(WRITE "${OUTPUT}" "#include <spgen/generator.h>\n\n"
  "const char *sp_generator_version(void) {\n    return \"${hash}\";\n}\n")
