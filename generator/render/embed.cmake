# Writes the files of FOLDER into OUTPUT, as the C array `embedded_templates`.
file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*.in")
list(SORT names)
set(arrays "")
set(entries "")
foreach(name IN LISTS names)
  string(MAKE_C_IDENTIFIER "${name}" array)
  file(READ "${FOLDER}/${name}" bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  string(APPEND arrays "static const char ${array}[] = {${bytes}0};\n")
  string(APPEND entries "    {\"${name}\", ${array}},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"render/render.h\"\n\n${arrays}\n"
  "const Template embedded_templates[] = {\n${entries}    {NULL, NULL}};\n")
