#include "host/queue.h"

#include "host/settings.h"

#include <stdlib.h>

enum { POLL_ROUNDS = 16 };

/* Work, or without it a wait. */
typedef struct entry {
    struct entry *next;
    work *job;
    mark awaited;
} entry;

static struct CUstream_st legacy = {.open = true, .blocking = true};
static int idle_rounds; /* since an entry was last retired */

#define FOR_EACH(stream) for (cudaStream_t stream = &legacy; stream; stream = stream->next)

void *sim_work_new(size_t bytes, progress (*advance)(work *self)) {
    work *fresh = calloc(1, bytes);
    if (fresh)
        *fresh = (work){.advance = advance, .references = 1};
    return fresh;
}

void sim_work_release(work *old) {
    if (!old || --old->references > 0)
        return;
    if (old->clean_up)
        old->clean_up(old);
    free(old);
}

cudaStream_t sim_legacy_stream(void) {
    return &legacy;
}

cudaError_t sim_open_stream(cudaStream_t *stream, bool blocking) {
    cudaStream_t *link = &legacy.next;
    while (*link && ((*link)->open || (*link)->head))
        link = &(*link)->next;
    if (!*link)
        *link = calloc(1, sizeof **link);
    if (!*link)
        return OUT_OF_MEMORY();
    *stream = *link;
    (*stream)->open = true;
    (*stream)->blocking = blocking;
    return cudaSuccess;
}

mark sim_tail(cudaStream_t stream) {
    return (mark){stream, stream->issued};
}

bool sim_reached(mark target) {
    return !target.stream || target.stream->done >= target.count;
}

static cudaError_t append(cudaStream_t stream, work *job, mark awaited) {
    entry *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return OUT_OF_MEMORY();
    *fresh = (entry){.job = job, .awaited = awaited};
    *(stream->head ? &stream->tail->next : &stream->head) = fresh;
    stream->tail = fresh;
    if (!stream->unwanted)
        stream->unwanted = fresh;
    stream->issued++;
    return cudaSuccess;
}

cudaError_t sim_enqueue_wait(cudaStream_t stream, mark awaited) {
    if (awaited.stream == stream || sim_reached(awaited))
        return cudaSuccess;
    return append(stream, NULL, awaited);
}

cudaError_t sim_enqueue_implied_waits(cudaStream_t stream) {
    FOR_EACH (other)
        if (stream->blocking && other->blocking && (stream == &legacy || other == &legacy))
            TRY(sim_enqueue_wait(stream, sim_tail(other)));
    return cudaSuccess;
}

cudaError_t sim_enqueue(cudaStream_t stream, work *job) {
    for (int i = 0; i < job->communicator_count; i++)
        TRY(sim_enqueue_wait(stream, *job->communicators[i]));
    TRY(append(stream, job, (mark){0}));
    job->references++;
    for (int i = 0; i < job->communicator_count; i++)
        *job->communicators[i] = sim_tail(stream);
    return cudaSuccess;
}

static void want(mark target) {
    cudaStream_t stream = target.stream;
    while (stream && stream->wanted < target.count) {
        const entry *next = stream->unwanted;
        stream->unwanted = next->next;
        stream->wanted++;
        want(next->awaited);
    }
}

/* A peer may need an exchange that this host does not wait for yet, and a GPU would run it. */
static void want_communication(void) {
    FOR_EACH (stream) {
        uint64_t count = stream->wanted;
        for (const entry *each = stream->unwanted; each; each = each->next) {
            count++;
            if (each->job && each->job->communicator_count) {
                want((mark){stream, count});
                break;
            }
        }
    }
}

static void retire(cudaStream_t stream) {
    entry *old = stream->head;
    stream->head = old->next;
    stream->state = WORK_DONE;
    stream->done++;
    idle_rounds = 0;
    sim_work_release(old->job);
    free(old);
}

void sim_drop_all(void) {
    FOR_EACH (stream)
        want(sim_tail(stream));
    FOR_EACH (stream)
        while (stream->head)
            retire(stream);
}

static void advance(cudaStream_t stream) {
    work *job = stream->head->job;
    stream->state = job ? job->advance(job) : WORK_DONE;
    if (stream->state == WORK_DONE)
        retire(stream);
}

static bool can_start(cudaStream_t stream) {
    return stream->done < stream->wanted && stream->state == WORK_DONE &&
           sim_reached(stream->head->awaited);
}

/* Urgencies last for several steps, so that one stream can get far ahead of another; a fresh draw
 * at each step would keep them nearly level. */
static cudaStream_t most_urgent(bool redraw) {
    cudaStream_t best = NULL;
    FOR_EACH (stream) {
        if (redraw)
            stream->urgency = sim_random();
        if (can_start(stream) && (!best || stream->urgency > best->urgency))
            best = stream;
    }
    return best;
}

/* Until all wanted work is done, or waits for other processes. */
static cudaError_t run_wanted(void) {
    for (bool redraw = true; !sim_health(); redraw = sim_random() % 8 == 0) {
        FOR_EACH (stream)
            if (stream->state != WORK_DONE)
                advance(stream);
        cudaStream_t next = most_urgent(redraw);
        if (!next)
            return sim_health();
        advance(next);
    }
    sim_drop_all();
    return sim_health();
}

void sim_run_communication(void) {
    want_communication();
    run_wanted();
}

/* The stuck work, if nothing else is under way. */
static const work *dead_end(void) {
    const work *stuck = NULL;
    FOR_EACH (stream) {
        if (stream->state == WORK_WAITING)
            return NULL;
        if (stream->state == WORK_STUCK)
            stuck = stream->head->job;
    }
    return stuck;
}

cudaError_t sim_poll(mark target) {
    want(target);
    for (int round = 0; round < POLL_ROUNDS; round++) {
        TRY(run_wanted());
        if (sim_reached(target))
            return cudaSuccess;
        if (round == 0)
            want_communication();
        sim_pause(idle_rounds);
        idle_rounds += idle_rounds < INT32_MAX;
    }
    return cudaErrorNotReady;
}

cudaError_t sim_finish(mark target) {
    cudaError_t error;
    while ((error = sim_poll(target)) == cudaErrorNotReady) {
        const work *stuck = dead_end();
        if (stuck)
            sim_fault(cudaErrorLaunchFailure, "a stream would hang: %s", stuck->complaint);
    }
    return error;
}

cudaError_t sim_finish_all(void) {
    FOR_EACH (stream)
        want(sim_tail(stream));
    FOR_EACH (stream)
        TRY(sim_finish(sim_tail(stream)));
    return cudaSuccess;
}
