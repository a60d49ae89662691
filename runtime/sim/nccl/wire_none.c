/* Without MPI no wire ever opens, so nothing below sim_wire_open has one to work on. */
#include "nccl/comm.h"
#include "nccl/wire.h"

static ncclResult_t refuse(void) {
    return REFUSE(ncclSystemError, "the simulator was built without MPI, so it has one rank");
}

void sim_wire_name(ncclUniqueId *id) {
    *id = (ncclUniqueId){{0}};
}

ncclResult_t sim_wire_open(wire **line, const ncclUniqueId *id, int ranks, int rank) {
    (void)line, (void)id, (void)ranks, (void)rank;
    return refuse();
}

ncclResult_t sim_wire_split(wire *line, int color, int key, wire **part, int *ranks, int *rank) {
    (void)line, (void)color, (void)key, (void)part, (void)ranks, (void)rank;
    return refuse();
}

void sim_wire_close(wire *line, bool drained) {
    (void)line, (void)drained;
}

parcel *sim_wire_send(wire *line, int peer, int label, const void *data, size_t bytes) {
    (void)line, (void)peer, (void)label, (void)data, (void)bytes;
    return NULL;
}

bool sim_wire_receive(wire *line, int peer, parcel **next) {
    (void)line, (void)peer, (void)next;
    return false;
}

bool sim_parcel_delivered(parcel *self) {
    (void)self;
    return false;
}

void sim_parcel_drop(parcel *self) {
    (void)self;
}
