/* Questions about a stream's clocks. */
#include "plan/plan.h"

void inherit_clock(Plan *plan, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++) {
        Buffer *buffer = buffer_of(plan, task->node.stores[i].access->tensor);
        buffer->stream.axis = store_axis(task->node.stores[i].access, task->stream.var);
        buffer->stream.clock = task->stream.clock;
    }
}

int64_t longest_chunk(const Plan *plan, const Clock *clock) {
    int64_t longest = 0;
    for (int row = 0; row < plan->rows; row++)
        longest = max64(longest, clock->known[row + 1] - clock->known[row]);
    return longest;
}

void find_first_needed(const Plan *plan, const Task *task, const Access *read, int64_t *first) {
    int axis = buffer_of(plan, read->tensor)->stream.axis;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    int64_t end = task->stream.var < 0 ? 1 : vars[task->stream.var].hi;
    for (int row = 0; row <= plan->rows; row++) {
        int64_t done = task->stream.clock->known[row];
        if (task->stream.var >= 0)
            vars[task->stream.var].lo = done;
        Span wanted = axis < 0 ? (Span){0, 1} : index_range(read->index[axis], vars);
        first[row] = done == end || span_is_empty(wanted) ? INT64_MAX : wanted.lo;
    }
}
