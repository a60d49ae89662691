# One library for each stage; each uses only those before it.
add_library(spgen_base STATIC base/context.c base/diagnostic.c base/list.c base/table.c base/text.c)
target_include_directories(spgen_base PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")

add_library(spgen_graph STATIC graph/expr.c graph/graph.c graph/index.c)
target_link_libraries(spgen_graph PUBLIC spgen_base)

foreach(folder IN ITEMS spec plan emit report cli)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt")
    add_subdirectory(${folder})
  endif()
endforeach()
