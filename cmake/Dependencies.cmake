# Finds the libraries, and sets SPGEN_HAVE_MPI and SPGEN_HAVE_CUDA.

if(NOT TARGET Jansson::Jansson)
  find_package(Jansson REQUIRED)
endif()

set(SPGEN_HAVE_MPI OFF)
if(SPGEN_MPI)
  find_package(MPI QUIET COMPONENTS C)
  if(MPI_C_FOUND)
    set(SPGEN_HAVE_MPI ON)
  endif()
endif()
if(NOT SPGEN_HAVE_MPI)
  message(STATUS "spgen: no MPI, so the commands start ranks on one host, and programs join by an id")
endif()

set(SPGEN_HAVE_CUDA OFF)
if(SPGEN_CUDA)
  find_package(CUDAToolkit 12 QUIET)
  find_package(NCCL 2.18 QUIET)
  if(CUDAToolkit_FOUND AND NCCL_FOUND)
    set(SPGEN_HAVE_CUDA ON)
  endif()
endif()
if(NOT SPGEN_HAVE_CUDA)
  message(STATUS "spgen: no CUDA toolkit 12 or later with NCCL 2.18 or later, "
    "so the runtime for GPUs is left out")
endif()
