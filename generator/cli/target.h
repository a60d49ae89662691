/* Where a model runs: the simulator or a GPU, with the parts of spgen that were installed for it.
 */
#ifndef SPGEN_CLI_TARGET_H
#define SPGEN_CLI_TARGET_H

#include "cli/cache.h"
#include "emit/emit.h"

typedef struct {
    const char *name;   /* as for --on */
    const char *device; /* for people */
    int arch;           /* of the GPU; 0 for the simulator */
    const char *runner, *include_folder;
} Target;

/* Follows --on, or else takes the GPU if there is one. */
Target target_choose(Session *session);

/* The path of a shared object for the target's runner, from the cache or the compiler. */
const char *target_compile(const Target *target, Cache *cache, const char *name, Sources sources);

#endif
