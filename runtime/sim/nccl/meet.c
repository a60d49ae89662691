#include "nccl/meet.h"

#include "host/device.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ID_MAGIC = 0x6e63636c };

typedef struct {
    uint64_t magic;
    wire_name name;
} identifier;

/* What each rank tells the others. */
typedef struct {
    int ranks, color, key;
    wire_name next_name; /* the first rank's counts */
    cudaUUID_t device;
    char host[64];
} card;

static ncclResult_t system_error(void) {
    return REFUSE(ncclSystemError, "the simulated ranks cannot meet: %s", strerror(errno));
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    identifier fresh = {.magic = ID_MAGIC};
    *id = (ncclUniqueId){{0}};
    if (!sim_wire_name(&fresh.name))
        return system_error();
    memcpy(id->internal, &fresh, sizeof fresh);
    return ncclSuccess;
}

/* A GPU would go on with its exchanges meanwhile, and a peer may need them before it can come. */
static ncclResult_t linger(ncclComm_t comm, int *rounds) {
    if (comm->latest.stream)
        sim_run_communication();
    sim_pause(*rounds);
    *rounds += *rounds < INT32_MAX;
    return comm->aborted ? REFUSE(ncclInternalError, "the communicator was aborted") : ncclSuccess;
}

static ncclResult_t await_delivery(ncclComm_t comm, parcel *sent) {
    ncclResult_t result = ncclSuccess;
    for (int rounds = 0; !result && !sim_parcel_delivered(sent);)
        result = linger(comm, &rounds);
    return result;
}

static ncclResult_t tell(ncclComm_t comm, int peer, card *cards, int count) {
    const parcel content = {.bytes = (size_t)count * sizeof *cards, .data = cards};
    parcel *sent = sim_wire_send(comm->line, CHANNEL_MEETING, peer, content);
    const ncclResult_t result = sent ? await_delivery(comm, sent) : system_error();
    sim_parcel_drop(sent);
    return result;
}

static ncclResult_t hear(ncclComm_t comm, int peer, card *cards, int count) {
    parcel *come = NULL;
    for (int rounds = 0; !come;) {
        if (!sim_wire_receive(comm->line, CHANNEL_MEETING, peer, &come))
            return system_error();
        if (!come)
            TRY_NCCL(linger(comm, &rounds));
    }
    ncclResult_t result = await_delivery(comm, come);
    if (!result && come->bytes != (size_t)count * sizeof *cards)
        result = REFUSE(ncclInvalidUsage, "the ranks disagree on their number");
    if (!result)
        memcpy(cards, come->data, come->bytes);
    sim_parcel_drop(come);
    return result;
}

/* An all-gather through the first rank. */
static ncclResult_t swap_cards(ncclComm_t comm, card *cards, int color, int key) {
    card *mine = &cards[comm->rank];
    const char *host = getenv("NCCL_HOSTID");
    *mine = (card){comm->ranks, color, key, .device = sim_device_uuid()};
    snprintf(mine->host, sizeof mine->host, "%s", host ? host : "");
    if (comm->rank > 0) {
        TRY_NCCL(tell(comm, 0, mine, 1));
        return hear(comm, 0, cards, comm->ranks);
    }
    if (!sim_wire_name(&mine->next_name))
        return system_error();
    for (int peer = 1; peer < comm->ranks; peer++)
        TRY_NCCL(hear(comm, peer, &cards[peer], 1));
    for (int peer = 1; peer < comm->ranks; peer++)
        TRY_NCCL(tell(comm, peer, cards, comm->ranks));
    return ncclSuccess;
}

static ncclResult_t check_members(ncclComm_t comm, const card *cards) {
    for (int i = 0; i < comm->ranks; i++) {
        if (cards[i].ranks != comm->ranks)
            return REFUSE(ncclInvalidUsage, "the ranks disagree on their number");
        for (int j = 0; j < i; j++)
            if (strcmp(cards[i].host, cards[j].host) == 0 &&
                memcmp(&cards[i].device, &cards[j].device, sizeof cards->device) == 0)
                return REFUSE(ncclInvalidUsage, "ranks %d and %d share a GPU", j, i);
        comm->peers[i].remote = strcmp(cards[i].host, cards[comm->rank].host) != 0;
    }
    return ncclSuccess;
}

static ncclResult_t introduce(ncclComm_t comm, wire_name name) {
    comm->peers = calloc((size_t)comm->ranks, sizeof *comm->peers);
    if (!comm->peers)
        return NO_MEMORY();
    if (comm->ranks == 1)
        return ncclSuccess;
    comm->line = sim_wire_open(name, comm->ranks, comm->rank);
    if (!comm->line && errno == EADDRINUSE)
        return REFUSE(ncclInvalidUsage, "two processes claim rank %d", comm->rank);
    if (!comm->line)
        return system_error();
    card *cards = calloc((size_t)comm->ranks, sizeof *cards);
    ncclResult_t result = cards ? swap_cards(comm, cards, 0, 0) : NO_MEMORY();
    if (!result)
        result = check_members(comm, cards);
    free(cards);
    return result;
}

ncclResult_t sim_comm_join(ncclComm_t comm, const ncclUniqueId *id) {
    identifier read;
    memcpy(&read, id->internal, sizeof read);
    if (read.magic != ID_MAGIC)
        return REFUSE(ncclInvalidArgument, "the id did not come from ncclGetUniqueId");
    return introduce(comm, read.name);
}

static ncclResult_t form_part(ncclComm_t comm, const card *cards, ncclComm_t part) {
    const card *mine = &cards[comm->rank];
    for (const card *other = cards; other < cards + comm->ranks; other++) {
        const bool earlier = other->key < mine->key || (other->key == mine->key && other < mine);
        part->ranks += other->color == mine->color;
        part->rank += other->color == mine->color && earlier;
    }
    wire_name name = cards[0].next_name;
    name.words[0] += (uint64_t)mine->color;
    return introduce(part, name);
}

ncclResult_t sim_comm_split(ncclComm_t comm, int color, int key, ncclComm_t part) {
    card *cards = calloc((size_t)comm->ranks, sizeof *cards);
    ncclResult_t result = cards ? swap_cards(comm, cards, color, key) : NO_MEMORY();
    if (!result && part)
        result = form_part(comm, cards, part);
    free(cards);
    return result;
}

void sim_comm_leave(ncclComm_t comm) {
    for (int rounds = 0; comm->line && !sim_wire_hang_up(comm->line);)
        if (linger(comm, &rounds))
            return;
}
