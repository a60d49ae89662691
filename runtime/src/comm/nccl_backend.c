/* The NCCL transport. Its communicators are non-blocking, so that every wait has a deadline. */
#include "comm/nccl_backend.h"
#include "fail.h"
#include <spgen/comm_nccl.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    ncclComm_t nccl;
    bool adopted;
} State;

static const sp_backend backend;

static ncclComm_t nccl_of(const sp_comm *comm) {
    /* After ncclCommSplit(), one of NCCL's threads writes it. */
    return ((const volatile State *)comm->state)->nccl;
}

static bool failed(ncclResult_t result) {
    return result != ncclSuccess && result != ncclInProgress;
}

static sp_status status_of(ncclResult_t result) {
    return failed(result) ? sp_fail(SP_ERROR_COMM, "NCCL: %s", ncclGetErrorString(result)) : SP_OK;
}

static sp_status poll_nccl(void *comm, bool *done) {
    ncclResult_t state = ncclInProgress;
    if (nccl_of(comm))
        SP_TRY(status_of(ncclCommGetAsyncError(nccl_of(comm), &state)));
    *done = state == ncclSuccess;
    return status_of(state);
}

static sp_status check(sp_comm *comm) {
    bool done;
    return poll_nccl(comm, &done);
}

/* A call that is still in progress has not enqueued its work, so nothing may follow it yet. */
static sp_status complete(sp_comm *comm, ncclResult_t result) {
    SP_TRY(status_of(result));
    return sp_comm_await(comm, poll_nccl, comm, "NCCL");
}

/* A non-blocking communicator launches from a thread of its own, where that handle would name
 * another stream. */
static sp_status check_stream(cudaStream_t stream) {
    if (stream == cudaStreamPerThread)
        return sp_fail(SP_ERROR_ARGUMENT, "NCCL needs a created stream, not cudaStreamPerThread");
    return SP_OK;
}

static ncclResult_t post(ncclComm_t nccl, sp_round round, cudaStream_t stream) {
    ncclResult_t result = ncclSuccess;
    for (int i = 0; i < round.send_count && !failed(result); i++) {
        sp_message send = round.sends[i];
        if (send.bytes > 0)
            result = ncclSend(send.data, send.bytes, ncclUint8, send.peer, nccl, stream);
    }
    for (int i = 0; i < round.receive_count && !failed(result); i++) {
        sp_message receive = round.receives[i];
        if (receive.bytes > 0)
            result = ncclRecv(receive.data, receive.bytes, ncclUint8, receive.peer, nccl, stream);
    }
    return result;
}

static sp_status exchange(sp_comm *comm, sp_round round, cudaStream_t stream) {
    SP_TRY(check_stream(stream));
    SP_TRY(status_of(ncclGroupStart()));
    ncclResult_t posted = post(nccl_of(comm), round, stream);
    ncclResult_t ended = ncclGroupEnd();
    return complete(comm, failed(posted) ? posted : ended);
}

static sp_status all_gather(sp_comm *comm, void *data, size_t bytes, cudaStream_t stream) {
    SP_TRY(check_stream(stream));
    const char *mine = (char *)data + (size_t)comm->rank * bytes;
    return complete(comm, ncclAllGather(mine, data, bytes, ncclUint8, nccl_of(comm), stream));
}

static sp_status broadcast(sp_comm *comm, void *data, size_t bytes, int root, cudaStream_t stream) {
    SP_TRY(check_stream(stream));
    return complete(comm, ncclBroadcast(data, data, bytes, ncclUint8, root, nccl_of(comm), stream));
}

static sp_status attach(sp_comm *comm, State **state) {
    *state = calloc(1, sizeof **state);
    if (!*state)
        return sp_fail_memory();
    sp_comm_attach(comm, &backend, *state);
    return SP_OK;
}

static ncclConfig_t non_blocking(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return config;
}

static sp_status split(sp_comm *comm, int color, sp_comm *group) {
    /* NCCL may write the result after a wait has timed out, so it never lies on the stack. */
    static ncclComm_t no_group;
    State *state = NULL;
    if (group)
        SP_TRY(attach(group, &state));
    ncclConfig_t config = non_blocking();
    SP_TRY(complete(comm, ncclCommSplit(nccl_of(comm), group ? color : NCCL_SPLIT_NOCOLOR,
                                        comm->rank, group ? &state->nccl : &no_group, &config)));
    return group ? complete(group, ncclSuccess) : SP_OK;
}

static sp_status close_nccl(sp_comm *comm) {
    State *state = comm->state;
    if (!state->adopted) {
        SP_TRY(complete(comm, ncclCommFinalize(state->nccl)));
        ncclCommDestroy(state->nccl);
    }
    free(state);
    return SP_OK;
}

typedef struct {
    ncclComm_t nccl;
    atomic_bool left; /* by one of the two threads; the other frees this */
} Abort;

static void *run_abort(void *data) {
    Abort *job = data;
    ncclCommAbort(job->nccl);
    if (atomic_exchange(&job->left, true))
        free(job);
    return NULL;
}

/* ncclCommAbort() stops the kernels, but then waits until every graph that uses the communicator is
 * destroyed, which the caller can do only after we return. So another thread does the waiting. */
static void abort_aside(ncclComm_t nccl) {
    enum { PATIENCE_MILLISECONDS = 5000 };
    pthread_t thread;
    Abort *job = malloc(sizeof *job);
    if (job)
        *job = (Abort){.nccl = nccl};
    if (!job || pthread_create(&thread, NULL, run_abort, job) != 0) {
        free(job);
        ncclCommAbort(nccl);
        return;
    }
    for (int waited = 0; waited < PATIENCE_MILLISECONDS && !job->left; waited++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    if (!atomic_exchange(&job->left, true)) {
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    free(job);
}

static void abort_nccl(sp_comm *comm) {
    if (nccl_of(comm))
        abort_aside(nccl_of(comm));
    free(comm->state);
}

static const sp_backend backend = {
    .transport = SP_TRANSPORT_NCCL,
    .exchange = exchange,
    .all_gather = all_gather,
    .broadcast = broadcast,
    .check = check,
    .split = split,
    .close = close_nccl,
    .abort = abort_nccl,
};

sp_status sp_nccl_new_id(ncclUniqueId *id) {
    return status_of(ncclGetUniqueId(id));
}

sp_status sp_nccl_connect(sp_comm *comm, const ncclUniqueId *id) {
    State *state;
    SP_TRY(attach(comm, &state));
    ncclConfig_t config = non_blocking();
    return complete(comm,
                    ncclCommInitRankConfig(&state->nccl, comm->size, *id, comm->rank, &config));
}

static sp_status adopt(sp_comm *comm, ncclComm_t nccl) {
    State *state;
    SP_TRY(sp_mailbox_open(comm));
    SP_TRY(attach(comm, &state));
    *state = (State){.nccl = nccl, .adopted = true};
    return SP_OK;
}

sp_status sp_comm_from_nccl(sp_comm **comm, ncclComm_t nccl, const sp_comm_options *options) {
    int rank, size;
    *comm = NULL;
    if (options && options->transport == SP_TRANSPORT_STAGED)
        return sp_fail(SP_ERROR_ARGUMENT, "the staged transport needs an MPI communicator");
    SP_TRY(status_of(ncclCommUserRank(nccl, &rank)));
    SP_TRY(status_of(ncclCommCount(nccl, &size)));
    SP_TRY(sp_comm_new(comm, rank, size, options));
    return sp_comm_keep_if_ok(comm, adopt(*comm, nccl));
}
