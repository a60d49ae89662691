/* Device and pinned allocations. Any other memory may stand for device memory, unchecked. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include "host/guard.h"

#include <cuda_runtime_api.h>

typedef enum { MEMORY_FOREIGN, MEMORY_DEVICE, MEMORY_PINNED } memory_kind;

memory_kind sim_memory_kind(const void *address);

/* The allocation at or near an address, or NULL. */
const guarded *sim_allocation_near(const void *address);

/* An allocation whose fence was written, or NULL. */
const guarded *sim_damaged_allocation(void);

/* Fails for a range that is NULL or leaves its allocation. */
cudaError_t sim_check_range(const char *what, const void *address, size_t bytes);

void sim_free_all(void);

#endif
