/* Communicators, and NCCL's errors. */
#ifndef SIM_COMM_H
#define SIM_COMM_H

#include "host/queue.h"
#include "nccl/wire.h"

#include <nccl.h>

typedef struct {
    bool remote;    /* on another host, as NCCL_HOSTID has it */
    bool connected; /* by a send or a receive */
} peer_state;

struct ncclComm {
    int references; /* the caller's, and one for each round that uses it */
    wire *line;     /* NULL for one rank */
    peer_state *peers;
    int ranks, rank, device;
    bool blocking, finalized, aborted;
    bool in_progress;       /* a call returned ncclInProgress, and has not been polled yet */
    struct round *deferred; /* what that call has yet to enqueue, or NULL */
    ncclResult_t error;     /* asynchronous */
    mark latest;
};

#define TRY_NCCL(call)                                                                             \
    do {                                                                                           \
        const ncclResult_t try_result = (call);                                                    \
        if (try_result)                                                                            \
            return try_result;                                                                     \
    } while (0)

/* Sets the text of ncclGetLastError. */
__attribute__((format(printf, 1, 2))) void sim_nccl_describe(const char *format, ...);
#define REFUSE(result, ...) (sim_nccl_describe(__VA_ARGS__), (ncclResult_t)(result))
#define NO_MEMORY() REFUSE(ncclSystemError, "the host is out of memory")

ncclResult_t sim_from_cuda(cudaError_t error);

/* Fails unless the communicator can take a new call. */
ncclResult_t sim_comm_ready(ncclComm_t comm);
void sim_comm_release(ncclComm_t comm);

#endif
