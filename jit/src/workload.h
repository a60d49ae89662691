/* Compiling many kernels: on several threads, and with any other process that needs the same. */
#ifndef SPGEN_JIT_WORKLOAD_H
#define SPGEN_JIT_WORKLOAD_H

#include <spgen/jit.h>

#include "cache.h"
#include "compiler.h"

typedef struct {
    sp_kernel_source kernel;
    sp_digest key;
    sp_bytes image; /* empty until it is fetched or compiled */
    bool taken;     /* by a thread */
} sp_job;

typedef struct {
    const char *name;
    const sp_compiler *compiler;
    const sp_cache *cache;
    const sp_jit_options *options;
    sp_path scratch;
    sp_job *jobs;
    int count;
    int compiled; /* by this process */
} sp_workload;

/* Gives an image to each job that has none. */
sp_status sp_workload_compile(sp_workload *workload);

/* `stem` must live as long as the unit. */
sp_unit sp_workload_unit(const sp_workload *workload, const sp_job *job, sp_path *stem);

#endif
