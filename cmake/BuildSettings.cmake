# How spgen's own code is compiled. Nothing here reaches a parent project.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_XOPEN_SOURCE=700 _DEFAULT_SOURCE)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wconversion>")
if(SPGEN_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Werror>")
endif()

# For the shared libraries of the Python package; see python/library.c.
set(SPGEN_PACKAGE_LINK_OPTIONS
  "LINKER:-Bsymbolic,--wrap=stdin,--version-script=${PROJECT_SOURCE_DIR}/python/exports.map")

set(SPGEN_SANITIZE_FLAGS "")
if(SPGEN_SANITIZE)
  set(SPGEN_SANITIZE_FLAGS
    -fsanitize=${SPGEN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:${SPGEN_SANITIZE_FLAGS}>")
  add_link_options(-fsanitize=${SPGEN_SANITIZE})
endif()
