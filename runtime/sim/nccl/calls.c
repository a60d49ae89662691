/* Groups, and each of NCCL's calls as a pattern of messages. */
#include "host/memory.h"
#include "nccl/reduce.h"
#include "nccl/round.h"

enum { EVERYONE = -2, NOBODY = -3 };

typedef struct {
    signature call;
    const void *from;
    void *to;
    size_t count;
    int receiver, sender; /* a rank, EVERYONE or NOBODY */
    bool scatters;        /* `from` has a part for each rank */
    bool gathers;         /* `to` has one */
} pattern;

static _Thread_local struct {
    int depth;
    group_round *round;
    ncclResult_t failure;
} group;

ncclResult_t ncclGroupStart(void) {
    LOCK();
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    LOCK();
    if (group.depth == 0)
        return REFUSE(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
    if (--group.depth > 0)
        return ncclSuccess;
    group_round *round = group.round;
    const ncclResult_t failure = group.failure;
    group.round = NULL;
    group.failure = ncclSuccess;
    if (round && failure)
        sim_round_discard(round);
    return round && !failure ? sim_round_close(round) : failure;
}

static bool is_collective(const pattern *p) {
    return p->call.kind != CALL_SEND_RECV;
}

static bool includes(int party, int rank) {
    return party == EVERYONE || party == rank;
}

static size_t part_bytes(const pattern *p) {
    return p->count * sim_type_bytes(p->call.type);
}

/* A call runs in place only if this rank's part of one buffer is the other buffer. */
static ncclResult_t check_buffers(const pattern *p, ncclComm_t comm) {
    const size_t part = part_bytes(p), all = part * (size_t)comm->ranks;
    const size_t read = p->receiver == NOBODY ? 0 : p->scatters ? all : part;
    const size_t written = p->sender == NOBODY ? 0 : p->gathers ? all : part;
    cudaError_t error = sim_check_range("an NCCL call's source", p->from, read);
    if (!error)
        error = sim_check_range("an NCCL call's destination", p->to, written);
    if (error)
        return REFUSE(ncclInvalidArgument, "%s", cudaGetErrorString(cudaGetLastError()));
    const uintptr_t from = (uintptr_t)p->from, to = (uintptr_t)p->to,
                    mine = part * (size_t)comm->rank;
    const bool overlap = read && written && from < to + written && to < from + read;
    const bool in_place = from + (p->scatters ? mine : 0) == to + (p->gathers ? mine : 0);
    if (overlap && (!in_place || p->call.kind == CALL_ALL_TO_ALL))
        return REFUSE(ncclInvalidArgument, "an NCCL call's buffers overlap, but not in place");
    return ncclSuccess;
}

static ncclResult_t add_messages(const pattern *p, ncclComm_t comm, int peer) {
    const size_t bytes = part_bytes(p), offset = bytes * (size_t)peer;
    const bool accumulates = p->sender == EVERYONE && !p->gathers && peer > 0;
    if (includes(p->receiver, peer)) {
        void *from = p->scatters ? (char *)p->from + offset : (char *)p->from;
        TRY_NCCL(sim_round_add(group.round, (message){SEND, comm, peer, p->call, from, bytes}));
    }
    if (!includes(p->sender, peer))
        return ncclSuccess;
    void *to = p->gathers ? (char *)p->to + offset : p->to;
    return sim_round_add(
        group.round, (message){accumulates ? ACCUMULATE : RECEIVE, comm, peer, p->call, to, bytes});
}

static ncclResult_t add_call(const pattern *p, int peer, ncclComm_t comm, cudaStream_t stream) {
    TRY_NCCL(sim_comm_ready(comm));
    if (!sim_type_bytes(p->call.type) || p->call.op > ncclMin)
        return REFUSE(ncclInvalidArgument, "unknown type or operation");
    if (peer < 0 || peer >= comm->ranks)
        return REFUSE(ncclInvalidArgument, "there is no rank %d among %d", peer, comm->ranks);
    if (p->count == 0 && is_collective(p))
        return ncclSuccess;
    TRY_NCCL(check_buffers(p, comm));
    if (!group.round)
        group.round = sim_round_new();
    if (!group.round)
        return NO_MEMORY();
    TRY_NCCL(sim_round_use(group.round, comm, stream));
    for (int rank = 0; rank < comm->ranks; rank++)
        TRY_NCCL(add_messages(p, comm, rank));
    return ncclSuccess;
}

/* `peer` is the rank that the caller named, or 0. */
static ncclResult_t issue(pattern p, int peer, ncclComm_t comm, cudaStream_t stream) {
    LOCK();
    ncclGroupStart();
    const ncclResult_t result = add_call(&p, peer, comm, stream);
    if (!group.failure)
        group.failure = result;
    const ncclResult_t ending = ncclGroupEnd();
    return result ? result : ending;
}

static int everyone_at_root(ncclComm_t comm, int root) {
    return comm && comm->rank == root ? EVERYONE : NOBODY;
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    const signature call = {CALL_SEND_RECV, type, ncclSum};
    return issue((pattern){call, from, NULL, count, .receiver = peer, .sender = NOBODY}, peer, comm,
                 stream);
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    const signature call = {CALL_SEND_RECV, type, ncclSum};
    return issue((pattern){call, NULL, to, count, .receiver = NOBODY, .sender = peer}, peer, comm,
                 stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    const signature call = {CALL_BROADCAST, type, ncclSum};
    const pattern p = {call,          from, to, count, .receiver = everyone_at_root(comm, root),
                       .sender = root};
    return issue(p, root, comm, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
    const signature call = {CALL_REDUCE, type, op};
    const pattern p = {
        call, from, to, count, .receiver = root, .sender = everyone_at_root(comm, root)};
    return issue(p, root, comm, stream);
}

static ncclResult_t issue_to_all(signature call, const void *from, void *to, size_t count,
                                 ncclComm_t comm, cudaStream_t stream) {
    const bool scatters = call.kind == CALL_REDUCE_SCATTER || call.kind == CALL_ALL_TO_ALL;
    const bool gathers = call.kind == CALL_ALL_GATHER || call.kind == CALL_ALL_TO_ALL;
    return issue((pattern){call, from, to, count, EVERYONE, EVERYONE, scatters, gathers}, 0, comm,
                 stream);
}

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return issue_to_all((signature){CALL_ALL_REDUCE, type, op}, from, to, count, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
    return issue_to_all((signature){CALL_REDUCE_SCATTER, type, op}, from, to, count, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    return issue_to_all((signature){CALL_ALL_GATHER, type, ncclSum}, from, to, count, comm, stream);
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
    return issue_to_all((signature){CALL_ALL_TO_ALL, type, ncclSum}, from, to, count, comm, stream);
}
