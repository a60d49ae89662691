/* Adopting an NCCL communicator. This needs no MPI. */
#ifndef SPGEN_COMM_NCCL_H
#define SPGEN_COMM_NCCL_H

#include <nccl.h>
#include <spgen/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Local. `nccl` stays the caller's and must outlive `comm`; its device must be current.
 *
 * Aborting `comm`, as a timeout does, calls ncclCommAbort(), which frees `nccl`. The timeout can
 * interrupt NCCL's own calls only if `nccl` was made with blocking = 0. */
sp_status sp_comm_from_nccl(sp_comm **comm, ncclComm_t nccl, const sp_comm_options *options);

#ifdef __cplusplus
}
#endif

#endif
