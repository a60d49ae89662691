# A new op is a file in ../ops and a line in its table.c, with nothing to add here.
file(GLOB op_sources CONFIGURE_DEPENDS ../ops/*.c ../ops/common/*.c)

add_library(spgen_spec STATIC
    compare.c document.c expand.c expression.c keys.c language.c name.c parser.c ports.c rerun.c
    schema.c settings.c source.c spec.c spelling.c statement.c structure.c syntax.c tape.c tree.c
    ${op_sources})
target_link_libraries(spgen_spec PUBLIC spgen_graph PRIVATE LibYAML::LibYAML Jansson::Jansson m)
