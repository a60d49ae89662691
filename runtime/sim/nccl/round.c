/* A round sends when it starts, and writes what it received only when all its messages are
 * delivered. So calls in place need no care, and terms add up in the order they were listed. */
#include "nccl/round.h"

#include "host/capture.h"
#include "nccl/reduce.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    message what;
    parcel *carried; /* NULL until it is sent, or has come */
    parcel local;    /* what `carried` points to in a message to oneself */
} transfer;

struct round {
    work base;
    transfer *transfers;
    int count, capacity;
    ncclComm_t comms[MAX_GROUP_COMMS];
    mark *latest[MAX_GROUP_COMMS];
    cudaStream_t streams[MAX_GROUP_STREAMS];
    int stream_count;
    bool started;
    char complaint[160];
};

#define FOR_EACH(each, self)                                                                       \
    for (transfer *each = (self)->transfers; each && each < (self)->transfers + (self)->count;     \
         each++)

static int label_of(signature call) {
    return (int)call.kind << 8 | (int)call.type << 4 | (int)call.op;
}

static bool is_local(const transfer *each) {
    return each->what.peer == each->what.comm->rank;
}

static bool same_route(const transfer *a, const transfer *b) {
    return a->what.comm == b->what.comm && a->what.peer == b->what.peer;
}

static void drop_parcels(group_round *self) {
    FOR_EACH (each, self) {
        if (is_local(each))
            free(each->local.data);
        else
            sim_parcel_drop(each->carried);
        each->carried = NULL;
        each->local.data = NULL;
    }
    self->started = false;
}

static progress get_stuck(group_round *self, ncclComm_t comm, ncclResult_t error) {
    comm->error = error;
    sim_nccl_describe("%s", self->complaint);
    self->base.complaint = self->complaint;
    return WORK_STUCK;
}

static progress fail_to_carry(group_round *self, ncclComm_t comm) {
    snprintf(self->complaint, sizeof self->complaint, "the host cannot carry a message: %s",
             strerror(errno));
    return get_stuck(self, comm, ncclSystemError);
}

/* Hands a copy to the first receive that has none; sim_round_close saw to it that there is one. */
static bool send_locally(group_round *self, transfer *send) {
    transfer *receive = self->transfers;
    while (receive->what.action == SEND || receive->carried || !same_route(receive, send))
        receive++;
    const size_t bytes = send->what.bytes;
    receive->local = (parcel){label_of(send->what.call), bytes, malloc(bytes + 1)};
    if (receive->local.data && bytes)
        memcpy(receive->local.data, send->what.data, bytes);
    send->carried = receive->carried = &receive->local;
    return receive->local.data != NULL;
}

static bool send(group_round *self, transfer *each) {
    const message *what = &each->what;
    if (is_local(each))
        return send_locally(self, each);
    const parcel content = {label_of(what->call), what->bytes, what->data};
    each->carried = sim_wire_send(what->comm->line, CHANNEL_DATA, what->peer, content);
    return each->carried != NULL;
}

/* There are no tags: a peer's messages meet the receives in order. */
static bool is_next_from_peer(const group_round *self, const transfer *receive) {
    for (const transfer *earlier = receive; earlier-- > self->transfers;)
        if (earlier->what.action != SEND && same_route(earlier, receive))
            return earlier->carried != NULL;
    return true;
}

static progress check_match(group_round *self, const transfer *receive) {
    const message *what = &receive->what;
    const parcel *come = receive->carried;
    if (come->label != label_of(what->call))
        snprintf(self->complaint, sizeof self->complaint,
                 "ranks %d and %d differ in an NCCL call, its type or its operation", what->peer,
                 what->comm->rank);
    else if (come->bytes != what->bytes)
        snprintf(self->complaint, sizeof self->complaint,
                 "rank %d sent %zu bytes where rank %d receives %zu", what->peer, come->bytes,
                 what->comm->rank, what->bytes);
    else
        return WORK_DONE;
    return get_stuck(self, what->comm, ncclInvalidUsage);
}

static progress advance_transfer(group_round *self, transfer *each) {
    const message *what = &each->what;
    if (!each->carried && is_next_from_peer(self, each) &&
        !sim_wire_receive(what->comm->line, CHANNEL_DATA, what->peer, &each->carried))
        return fail_to_carry(self, what->comm);
    if (!each->carried || (!is_local(each) && !sim_parcel_delivered(each->carried)))
        return WORK_WAITING;
    return what->action == SEND ? WORK_DONE : check_match(self, each);
}

static void land(const transfer *each) {
    const message *what = &each->what;
    if (what->action == RECEIVE && what->bytes)
        memcpy(what->data, each->carried->data, what->bytes);
    if (what->action == ACCUMULATE)
        sim_reduce(what->data, each->carried->data, what->bytes, what->call.type, what->call.op);
}

static bool is_aborted(const group_round *self) {
    for (int i = 0; i < self->base.communicator_count; i++)
        if (self->comms[i]->aborted)
            return true;
    return false;
}

/* Before NCCL 2.29.2, a group with several messages to a peer on another host may hang. */
static bool may_hang(const group_round *self, const transfer *each) {
    const message *what = &each->what;
    if (what->call.kind != CALL_SEND_RECV || !what->comm->peers[what->peer].remote)
        return false;
    for (const transfer *other = self->transfers; other < each; other++)
        if (same_route(other, each) && other->what.action == what->action &&
            other->what.call.kind == CALL_SEND_RECV)
            return true;
    return false;
}

