/* Messages between the ranks of a communicator. wire_mpi.c carries them; a build without MPI has
 * wire_none.c. A communicator of one rank has no wire. */
#ifndef SIM_WIRE_H
#define SIM_WIRE_H

#include <nccl.h>
#include <stdbool.h>

typedef struct wire wire;

/* A message. The wire keeps its own state behind these fields. */
typedef struct {
    int label;
    size_t bytes;
    void *data;
} parcel;

/* Names the process that will introduce the ranks to each other. */
void sim_wire_name(ncclUniqueId *id);

/* Both are collective, and block. A split gives NULL for no colour. */
ncclResult_t sim_wire_open(wire **line, const ncclUniqueId *id, int ranks, int rank);
ncclResult_t sim_wire_split(wire *line, int color, int key, wire **part, int *ranks, int *rank);

/* Without `drained`, messages may still be under way. */
void sim_wire_close(wire *line, bool drained);

/* Sends a copy of the bytes. It is delivered only once the peer has asked for it. */
parcel *sim_wire_send(wire *line, int peer, int label, const void *data, size_t bytes);

/* Begins to receive the peer's next message, if it has come. False without memory. */
bool sim_wire_receive(wire *line, int peer, parcel **next);

bool sim_parcel_delivered(parcel *self);

/* Delivered or not; NULL does nothing. */
void sim_parcel_drop(parcel *self);

#endif
