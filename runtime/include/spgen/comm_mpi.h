/* Adopting an MPI communicator. */
#ifndef SPGEN_COMM_MPI_H
#define SPGEN_COMM_MPI_H

#include <mpi.h>
#include <spgen/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Collective over `mpi`; blocks. Each rank uses its current CUDA device. The runtime works on a
 * duplicate, so `mpi` may be freed afterwards; destroy `comm` before MPI_Finalize(). */
sp_status sp_comm_from_mpi(sp_comm **comm, MPI_Comm mpi, const sp_comm_options *options);

#ifdef __cplusplus
}
#endif

#endif
