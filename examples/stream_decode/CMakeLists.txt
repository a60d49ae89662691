cmake_minimum_required(VERSION 3.22)
project(stream_decode LANGUAGES C)

set(RANKS 4 CACHE STRING "How many ranks decode together")
set(DEFINES height=480 width=832 CACHE STRING "Params of the spec")

find_package(spgen REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)

spgen_add_library(decoder SPEC "${SPGEN_SPECS_DIR}/wan21_vae_decoder.yaml"
  RANKS ${RANKS} DEFINES ${DEFINES})

add_executable(stream_decode main.c)
target_link_libraries(stream_decode PRIVATE decoder MPI::MPI_C)
