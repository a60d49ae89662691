add_library(spgen_report STATIC
  describe.c estimate.c format.c grid.c json.c plan_json.c plan_svg.c plan_text.c)
target_link_libraries(spgen_report PUBLIC spgen_graph Jansson::Jansson m)
