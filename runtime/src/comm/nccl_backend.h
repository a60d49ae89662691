/* Starting the NCCL transport. */
#ifndef SPGEN_RUNTIME_NCCL_BACKEND_H
#define SPGEN_RUNTIME_NCCL_BACKEND_H

#include "comm/backend.h"
#include <nccl.h>

sp_status sp_nccl_new_id(ncclUniqueId *id);

/* Collective; blocks. Becomes the backend of `comm`, even if it fails. */
sp_status sp_nccl_connect(sp_comm *comm, const ncclUniqueId *id);

#endif
