/* Streams as queues of work, and the scheduler that drains them.
 *
 * Nothing runs until the host waits. Then only what the wait depends on runs, in a seeded order, so
 * that a missing dependency gives a wrong result. */
#ifndef SIM_QUEUE_H
#define SIM_QUEUE_H

#include "host/call.h"

#include <stdint.h>

typedef enum {
    WORK_DONE,
    WORK_WAITING, /* for other processes: advance it again */
    WORK_STUCK    /* it failed, and waits to be aborted */
} progress;

/* The first `count` entries of a stream. The zero mark is always reached. */
typedef struct {
    cudaStream_t stream;
    uint64_t count;
} mark;

/* The head of a larger struct. Queues and graphs share it, and it may run many times. */
typedef struct work {
    progress (*advance)(struct work *self);
    void (*clean_up)(struct work *self); /* optional; before it is freed */
    int references;
    mark **communicators; /* the latest work of each that it uses: that serialises them */
    int communicator_count;
    const char *complaint; /* why it is stuck */
} work;

/* Never freed, since marks outlive a stream; a closed one is reused once it is empty. */
struct CUstream_st {
    cudaStream_t next;
    struct entry *head, *tail;
    struct entry *unwanted; /* the first entry that nobody waits for */
    uint64_t issued, wanted, done;
    progress state; /* of the head, if it has started */
    uint64_t urgency;
    bool open, blocking;
    cudaGraph_t capture; /* or NULL */
    int lane;            /* in the capture */
};

/* Zeroed, with one reference; NULL without memory. */
void *sim_work_new(size_t bytes, progress (*advance)(work *self));
void sim_work_release(work *old);

/* The legacy default stream heads the list of all. */
cudaStream_t sim_legacy_stream(void);
cudaError_t sim_open_stream(cudaStream_t *stream, bool blocking);

/* These append to a stream. `job` gains a reference. */
cudaError_t sim_enqueue(cudaStream_t stream, work *job);
cudaError_t sim_enqueue_wait(cudaStream_t stream, mark awaited);

/* The waits that CUDA implies between the legacy stream and blocking ones. */
cudaError_t sim_enqueue_implied_waits(cudaStream_t stream);

mark sim_tail(cudaStream_t stream);
bool sim_reached(mark target);

/* Runs what `target` needs. sim_poll gives up with cudaErrorNotReady if peers are not there yet. */
cudaError_t sim_poll(mark target);
cudaError_t sim_finish(mark target);
cudaError_t sim_finish_all(void);
void sim_drop_all(void);

/* Takes each stream as far as it can go towards its next exchange. */
void sim_run_communication(void);

#endif
