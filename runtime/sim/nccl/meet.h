/* Where the hosts wait for each other: to form a communicator, split it and leave it. Each call
 * blocks until the other ranks come, or another thread aborts the communicator. */
#ifndef SIM_MEET_H
#define SIM_MEET_H

#include "nccl/comm.h"

/* Connects a communicator that has its rank and size. */
ncclResult_t sim_comm_join(ncclComm_t comm, const ncclUniqueId *id);

/* Gives `part`, unless it is NULL, its rank, size and connection. */
ncclResult_t sim_comm_split(ncclComm_t comm, int color, int key, ncclComm_t part);

/* Waits until the ranks that have sent to this one have left too. */
void sim_comm_leave(ncclComm_t comm);

#endif
