/* Starting the NCCL transport. */
#ifndef SPGEN_RUNTIME_NCCL_BACKEND_H
#define SPGEN_RUNTIME_NCCL_BACKEND_H

#include "comm/backend.h"
#include <nccl.h>

sp_status sp_nccl_status(ncclResult_t result);

/* Each becomes the backend of `comm`, even if it fails. Connecting is collective, and blocks. */
sp_status sp_nccl_connect(sp_comm *comm, const sp_comm_id *id);
sp_status sp_nccl_adopt(sp_comm *comm, ncclComm_t nccl);

/* Of the library that is loaded, which need not be the one that this was compiled for. */
sp_status sp_nccl_check_version(void);

/* Sets the environment in which NCCL lets processes share a GPU. */
sp_status sp_nccl_allow_sharing(void);

#endif
