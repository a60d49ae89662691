set(SPGEN_CUTLASS_INCLUDE_DIR "" CACHE PATH "CUTLASS's headers, for the test of fragment layouts")

spgen_test(sim_faults_test SOURCES faults_test.c LIBRARIES spgen_sim)
# The faults are on purpose, and the simulator must be the one to find them.
target_compile_options(sim_faults_test PRIVATE -fno-strict-aliasing -fno-sanitize=undefined)
spgen_test(sim_hopper_faults_test SOURCES hopper_faults_test.c LIBRARIES spgen_runtime_sim)
target_include_directories(sim_hopper_faults_test PRIVATE "${PROJECT_SOURCE_DIR}/runtime/src")
target_compile_options(sim_hopper_faults_test PRIVATE -Wno-psabi)
spgen_test(sim_streams_test SOURCES streams_test.c LIBRARIES spgen_sim)
spgen_test(sim_cublaslt_test SOURCES cublaslt_test.c LIBRARIES spgen_sim)
spgen_test(sim_nccl_alone_test SOURCES nccl_test.c LIBRARIES spgen_sim)
if(SPGEN_HAVE_MPI)
  spgen_test(sim_nccl_test SOURCES nccl_test.c LIBRARIES spgen_sim RANKS 5)
  target_compile_definitions(sim_nccl_test PRIVATE WITH_MPI)
endif()

# The wrappers: one .cu file and one test, against each authority and on each kind of machine.
add_library(sim_wrappers OBJECT wrappers.cu wrappers_test.c)
set_source_files_properties(wrappers.cu PROPERTIES
  LANGUAGE C COMPILE_OPTIONS "${SPGEN_SIM_KERNEL_FLAGS}")
target_link_libraries(sim_wrappers PUBLIC spgen_sim CMocka::CMocka)
spgen_test(sim_wrappers_test SOURCES layouts_ptx.c LIBRARIES sim_wrappers)

# The same for Hopper's wrappers, and for small kernels of the designs that they serve.
add_library(sim_hopper OBJECT hopper.cu pipelines.cu hopper_test.c)
set_source_files_properties(hopper.cu pipelines.cu PROPERTIES
  LANGUAGE C COMPILE_OPTIONS "${SPGEN_SIM_KERNEL_FLAGS}")
target_include_directories(sim_hopper PRIVATE "${PROJECT_SOURCE_DIR}/runtime/src")
target_link_libraries(sim_hopper PUBLIC spgen_runtime_sim CMocka::CMocka)
spgen_test(sim_hopper_test SOURCES layouts_ptx.c LIBRARIES sim_hopper)

# What other machines use. These objects take the place of the library's.
set(sim "${PROJECT_SOURCE_DIR}/runtime/sim")
spgen_test(sim_portable_test
  SOURCES layouts_ptx.c "${sim}/kernel/fiber.c" "${sim}/kernel/multiply.c" LIBRARIES sim_wrappers)
target_include_directories(sim_portable_test PRIVATE "${sim}")
target_compile_definitions(sim_portable_test PRIVATE SIM_PORTABLE)

function(skipped_test name reason)
  spgen_test(${name} COMMAND sh -c "echo 'skipped: ${reason}' && exit 77" ${ARGN})
endfunction()

function(nvcc_object object source)
  add_custom_command(OUTPUT ${object}
    COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" ${ARGN} -Xcompiler=-fPIC
      "-I${PROJECT_SOURCE_DIR}/runtime/include"
      -MD -MF ${object}.d -MT "${CMAKE_CURRENT_BINARY_DIR}/${object}"
      -c "${CMAKE_CURRENT_SOURCE_DIR}/${source}" -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d VERBATIM)
endfunction()

find_path(SPGEN_CUTE cute/tensor.hpp NO_CACHE
  HINTS "${SPGEN_CUTLASS_INCLUDE_DIR}" ENV CUTLASS_DIR PATH_SUFFIXES include)
if(SPGEN_HAVE_CUDA AND SPGEN_CUTE)
  nvcc_object(layouts_cute.o layouts_cute.cpp -std=c++17 -O1 -w "-I${SPGEN_CUTE}")
  spgen_test(sim_cute_test SOURCES layouts_cute.o LIBRARIES sim_wrappers stdc++)
  spgen_test(sim_hopper_cute_test SOURCES layouts_cute.o LIBRARIES sim_hopper stdc++)
  add_dependencies(sim_hopper_cute_test sim_cute_test) # which builds the object
else()
  skipped_test(sim_cute_test "needs nvcc and SPGEN_CUTLASS_INCLUDE_DIR")
endif()

if(SPGEN_HAVE_CUDA)
  nvcc_object(wrappers_gpu.o wrappers.cu "-gencode=arch=compute_80,code=[sm_80,compute_80]"
    --Werror=all-warnings -Xcompiler=-fno-exceptions,-fno-threadsafe-statics)
  spgen_test(gpu_wrappers_test GPU
    SOURCES wrappers_test.c layouts_ptx.c wrappers_gpu.o LIBRARIES CUDA::cudart)
  target_include_directories(gpu_wrappers_test PRIVATE "${PROJECT_SOURCE_DIR}/runtime/include")
  foreach(name IN ITEMS hopper pipelines)
    nvcc_object(${name}_gpu.o ${name}.cu "-gencode=arch=compute_90a,code=sm_90a"
      --Werror=all-warnings -Xcompiler=-fno-exceptions,-fno-threadsafe-statics)
  endforeach()
  spgen_test(gpu_hopper_test GPU
    SOURCES hopper_test.c layouts_ptx.c hopper_gpu.o pipelines_gpu.o LIBRARIES spgen_runtime)
  target_include_directories(gpu_hopper_test PRIVATE "${PROJECT_SOURCE_DIR}/runtime/src")
  spgen_test(gpu_cublaslt_test GPU SOURCES cublaslt_test.c LIBRARIES CUDA::cublasLt CUDA::cudart)
else()
  skipped_test(gpu_wrappers_test "built without CUDA" GPU)
endif()

if(SPGEN_HAVE_CUDA AND TARGET CUDA::nvrtc)
  spgen_test(nvrtc_headers_test SOURCES nvrtc_test.c LIBRARIES CUDA::nvrtc LABELS nvcc)
  target_compile_definitions(nvrtc_headers_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endif()
