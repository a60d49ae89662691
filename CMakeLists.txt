cmake_minimum_required(VERSION 3.22)
project(spgen VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "Generates multi-GPU CUDA C from a YAML list of layers")

option(SPGEN_CUDA "Build the runtime for GPUs, if CUDA and NCCL are found" ON)
option(SPGEN_MPI "Build what needs several ranks, if MPI is found" ON)
option(SPGEN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPGEN_INSTALL "Make the install and package targets" ${PROJECT_IS_TOP_LEVEL})
option(SPGEN_WERROR "Treat warnings as errors" OFF)
set(SPGEN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize: address,undefined")

list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(SpgenAddLibrary)
include(BuildSettings)
include(Dependencies)

foreach(folder IN ITEMS runtime/sim runtime generator runner)
  if(EXISTS "${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt")
    add_subdirectory(${folder})
  endif()
endforeach()

if(SPGEN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
