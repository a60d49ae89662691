/* A pass over the whole clip may take several chunks at once through layers that are too small to
 * fill a GPU. Those at the model's start run ahead of the rest, and those at its end wait.
 *
 *     round     0     1  2  3     4     5  6  7
 *     early    0123  .  .  .    4567   .  .  .
 *     others    0     1  2  3     4     5  6  7
 *     late      .     .  .  0123  .     .  .  4567
 *
 * The schedule stays as it is. Each clock gets a second table, for such a pass. */
#include <string.h>

#include "place/place.h"

enum {
    MOST_CALLS = 1024,
    LEAST_FLOPS = 1 << 28 /* of the small layers in one call; less is not worth the memory */
};

typedef enum { IN_STEP, EARLY, LATE } Timing;

typedef struct {
    Plan *plan;
    Timing *timings; /* by the id of a source */
    int chunks;
} Batcher;

/* A copy on other ranks keeps time with what it is a copy of. */
static const Buffer *source_of(const Buffer *buffer) {
    const Move *move = buffer->held.move;
    return move && move->from != buffer ? source_of(move->from) : buffer;
}

static Timing *timing_of(const Batcher *batcher, const Access *access) {
    return &batcher->timings[source_of(buffer_of(batcher->plan, access->tensor))->tensor->id];
}

static bool is_streamed(const Plan *plan, const Access *access) {
    return buffer_of(plan, access->tensor)->stream.clock;
}

/* The groups of a transform share no weights, so they do not fill a tile together. */
static double rows_of(const Plan *plan, const Task *task) {
    int group = task->winograd.axes.count ? node_find_var(&task->node, 'g') : -1;
    return task_points(plan, task, task_row_vars(task) & ~var_set(group));
}

/* A library's bits may depend on the number of rows. */
static bool is_small(Plan *plan, Task *task) {
    return task->stream.clock && task_result(plan, task)->producer == task &&
           !choose_family(plan, task)->call && rows_of(plan, task) < FULL_ROWS;
}

static void set_timing(const Batcher *batcher, const Task *task, Timing timing) {
    for (int i = 0; i < task->node.store_count; i++)
        *timing_of(batcher, task->node.stores[i].access) = timing;
}

static Timing timing_at(const Batcher *batcher, const Task *task) {
    return *timing_of(batcher, task->node.stores[0].access);
}

static bool reads_input(const Plan *plan, const Task *task) {
    FOR_EACH (read, task->reads)
        if (is_streamed(plan, *read) && tensor_is_port((*read)->tensor))
            return true;
    return false;
}

/* `marks` is numbered as the timings are. */
static void mark_reads(const Batcher *batcher, bool *marks, const Task *task, bool mark) {
    FOR_EACH (read, task->reads)
        marks[timing_of(batcher, *read) - batcher->timings] |= mark;
}

static bool is_marked(const Batcher *batcher, const bool *marks, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++)
        if (marks[timing_of(batcher, task->node.stores[i].access) - batcher->timings])
            return true;
    return false;
}

/* An input cannot be kept for later rounds, so all of its readers run ahead, or none. */
static void find_early(const Batcher *batcher) {
    Plan *plan = batcher->plan;
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->tensor->role == TENSOR_INPUT)
            batcher->timings[(*buffer)->tensor->id] = EARLY;
    FOR_EACH (task, plan->tasks) {
        bool early = is_small(plan, *task);
        FOR_EACH (read, (*task)->reads)
            early &= !is_streamed(plan, *read) || *timing_of(batcher, *read) == EARLY;
        if (early) {
            set_timing(batcher, *task, EARLY);
        } else if (reads_input(plan, *task)) {
            memset(batcher->timings, 0, (size_t)plan->buffers.count * sizeof(Timing));
            return;
        }
    }
}

static bool widens(const Plan *plan, const Task *task) {
    int64_t elements = shape_elements(&task_result(plan, task)->tensor->shape);
    TensorList sources = {0};
    FOR_EACH (read, task->reads)
        if (is_streamed(plan, *read))
            PUSH_ONCE(plan->cx, sources, (*read)->tensor);
    FOR_EACH (source, sources)
        elements -= shape_elements(&(*source)->shape);
    return elements > 0;
}

/* What the last early layers make must be kept, so they are not those that make more than they
 * read. */
static void trim_early(const Batcher *batcher) {
    const Plan *plan = batcher->plan;
    bool *needed = NEW_ARRAY(plan->cx, bool, plan->buffers.count); /* by an early task */
    for (int at = plan->tasks.count - 1; at >= 0; at--) {
        const Task *task = plan->tasks.items[at];
        if (task_result(plan, task)->producer != task || timing_at(batcher, task) != EARLY)
            continue;
        bool stays =
            !widens(plan, task) || is_marked(batcher, needed, task) || reads_input(plan, task);
        if (!stays)
            set_timing(batcher, task, IN_STEP);
        mark_reads(batcher, needed, task, stays);
    }
}

