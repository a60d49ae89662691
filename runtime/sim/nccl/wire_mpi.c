#include "nccl/wire.h"

#include "host/device.h"
#include "nccl/comm.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

/* Introductions use MPI_COMM_WORLD, with the last of the tags that every MPI has. */
enum { ID_MAGIC = 0x6e63636c, SERIALS = 512, TAGS_PER_ID = 3 };
enum { FIRST_TAG = 32768 - SERIALS * TAGS_PER_ID };

struct wire {
    MPI_Comm comm;
};

typedef struct transit {
    parcel base;
    struct transit *next; /* among the abandoned */
    MPI_Request request;
    max_align_t storage[];
} transit;

typedef struct {
    int magic, host, serial;
} name;

typedef struct {
    int rank, ranks, process;
    cudaUUID_t device;
} member;

static bool mpi_is_running(void) {
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized && !finalized;
}

static int this_process(void) {
    int process = -1;
    if (mpi_is_running())
        MPI_Comm_rank(MPI_COMM_WORLD, &process);
    return process;
}

void sim_wire_name(ncclUniqueId *id) {
    static int serial;
    const name fresh = {ID_MAGIC, this_process(), serial++ % SERIALS};
    *id = (ncclUniqueId){{0}};
    memcpy(id->internal, &fresh, sizeof fresh);
}

static int tag_of(name id, int purpose) {
    return FIRST_TAG + id.serial * TAGS_PER_ID + purpose;
}

/* Leaves every member with the same list, in order of arrival. */
static void introduce(name id, member self, member *all) {
    const int one = (int)sizeof self, list = self.ranks * one;
    if (self.process != id.host) {
        MPI_Send(&self, one, MPI_BYTE, id.host, tag_of(id, 0), MPI_COMM_WORLD);
        MPI_Recv(all, list, MPI_BYTE, id.host, tag_of(id, 1), MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    all[0] = self;
    for (int i = 1; i < self.ranks; i++)
        MPI_Recv(&all[i], one, MPI_BYTE, MPI_ANY_SOURCE, tag_of(id, 0), MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 1; i < self.ranks; i++)
        MPI_Send(all, list, MPI_BYTE, all[i].process, tag_of(id, 1), MPI_COMM_WORLD);
}

static ncclResult_t order_members(const member *all, int ranks, int *processes) {
    for (int i = 0; i < ranks; i++) {
        if (all[i].ranks != ranks)
            return REFUSE(ncclInvalidUsage, "the ranks disagree on their number");
        for (int j = 0; j < i; j++) {
            if (all[i].rank == all[j].rank)
                return REFUSE(ncclInvalidUsage, "two processes claim rank %d", all[i].rank);
            if (memcmp(&all[i].device, &all[j].device, sizeof all->device) == 0)
                return REFUSE(ncclInvalidUsage, "ranks %d and %d share a GPU", all[j].rank,
                              all[i].rank);
        }
        processes[all[i].rank] = all[i].process;
    }
    return ncclSuccess;
}

/* Collective over the members alone, so that they may be any subset of the processes. */
static MPI_Comm connect_members(name id, const int *processes, int ranks) {
    MPI_Group world, group;
    MPI_Comm comm;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, ranks, processes, &group);
    MPI_Comm_create_group(MPI_COMM_WORLD, group, tag_of(id, 2), &comm);
    MPI_Group_free(&group);
    MPI_Group_free(&world);
    return comm;
}

static ncclResult_t wrap(wire **line, MPI_Comm comm) {
    *line = malloc(sizeof **line);
    if (!*line)
        return NO_MEMORY();
    (*line)->comm = comm;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL); /* so no call below returns an error */
    return ncclSuccess;
}

ncclResult_t sim_wire_open(wire **line, const ncclUniqueId *id, int ranks, int rank) {
    name read;
    memcpy(&read, id->internal, sizeof read);
    if (read.magic != ID_MAGIC)
        return REFUSE(ncclInvalidArgument, "the id did not come from ncclGetUniqueId");
    if (read.host < 0 || !mpi_is_running())
        return REFUSE(ncclSystemError,
                      "several simulated ranks need MPI_Init, before the id is made");
    member *all = calloc((size_t)ranks, sizeof *all);
    int *processes = calloc((size_t)ranks, sizeof *processes);
    ncclResult_t result = all && processes ? ncclSuccess : NO_MEMORY();
    if (!result) {
        introduce(read, (member){rank, ranks, this_process(), sim_device_uuid()}, all);
        result = order_members(all, ranks, processes);
    }
    if (!result)
        result = wrap(line, connect_members(read, processes, ranks));
    free(processes);
    free(all);
    return result;
}

ncclResult_t sim_wire_split(wire *line, int color, int key, wire **part, int *ranks, int *rank) {
    MPI_Comm comm;
    MPI_Comm_split(line->comm, color == NCCL_SPLIT_NOCOLOR ? MPI_UNDEFINED : color, key, &comm);
    *part = NULL;
    if (comm == MPI_COMM_NULL)
        return ncclSuccess;
    MPI_Comm_size(comm, ranks);
    MPI_Comm_rank(comm, rank);
    return wrap(part, comm);
}

/* A communicator that MPI hands out again could receive this one's stray messages. */
void sim_wire_close(wire *line, bool drained) {
    if (line && drained && mpi_is_running())
        MPI_Comm_free(&line->comm);
    free(line);
}

static transit *new_transit(int label, size_t bytes) {
    transit *fresh = malloc(sizeof *fresh + bytes);
    if (fresh)
        *fresh = (transit){.base = {label, bytes, fresh->storage}, .request = MPI_REQUEST_NULL};
    return fresh;
}

parcel *sim_wire_send(wire *line, int peer, int label, const void *data, size_t bytes) {
    transit *fresh = new_transit(label, bytes);
    if (!fresh)
        return NULL;
    if (bytes)
        memcpy(fresh->storage, data, bytes);
    MPI_Issend(fresh->storage, (int)bytes, MPI_BYTE, peer, label, line->comm, &fresh->request);
    return &fresh->base;
}

bool sim_wire_receive(wire *line, int peer, parcel **next) {
    int found, bytes;
    MPI_Message message;
    MPI_Status status;
    MPI_Improbe(peer, MPI_ANY_TAG, line->comm, &found, &message, &status);
    if (!found)
        return true;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    transit *fresh = new_transit(status.MPI_TAG, (size_t)bytes);
    if (!fresh)
        return false;
    MPI_Imrecv(fresh->storage, bytes, MPI_BYTE, &message, &fresh->request);
    *next = &fresh->base;
    return true;
}

bool sim_parcel_delivered(parcel *self) {
    MPI_Request *request = &((transit *)self)->request;
    int delivered = *request == MPI_REQUEST_NULL;
    if (!delivered && mpi_is_running())
        MPI_Test(request, &delivered, MPI_STATUS_IGNORE);
    return delivered;
}

/* MPI cannot cancel a send, so a parcel keeps its memory until it is delivered. */
void sim_parcel_drop(parcel *self) {
    static transit *abandoned;
    if (!self)
        return;
    ((transit *)self)->next = abandoned;
    abandoned = (transit *)self;
    for (transit **link = &abandoned; *link;) {
        transit *each = *link;
        if (sim_parcel_delivered(&each->base)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}
