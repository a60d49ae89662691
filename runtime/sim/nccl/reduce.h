#ifndef SIM_REDUCE_H
#define SIM_REDUCE_H

#include <nccl.h>

/* 0 for an unknown type. */
size_t sim_type_bytes(ncclDataType_t type);

/* Combines `terms` into `sums`. Like NCCL, it rounds to the type at every step. */
void sim_reduce(void *sums, const void *terms, size_t bytes, ncclDataType_t type, ncclRedOp_t op);

#endif
