add_custom_target(spgen_runners)

# A runner carries the whole runtime and exports it to the model that it loads.
function(add_runner flavour)
  set(runner spgen_runner_${flavour})
  add_executable(${runner} bench.c main.c pass.c ports.c ranks.c support.c)
  target_include_directories(${runner} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(${runner} PRIVATE SPGEN_HAVE_MPI=$<BOOL:${SPGEN_HAVE_MPI}>)
  spgen_link_whole(${runner} PRIVATE ${ARGN} spgen_files)
  target_link_libraries(${runner} PRIVATE Jansson::Jansson ${CMAKE_DL_LIBS} m)
  set_target_properties(${runner} PROPERTIES
    ENABLE_EXPORTS ON
    INSTALL_RPATH_USE_LINK_PATH ON
    OUTPUT_NAME runner-${flavour}
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/libexec/spgen$<0:>")
  add_dependencies(spgen_runners ${runner})
endfunction()

if(TARGET spgen_runtime_sim)
  add_runner(sim spgen_runtime_sim spgen_sim)
endif()
if(TARGET spgen_runtime)
  add_runner(gpu spgen_runtime)
endif()