static void find_late(const Batcher *batcher) {
    Plan *plan = batcher->plan;
    bool *awaited = NEW_ARRAY(plan->cx, bool, plan->buffers.count); /* by a task that is not late */
    for (int at = plan->tasks.count - 1; at >= 0; at--) {
        Task *task = plan->tasks.items[at];
        bool late = is_small(plan, task) && timing_at(batcher, task) == IN_STEP &&
                    !is_marked(batcher, awaited, task) && !reads_input(plan, task);
        if (late)
            set_timing(batcher, task, LATE);
        mark_reads(batcher, awaited, task, !late);
    }
}

/* As many as fill the GPU in the small layer that has most to do. */
static int choose_chunks(const Batcher *batcher) {
    const Plan *plan = batcher->plan;
    double total = 0;
    double most = 0;
    double rows = FULL_ROWS;
    FOR_EACH (entry, plan->tasks) {
        const Task *task = *entry;
        if (timing_at(batcher, task) == IN_STEP)
            continue;
        double flops = task_flops_per_point(task) *
                       task_points(plan, task, free_vars(&task->node) | summed_vars(&task->node));
        rows = flops > most ? rows_of(plan, task) : rows;
        most = flops > most ? flops : most;
        total += flops;
    }
    int chunks = 1;
    while (total >= LEAST_FLOPS && chunks < MOST_CHUNKS && chunks * rows < FULL_ROWS)
        chunks *= 2;
    return plan->options.chunks_at_once ? plan->options.chunks_at_once : chunks;
}

static int64_t known_in_pass(const Batcher *batcher, const Buffer *buffer, int rounds) {
    const Plan *plan = batcher->plan;
    Timing timing = batcher->timings[source_of(buffer)->tensor->id];
    int64_t calls = timing == EARLY                          ? round_up(rounds, batcher->chunks)
                    : timing == LATE && rounds < plan->calls ? rounds - rounds % batcher->chunks
                                                             : rounds;
    return known_after(plan, buffer->stream.clock, min64(calls, plan->calls));
}

/* The range of an index over several chunks may be more than the sum of its ranges over each. */
static bool reads_only_what_is_known(const Batcher *batcher, const Task *task) {
    const Plan *plan = batcher->plan;
    const Buffer *result = task_result(plan, task);
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    for (int round = 0; round < plan->calls && task->stream.var >= 0; round++) {
        vars[task->stream.var] = (Span){known_in_pass(batcher, result, round),
                                        known_in_pass(batcher, result, round + 1)};
        FOR_EACH (read, task->reads) {
            const Buffer *source = buffer_of(plan, (*read)->tensor);
            Span wanted = source->stream.axis < 0
                              ? (Span){0}
                              : index_range((*read)->index[source->stream.axis], vars);
            if (!span_is_empty(wanted) && wanted.hi > known_in_pass(batcher, source, round + 1))
                return false;
        }
    }
    return true;
}

static const Clock *with_pass(const Batcher *batcher, const Buffer *buffer) {
    const Plan *plan = batcher->plan;
    size_t bytes = sizeof(Clock) + (size_t)clock_entries(plan) * sizeof(int64_t);
    Clock *clock = context_alloc(plan->cx, 1, bytes);
    memcpy(clock, buffer->stream.clock, sizeof(Clock) + (size_t)plan->pass.row * sizeof(int64_t));
    for (int rounds = 0; rounds <= plan->calls; rounds++)
        clock->known[plan->pass.row + rounds] = known_in_pass(batcher, buffer, rounds);
    return context_intern(plan->cx, clock, bytes);
}

static bool is_possible(const Batcher *batcher) {
    const Plan *plan = batcher->plan;
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->stream.clock && known_in_pass(batcher, *buffer, plan->calls) > INT32_MAX / 2)
            return false;
    FOR_EACH (task, plan->tasks)
        if (!reads_only_what_is_known(batcher, *task))
            return false;
    return true;
}

/* A model that looks ahead goes chunk by chunk, and so does one whose table would be long. */
void batch_small_layers(Plan *plan) {
    if (plan->calls < 2 || plan->calls > MOST_CALLS || plan->finish.rounds)
        return;
    Batcher batcher = {plan, NEW_ARRAY(plan->cx, Timing, plan->buffers.count), 1};
    find_early(&batcher);
    trim_early(&batcher);
    find_late(&batcher);
    batcher.chunks = choose_chunks(&batcher);
    if (batcher.chunks == 1 || !is_possible(&batcher))
        return;
    plan->pass.chunks = batcher.chunks;
    plan->pass.row = plan->rows + 1;
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->stream.clock)
            (*buffer)->stream.clock = with_pass(&batcher, *buffer);
    FOR_EACH (task, plan->tasks)
        (*task)->stream.clock = task_result(plan, *task)->stream.clock;
}
