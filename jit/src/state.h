/* What an sp_jit holds. */
#ifndef SPGEN_JIT_STATE_H
#define SPGEN_JIT_STATE_H

#include "workload.h"

#ifdef SP_SIMULATOR
enum { SIMULATED = true };
#else
enum { SIMULATED = false };
#endif

typedef struct {
    sp_digest key;
    const void *entry;
} Loaded;

struct sp_jit {
    sp_jit_options options; /* without its texts */
    bool loads;
    char arch[16];
    sp_compiler *compiler;
    sp_digest basis; /* of all that goes into a kernel besides its own source */
    sp_cache cache;
    sp_jit_counts counts;
    Loaded *loaded;
    int loaded_count;
    char distrust[1024]; /* why it plans with no wgmma; or empty */
};

/* trust.c. Compares those of a loaded program's wgmma kernels that have no verdict yet with their
 * references, and sets `distrust` if any has a bad one. */
sp_status sp_verify_kernels(sp_jit *jit, sp_generated *generated);

/* The same for the reason that another gives. */
void sp_distrust(sp_jit *jit, const char *reason);

#endif
