/* The simulated GPU: the limits of an sm_90. */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include <cuda_runtime_api.h>

enum {
    WARP_SIZE = 32,
    MAX_THREADS = 1024,
    MAX_WARPS = MAX_THREADS / WARP_SIZE,
    MAX_BLOCK_Z = 64,
    MAX_GRID_YZ = 65535,
    MAX_SHARED_BYTES = 227 * 1024,
    MAX_ARGS_BYTES = 32764,
    GREATEST_PRIORITY = -5
};

/* Of the calling thread's device. */
int sim_device(void);
cudaUUID_t sim_device_uuid(void);

#endif