static progress start(group_round *self) {
    FOR_EACH (each, self) {
        if (may_hang(self, each)) {
            snprintf(self->complaint, sizeof self->complaint,
                     "a group has several messages for rank %d, on another host", each->what.peer);
            return get_stuck(self, each->what.comm, ncclInvalidUsage);
        }
        if (each->what.action == SEND && !send(self, each))
            return fail_to_carry(self, each->what.comm);
    }
    self->started = true;
    return WORK_WAITING;
}

static progress exchange(group_round *self) {
    if (!self->started && start(self) == WORK_STUCK)
        return WORK_STUCK;
    progress slowest = WORK_DONE;
    FOR_EACH (each, self) {
        const progress state = advance_transfer(self, each);
        slowest = state > slowest ? state : slowest;
    }
    if (slowest == WORK_DONE)
        FOR_EACH (each, self)
            land(each);
    return slowest;
}

static progress advance(work *base) {
    group_round *self = (group_round *)base;
    const progress state = is_aborted(self)  ? WORK_DONE
                           : base->complaint ? WORK_STUCK
                                             : exchange(self);
    if (state == WORK_DONE)
        drop_parcels(self);
    return state;
}

static void clean_up(work *base) {
    group_round *self = (group_round *)base;
    drop_parcels(self);
    free(self->transfers);
    for (int i = 0; i < base->communicator_count; i++)
        sim_comm_release(self->comms[i]);
}

group_round *sim_round_new(void) {
    group_round *fresh = sim_work_new(sizeof *fresh, advance);
    if (fresh) {
        fresh->base.clean_up = clean_up;
        fresh->base.communicators = fresh->latest;
    }
    return fresh;
}

static ncclResult_t use_comm(group_round *self, ncclComm_t comm) {
    int *count = &self->base.communicator_count;
    for (int i = 0; i < *count; i++)
        if (self->comms[i] == comm)
            return ncclSuccess;
    if (*count == MAX_GROUP_COMMS)
        return REFUSE(ncclInvalidUsage, "a group has more than %d communicators", MAX_GROUP_COMMS);
    if (*count && comm->blocking != self->comms[0]->blocking)
        return REFUSE(ncclInvalidArgument, "a group mixes blocking and non-blocking communicators");
    comm->references++;
    self->latest[*count] = &comm->latest;
    self->comms[(*count)++] = comm;
    return ncclSuccess;
}

ncclResult_t sim_round_use(group_round *self, ncclComm_t comm, cudaStream_t stream) {
    TRY_NCCL(use_comm(self, comm));
    TRY_NCCL(sim_from_cuda(sim_use_stream(&stream)));
    for (int i = 0; i < self->stream_count; i++)
        if (self->streams[i] == stream)
            return ncclSuccess;
    if (self->stream_count == MAX_GROUP_STREAMS)
        return REFUSE(ncclInvalidUsage, "a group has more than %d streams", MAX_GROUP_STREAMS);
    if (self->stream_count && stream->capture != self->streams[0]->capture)
        return REFUSE(ncclInvalidUsage, "a group's streams are not all in the same capture");
    self->streams[self->stream_count++] = stream;
    return ncclSuccess;
}

ncclResult_t sim_round_add(group_round *self, message fresh) {
    if (self->count == self->capacity) {
        const int capacity = 2 * self->capacity + 8;
        transfer *larger = realloc(self->transfers, (size_t)capacity * sizeof *larger);
        if (!larger)
            return NO_MEMORY();
        self->transfers = larger;
        self->capacity = capacity;
    }
    self->transfers[self->count++] = (transfer){.what = fresh};
    bool *connected = &fresh.comm->peers[fresh.peer].connected;
    if (fresh.call.kind == CALL_SEND_RECV && fresh.peer != fresh.comm->rank && !*connected) {
        *connected = true;
        sim_host_counts()->nccl_peers++;
    }
    return ncclSuccess;
}

static bool local_messages_pair_up(const group_round *self, ncclComm_t comm) {
    int surplus = 0;
    FOR_EACH (each, self)
        if (each->what.comm == comm && is_local(each))
            surplus += each->what.action == SEND ? 1 : -1;
    return surplus == 0;
}

static void set_deferred(const group_round *self, group_round *deferred) {
    for (int i = 0; i < self->base.communicator_count; i++) {
        self->comms[i]->deferred = deferred;
        self->comms[i]->in_progress = deferred != NULL;
    }
}

ncclResult_t sim_round_close(group_round *self) {
    for (int i = 0; i < self->base.communicator_count; i++)
        if (!local_messages_pair_up(self, self->comms[i])) {
            sim_round_discard(self);
            return REFUSE(ncclInvalidUsage,
                          "a send to oneself needs its receive in the same group");
        }
    sim_host_counts()->nccl_groups++;
    if (self->comms[0]->blocking)
        return sim_round_submit(self);
    sim_host_counts()->nccl_threads++;
    set_deferred(self, self);
    return ncclInProgress;
}

static cudaError_t order(cudaStream_t earlier, cudaStream_t later) {
    point place;
    TRY(sim_record(earlier, &place));
    return sim_await(later, place);
}

/* It runs on its first stream, and the others join that before and after. */
static cudaError_t enqueue(group_round *self) {
    TRY(sim_usable());
    for (int i = 1; i < self->stream_count; i++)
        TRY(order(self->streams[i], self->streams[0]));
    self->base.references++;
    TRY(sim_submit(self->streams[0], &self->base));
    for (int i = 1; i < self->stream_count; i++)
        TRY(order(self->streams[0], self->streams[i]));
    return cudaSuccess;
}

ncclResult_t sim_round_submit(group_round *self) {
    const cudaError_t error = enqueue(self);
    sim_round_discard(self);
    return sim_from_cuda(error);
}

void sim_round_discard(group_round *self) {
    set_deferred(self, NULL);
    sim_work_release(&self->base);
}
