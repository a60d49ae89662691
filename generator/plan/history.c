/* What a stream keeps between calls. */
#include <string.h>

#include "plan/passes.h"

/* A chunk is too short to share, so a split along the streamed axis takes the clip whole. This
 * comes after fusion, which is then the same for every chunk dim. */
void settle_stream(Plan *plan) {
    char axis = plan->graph.stream.axis;
    const char *chunk_dim = axis ? strchr(plan->chunk_dims, axis) : NULL;
    if (!chunk_dim || plan->mesh[chunk_dim - plan->chunk_dims] == 1)
        return;
    const char *note =
        format(plan->cx,
               "%c is a chunk dim, so the stream is set aside and the clip computed whole.", axis);
    PUSH(plan->cx, plan->notes, note);
    plan->graph.stream = (Stream){0};
    plan->calls = plan->rows = plan->cycle = 0;
    FOR_EACH (buffer, plan->buffers) {
        (*buffer)->stream_axis = -1;
        (*buffer)->clock = NULL;
        (*buffer)->endless = false;
    }
    FOR_EACH (task, plan->tasks) {
        (*task)->stream_var = -1;
        (*task)->clock = NULL;
    }
}

void inherit_clock(Plan *plan, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++) {
        Buffer *buffer = buffer_of(plan, task->node.stores[i].access->tensor);
        buffer->stream_axis = store_axis(task->node.stores[i].access, task->stream_var);
        buffer->clock = task->clock;
    }
}

int64_t longest_chunk(const Plan *plan, const Clock *clock) {
    int64_t longest = 0;
    for (int row = 0; row < plan->rows; row++)
        longest = max64(longest, clock->known[row + 1] - clock->known[row]);
    return longest;
}

/* For each call, the first position that the task has yet to read, or INT64_MAX. */
void find_first_needed(const Plan *plan, const Task *task, const Access *read, int64_t *first) {
    int axis = buffer_of(plan, read->tensor)->stream_axis;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    int64_t end = task->stream_var < 0 ? 1 : vars[task->stream_var].hi;
    for (int row = 0; row <= plan->rows; row++) {
        int64_t done = task->clock->known[row];
        if (task->stream_var >= 0)
            vars[task->stream_var].lo = done;
        Span wanted = axis < 0 ? (Span){0, 1} : index_range(read->index[axis], vars);
        first[row] = done == end || span_is_empty(wanted) ? INT64_MAX : wanted.lo;
    }
}

static void keep_for(Plan *plan, Buffer *buffer, const int64_t *first) {
    const int64_t *known = buffer->clock->known;
    size_t count = (size_t)plan->rows + 1;
    for (size_t row = 0; row < count; row++) {
        if (first[row] >= known[row])
            continue;
        if (!buffer->kept_from)
            buffer->kept_from =
                memcpy(NEW_ARRAY(plan->cx, int64_t, count), known, count * sizeof *known);
        buffer->kept_from[row] = min64(buffer->kept_from[row], first[row]);
    }
}

void find_kept_positions(Plan *plan) {
    int64_t *first = NEW_ARRAY(plan->cx, int64_t, plan->rows + 1);
    FOR_EACH (task, plan->tasks)
        FOR_EACH (read, (*task)->reads) {
            Buffer *buffer = buffer_of(plan, (*read)->tensor);
            if (!buffer->clock)
                continue;
            find_first_needed(plan, *task, *read, first);
            keep_for(plan, buffer, first);
        }
}
