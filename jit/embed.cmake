# Writes the headers that kernels may include into OUTPUT. RUNTIME is the runtime's folder.

# Adds the files FOLDER/NAME to `entries`, and their contents to `text`.
macro(embed folder)
  foreach(name IN ITEMS ${ARGN})
    math(EXPR number "${number} + 1")
    file(READ "${RUNTIME}/${folder}/${name}" bytes HEX)
    string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
    string(APPEND text "static const unsigned char file${number}[] = {${bytes}0};\n")
    string(APPEND entries "    {\"${name}\", (const char *)file${number}},\n")
  endforeach()
endmacro()

macro(embed_all folder)
  file(GLOB_RECURSE names RELATIVE "${RUNTIME}/${folder}" "${RUNTIME}/${folder}/*.h")
  embed(${folder} ${names})
endmacro()

macro(end_list list)
  string(APPEND text "const sp_header ${list}[] = {\n${entries}    {NULL, NULL}};\n")
  set(entries "")
endmacro()

set(text "#include \"compiler.h\"\n")
set(number 0)
embed_all(include)
embed(src device/kernels.cu device/kernels.h transport.h)
embed(../jit/src trial_kernels.cu trial_kernels.h)
end_list(sp_runtime_headers)
embed_all(sim/include)
end_list(sp_simulator_headers)
file(WRITE "${OUTPUT}" "${text}")
