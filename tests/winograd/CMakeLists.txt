spgen_test(winograd_weights SOURCES weights_test.c LIBRARIES spgen_jit_sim)

find_package(Python3 3.11 COMPONENTS Interpreter)
if(NOT Python3_FOUND OR NOT SPGEN_HAVE_MPI)
  return()
endif()

foreach(name IN ITEMS results audits choice assembly)
  spgen_test(winograd_${name}
    COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py"
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli"
      "SPGEN_BUILD=${PROJECT_BINARY_DIR}" SPGEN_HAVE_CUDA=${SPGEN_HAVE_CUDA})
endforeach()
set_tests_properties(winograd_assembly PROPERTIES LABELS nvcc)
set_tests_properties(winograd_results winograd_audits PROPERTIES LABELS slow)
