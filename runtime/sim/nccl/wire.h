/* Messages between the ranks of a communicator, over local sockets. Nothing here blocks: bytes move
 * only while the caller asks after a parcel. A rank that has gone is silent, as over NVLink. */
#ifndef SIM_WIRE_H
#define SIM_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct wire wire;

/* What the ranks of one wire have in common. */
typedef struct {
    uint64_t words[2];
} wire_name;

/* Messages keep their order within a channel, and never meet those of another. */
typedef enum { CHANNEL_DATA, CHANNEL_MEETING, CHANNELS } channel;

/* A message. The wire keeps its own state behind these fields. */
typedef struct {
    int label;
    size_t bytes;
    void *data;
} parcel;

/* A call that gives NULL or false has failed, and errno says why. */
bool sim_wire_name(wire_name *name);
wire *sim_wire_open(wire_name name, int ranks, int rank);

/* Ends all sending. The result says whether each rank that has sent to this one has done so too. */
bool sim_wire_hang_up(wire *line);

/* Its parcels must have been dropped. NULL does nothing. */
void sim_wire_close(wire *line);

/* Sends a copy of the bytes. It is delivered only once the peer has received it. */
parcel *sim_wire_send(wire *line, channel way, int peer, parcel content);

/* Begins to receive the peer's next message, if it has come. */
bool sim_wire_receive(wire *line, channel way, int peer, parcel **next);

bool sim_parcel_delivered(parcel *self);

/* NULL does nothing. Dropping one that is under way cuts its connection for good. */
void sim_parcel_drop(parcel *self);

#endif
