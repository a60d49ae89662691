# Finds NCCL as the target NCCL::NCCL, and sets NCCL_VERSION. It looks under NCCL_ROOT, beside the
# CUDA toolkit and in the usual places; and then for pip's, which has only libnccl.so.2.

macro(_nccl_search)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${ARGN} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR
    HINTS ${CUDAToolkit_LIBRARY_DIR} ${ARGN} PATH_SUFFIXES lib)
endmacro()

_nccl_search()
if(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  find_program(NCCL_PYTHON NAMES python3 python NAMES_PER_DIR HINTS ENV VIRTUAL_ENV
    PATH_SUFFIXES bin DOC "The Python in whose packages to look for NCCL")
  if(NCCL_PYTHON)
    execute_process(COMMAND "${NCCL_PYTHON}" -c "import nvidia.nccl as n; print(*n.__path__, sep=';')"
      OUTPUT_VARIABLE _nccl_packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    _nccl_search(${_nccl_packages})
  endif()
endif()
mark_as_advanced(NCCL_INCLUDE_DIR NCCL_LIBRARY NCCL_PYTHON)

if(EXISTS "${NCCL_INCLUDE_DIR}/nccl.h")
  file(STRINGS "${NCCL_INCLUDE_DIR}/nccl.h" NCCL_VERSION REGEX "^#define NCCL_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM NCCL_VERSION REPLACE "[^0-9]" "")
  list(JOIN NCCL_VERSION . NCCL_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR
  VERSION_VAR NCCL_VERSION REASON_FAILURE_MESSAGE "Install NCCL, or set NCCL_ROOT.")

if(NCCL_FOUND AND NOT TARGET NCCL::NCCL)
  add_library(NCCL::NCCL UNKNOWN IMPORTED)
  set_target_properties(NCCL::NCCL PROPERTIES
    IMPORTED_LOCATION "${NCCL_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}")
endif()
