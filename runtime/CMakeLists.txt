find_package(Threads REQUIRED)

# What needs neither CUDA nor MPI.
add_library(spgen_files STATIC
  src/host/convert.c src/host/dtype.c src/host/shape.c src/host/split.c src/host/status.c
  src/host/tracker.c
  src/files/check.c src/files/npy.c src/files/open.c src/files/safetensors.c
  src/files/tensor_file.c src/files/write.c)
target_include_directories(spgen_files
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>" PRIVATE src)
target_link_libraries(spgen_files PRIVATE Jansson::Jansson Threads::Threads)
# These let GCC vectorise the conversions.
set_source_files_properties(src/host/convert.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
