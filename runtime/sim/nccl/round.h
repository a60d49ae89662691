/* One group of NCCL calls, as the messages that it comes to. It is one piece of stream work. */
#ifndef SIM_ROUND_H
#define SIM_ROUND_H

#include "nccl/comm.h"

enum { MAX_GROUP_COMMS = 16, MAX_GROUP_STREAMS = 16 };

typedef enum {
    CALL_SEND_RECV,
    CALL_BROADCAST,
    CALL_REDUCE,
    CALL_ALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_ALL_GATHER,
    CALL_ALL_TO_ALL
} call_kind;

/* What the two ends of a message must agree on, besides its size. */
typedef struct {
    call_kind kind;
    ncclDataType_t type;
    ncclRedOp_t op;
} signature;

typedef struct {
    enum { SEND, RECEIVE, ACCUMULATE } action;
    ncclComm_t comm;
    int peer;
    signature call;
    void *data;
    size_t bytes;
} message;

typedef struct round group_round;

group_round *sim_round_new(void);
ncclResult_t sim_round_use(group_round *self, ncclComm_t comm, cudaStream_t stream);
ncclResult_t sim_round_add(group_round *self, message fresh);

/* Each of these takes over the round. A non-blocking communicator's is only submitted when the
 * caller polls, as the real one's may be. */
ncclResult_t sim_round_close(group_round *self);
ncclResult_t sim_round_submit(group_round *self);
void sim_round_discard(group_round *self);

#endif
