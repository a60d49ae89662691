/* The calls of NCCL that no abort can end. Each runs on a thread of its own, and is left behind if
 * it takes longer than `seconds`; its result is then SP_NCCL_LATE. */
#ifndef SPGEN_RUNTIME_NCCL_ERRAND_H
#define SPGEN_RUNTIME_NCCL_ERRAND_H

#include <nccl.h>

#define SP_NCCL_LATE ((ncclResult_t)-1)

/* A communicator that forms too late is aborted. */
ncclResult_t sp_nccl_init_aside(ncclComm_t *nccl, int ranks, ncclUniqueId id, int rank,
                                ncclConfig_t config, int device, double seconds);

/* `call` finalizes, destroys or aborts. */
ncclResult_t sp_nccl_end_aside(ncclResult_t (*call)(ncclComm_t), ncclComm_t nccl, int device,
                               double seconds);

#endif
