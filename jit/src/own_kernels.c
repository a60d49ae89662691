#include "own_kernels.h"

#ifdef SP_REAL_CUDA

#include "device/kernels.h"

enum { COPY, SUM, STORE, KERNELS };

/* The runtime asks for them with no handle, so they belong to the process. */
static sp_kernel launches[KERNELS];

const void *sp_copy_kernel(void) {
    return launches[COPY].entry;
}

const void *sp_sum_kernel(void) {
    return launches[SUM].entry;
}

const void *sp_store_kernel(void) {
    return launches[STORE].entry;
}

sp_status sp_supply_own_kernels(sp_jit *jit, bool loads) {
    static const char source[] = "#include \"device/kernels.cu\"\n";
    const sp_kernel_source kernels[KERNELS] = {
        {.name = "copy_boxes", .source = source, .launch = &launches[COPY]},
        {.name = "sum_terms", .source = source, .launch = &launches[SUM]},
        {.name = "store_word", .source = source, .launch = &launches[STORE]},
    };
    return (loads ? sp_jit_load_kernels : sp_jit_compile_kernels)(jit, "the runtime", kernels,
                                                                  KERNELS);
}

#else

sp_status sp_supply_own_kernels(sp_jit *jit, bool loads) {
    (void)jit, (void)loads;
    return SP_OK;
}

#endif
