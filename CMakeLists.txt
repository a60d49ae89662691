cmake_minimum_required(VERSION 3.22)
project(spgen VERSION 0.1.0 LANGUAGES C
  DESCRIPTION "Generates multi-GPU CUDA C from a YAML list of layers")

option(SPGEN_CUDA "Build the runtime for GPUs, if CUDA and NCCL are found" ON)
option(SPGEN_MPI "Build what needs several ranks, if MPI is found" ON)
option(SPGEN_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPGEN_INSTALL "Make the install and package targets" ${PROJECT_IS_TOP_LEVEL})
option(SPGEN_WERROR "Treat warnings as errors" OFF)
set(SPGEN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize: address,undefined")
set(SPGEN_SPECS_DIR "${PROJECT_SOURCE_DIR}/specs" CACHE INTERNAL "")

list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(SpgenAddLibrary)
include(BuildSettings)
include(Dependencies)

add_subdirectory(runtime/sim)
add_subdirectory(runtime)
foreach(library IN ITEMS files sim runtime_sim runtime)
  if(TARGET spgen_${library})
    add_library(spgen::${library} ALIAS spgen_${library})
    set_target_properties(spgen_${library} PROPERTIES EXPORT_NAME ${library})
  endif()
endforeach()

# A project that brings its own generator needs only the runtime from here.
if(SPGEN_HOST_EXECUTABLE AND NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

find_package(LibYAML REQUIRED)
add_subdirectory(generator)
add_subdirectory(runner)
add_executable(spgen::spgen ALIAS spgen)

if(SPGEN_INSTALL)
  include(Install)
endif()
if(SPGEN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
