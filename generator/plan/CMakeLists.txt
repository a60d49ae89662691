add_library(spgen_plan STATIC
  arena.c core.c cost.c cut.c frames.c fuse.c history.c image.c import.c inspect.c lanes.c layout.c library.c
  memory.c mesh.c moments.c moves.c need.c pack.c place.c plan.c ports.c ring.c schedule.c stage.c stream.c
  summary.c sums.c sweep.c task.c tile_attend.c tile_contract.c tile_correlate.c tiling.c transfers.c
  verify.c)
target_link_libraries(spgen_plan PUBLIC spgen_graph m)
