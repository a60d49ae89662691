/* Starting the staged transport, which is also how ranks meet before they have NCCL. */
#ifndef SPGEN_RUNTIME_STAGED_BACKEND_H
#define SPGEN_RUNTIME_STAGED_BACKEND_H

#include "comm/backend.h"
#include <mpi.h>

sp_status sp_mpi_status(int error);

/* Collective over `mpi`; blocks. Becomes the backend of `comm`, even if it fails. */
sp_status sp_staged_connect(sp_comm *comm, MPI_Comm mpi);

/* Collective; blocks. An all-gather in place, in host memory: it needs no GPU. If it fails, MPI may
 * yet write to `all`, which must then never be freed. */
sp_status sp_staged_gather(sp_comm *comm, void *all, int bytes_per_rank);

#endif
