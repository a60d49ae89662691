#include "nccl/comm.h"

#include "host/device.h"
#include "nccl/round.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static char last_error[SIM_MESSAGE_SIZE];

void sim_nccl_describe(const char *format, ...) {
    LOCK();
    va_list values;
    va_start(values, format);
    vsnprintf(last_error, sizeof last_error, format, values);
    va_end(values);
}

ncclResult_t sim_from_cuda(cudaError_t error) {
    return error ? REFUSE(ncclUnhandledCudaError, "%s", cudaGetErrorString(error)) : ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "a CUDA call failed";
    case ncclSystemError: return "a system call failed";
    case ncclInternalError: return "internal error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "another rank failed";
    case ncclInProgress: return "in progress";
    }
    return "unknown result";
}

ncclResult_t ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    LOCK();
    sim_wire_name(id);
    return ncclSuccess;
}

static ncclResult_t check_handle(ncclComm_t comm) {
    return comm ? ncclSuccess : REFUSE(ncclInvalidArgument, "the communicator is NULL");
}

static ncclResult_t check_polled(ncclComm_t comm) {
    TRY_NCCL(check_handle(comm));
    if (comm->in_progress)
        return REFUSE(ncclInvalidArgument, "the communicator's last call is still in progress");
    return ncclSuccess;
}

ncclResult_t sim_comm_ready(ncclComm_t comm) {
    TRY_NCCL(check_polled(comm));
    if (comm->finalized)
        return REFUSE(ncclInvalidArgument, "the communicator is finalized");
    return comm->error;
}

void sim_comm_release(ncclComm_t comm) {
    if (--comm->references > 0)
        return;
    sim_wire_close(comm->line, !comm->aborted && !comm->error);
    free(comm);
}

/* A non-blocking communicator always makes its caller poll. */
static ncclResult_t conclude(ncclComm_t comm) {
    comm->in_progress = !comm->blocking;
    return comm->blocking ? ncclSuccess : ncclInProgress;
}

static ncclResult_t configure(struct ncclComm *draft, const ncclConfig_t *config) {
    if (config && config->magic != NCCL_API_MAGIC)
        return REFUSE(ncclInvalidArgument, "a config must start from NCCL_CONFIG_INITIALIZER");
    if (config && config->blocking != NCCL_CONFIG_UNDEF_INT)
        draft->blocking = config->blocking;
    return sim_from_cuda(sim_usable());
}

static ncclResult_t publish(ncclComm_t *comm, struct ncclComm draft) {
    *comm = malloc(sizeof **comm);
    if (!*comm) {
        sim_wire_close(draft.line, false);
        return NO_MEMORY();
    }
    draft.references = 1;
    draft.device = sim_device();
    **comm = draft;
    return conclude(*comm);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    LOCK();
    *comm = NULL;
    if (rank < 0 || rank >= ranks)
        return REFUSE(ncclInvalidArgument, "there is no rank %d among %d", rank, ranks);
    struct ncclComm draft = {.ranks = ranks, .rank = rank, .blocking = true};
    TRY_NCCL(configure(&draft, config));
    if (ranks > 1)
        TRY_NCCL(sim_wire_open(&draft.line, &id, ranks, rank));
    return publish(comm, draft);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    return ncclCommInitRankConfig(comm, ranks, id, rank, NULL);
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *part,
                           ncclConfig_t *config) {
    LOCK();
    *part = NULL;
    TRY_NCCL(sim_comm_ready(comm));
    if (color < 0 && color != NCCL_SPLIT_NOCOLOR)
        return REFUSE(ncclInvalidArgument, "colour %d is negative", color);
    struct ncclComm draft = {.ranks = 1, .blocking = comm->blocking};
    TRY_NCCL(configure(&draft, config));
    if (comm->line)
        TRY_NCCL(sim_wire_split(comm->line, color, key, &draft.line, &draft.ranks, &draft.rank));
    const ncclResult_t result = color == NCCL_SPLIT_NOCOLOR ? ncclSuccess : publish(part, draft);
    const ncclResult_t parent = conclude(comm);
    return result ? result : parent;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks) {
    TRY_NCCL(check_polled(comm));
    *ranks = comm->ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    TRY_NCCL(check_polled(comm));
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    TRY_NCCL(check_polled(comm));
    *device = comm->device;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    LOCK();
    TRY_NCCL(check_handle(comm));
    if (comm->deferred)
        comm->error = sim_round_submit(comm->deferred);
    comm->in_progress = comm->finalized && sim_poll(comm->latest) == cudaErrorNotReady;
    *error = comm->in_progress && !comm->error ? ncclInProgress : comm->error;
    return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    LOCK();
    TRY_NCCL(sim_comm_ready(comm));
    if (comm->blocking)
        TRY_NCCL(sim_from_cuda(sim_finish(comm->latest)));
    comm->finalized = true;
    return conclude(comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    LOCK();
    if (!comm)
        return ncclSuccess;
    TRY_NCCL(check_polled(comm));
    const cudaError_t error = sim_finish(comm->latest);
    if (comm->references > 1)
        return REFUSE(ncclInvalidUsage, "destroying the communicator would hang: a graph uses it");
    comm->aborted = error != cudaSuccess;
    sim_comm_release(comm);
    return sim_from_cuda(error);
}

/* Its rounds end, without effect, when their streams reach them. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
    LOCK();
    if (!comm)
        return ncclSuccess;
    comm->aborted = true;
    if (comm->deferred)
        sim_round_discard(comm->deferred);
    sim_comm_release(comm);
    return ncclSuccess;
}
