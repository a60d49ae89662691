spgen_test(jit_models SOURCES models_test.c LIBRARIES spgen_jit_sim)

# Each shipped spec at full size, for each kind of GPU. NVRTC needs none to be present.
spgen_test_program(jit_nvrtc SOURCES nvrtc_test.c LIBRARIES spgen_jit_sim)
if(SPGEN_HAVE_CUDA AND TARGET CUDA::nvrtc)
  foreach(arch IN ITEMS sm_80 sm_90a sm_120)
    # Optimising less halves the time. Hopper's kernels depend on their registers, so they get all.
    set(flags "")
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13 AND NOT arch STREQUAL "sm_90a")
      set(flags -Ofc=mid)
    endif()
    spgen_test(jit_nvrtc_${arch} COMMAND jit_nvrtc ${arch} "${SPGEN_SPECS_DIR}"
      ENVIRONMENT "SPGEN_NVRTC=$<TARGET_FILE:CUDA::nvrtc>" SPGEN_NVRTCFLAGS=${flags}
      LABELS nvcc slow TIMEOUT 1800)
  endforeach()
endif()
if(TARGET spgen_jit)
  spgen_test(jit_models_gpu GPU SOURCES models_test.c LIBRARIES spgen_jit)
endif()
