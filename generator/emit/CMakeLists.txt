file(GLOB templates CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/templates/*.in")
add_custom_command(OUTPUT templates.c
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${PROJECT_SOURCE_DIR}/templates" -DOUTPUT=templates.c
    -P "${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake"
  DEPENDS ${templates} embed.cmake
  VERBATIM)

add_library(spgen_emit STATIC
  address.c api.c attend.c attend_copy.c contract.c correlate.c emit.c epilogue.c gemm.c kernel.c likeness.c pointwise.c
  spell.c steps.c tables.c template.c tidy.c values.c "${CMAKE_CURRENT_BINARY_DIR}/templates.c")
target_link_libraries(spgen_emit PUBLIC spgen_plan)
