/* Questions about a stream's clocks. */
#include "plan/plan.h"

void inherit_clock(Plan *plan, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++) {
        Buffer *buffer = buffer_of(plan, task->node.stores[i].access->tensor);
        buffer->stream.axis = store_axis(task->node.stores[i].access, task->stream.var);
        buffer->stream.clock = task->stream.clock;
    }
}

void keep_time_with(Plan *plan, Task *task, const Buffer *source) {
    task->stream.var = source->stream.axis;
    task->stream.clock = source->stream.clock;
    task_result(plan, task)->stream.endless = source->stream.endless;
    inherit_clock(plan, task);
}

int clock_entries(const Plan *plan) {
    return plan->pass.row ? plan->pass.row + plan->calls + 1 : plan->rows + 1;
}

const Clock *clock_times(const Plan *plan, const Clock *clock, int64_t factor) {
    size_t bytes = sizeof(Clock) + (size_t)clock_entries(plan) * sizeof(int64_t);
    Clock *faster = context_alloc(plan->cx, 1, bytes);
    int64_t *ends = NEW_ARRAY(plan->cx, int64_t, plan->rows + 1);
    for (int row = 0; row < clock_entries(plan); row++)
        faster->known[row] = factor * clock->known[row];
    for (int row = 0; row <= plan->rows; row++)
        ends[row] = factor * clock->ends[row];
    faster->advance = factor * clock->advance;
    faster->ends = context_intern(plan->cx, ends, (size_t)(plan->rows + 1) * sizeof *ends);
    return context_intern(plan->cx, faster, bytes);
}

const Clock *clock_in_steps(const Plan *plan, const Clock *clock, int64_t step, int64_t offset) {
    size_t bytes = (size_t)(plan->rows + 1) * sizeof(int64_t);
    Clock *slower = context_alloc(plan->cx, 1, sizeof(Clock) + bytes);
    int64_t *ends = NEW_ARRAY(plan->cx, int64_t, plan->rows + 1);
    for (int row = 0; row <= plan->rows; row++) {
        slower->known[row] = clock->known[row] ? ceil_div(clock->known[row] + offset, step) : 0;
        ends[row] = clock->ends[row] ? ceil_div(clock->ends[row] + offset, step) : 0;
    }
    slower->advance = clock->advance / step;
    slower->ends = context_intern(plan->cx, ends, bytes);
    return context_intern(plan->cx, slower, sizeof(Clock) + bytes);
}

const Clock *clock_of_first_call(const Plan *plan) {
    size_t bytes = (size_t)(plan->rows + 1) * sizeof(int64_t);
    Clock *clock = context_alloc(plan->cx, 1, sizeof(Clock) + bytes);
    for (int row = 1; row <= plan->rows; row++)
        clock->known[row] = 1;
    clock->ends = context_intern(plan->cx, clock->known, bytes);
    return context_intern(plan->cx, clock, sizeof(Clock) + bytes);
}

int64_t longest_chunk(const Plan *plan, const Clock *clock) {
    int64_t longest = 0;
    for (int row = 0; row + 1 < clock_entries(plan); row++)
        longest = max64(longest, clock->known[row + 1] - clock->known[row]);
    return longest;
}

static int64_t look_up(const Plan *plan, const Clock *clock, const int64_t *table, int64_t calls) {
    int64_t cycles = calls <= plan->rows ? 0 : ceil_div(calls - plan->rows, plan->cycle);
    return table[calls - cycles * plan->cycle] + cycles * clock->advance;
}

int64_t known_after(const Plan *plan, const Clock *clock, int64_t calls) {
    return look_up(plan, clock, clock->known, calls);
}

int64_t length_after(const Plan *plan, const Clock *clock, int64_t calls) {
    return look_up(plan, clock, clock->ends, calls);
}

/* The kinds are the rows that the declared calls use, and then the rounds that finish them. */
static int rows_used(const Plan *plan) {
    return (int)min64(plan->calls, plan->rows);
}

int round_kinds(const Plan *plan, bool pass) {
    if (pass && plan->pass.row)
        return plan->calls;
    return plan->calls ? rows_used(plan) + plan->finish.rounds : 1;
}

int64_t rounds_like(const Plan *plan, Round round) {
    bool repeats = round.kind >= plan->rows - plan->cycle && round.kind < rows_used(plan);
    return repeats && !(round.pass && plan->pass.row)
               ? ceil_div(plan->calls - round.kind, plan->cycle)
               : 1;
}

Span chunk_in(const Plan *plan, const Clock *clock, Round round) {
    int kind = round.kind;
    if (!clock)
        return (Span){0, 1};
    if (round.pass && plan->pass.row)
        return (Span){clock->known[plan->pass.row + kind], clock->known[plan->pass.row + kind + 1]};
    int64_t call = kind < rows_used(plan) ? kind : plan->calls + kind - rows_used(plan);
    int64_t end = length_after(plan, clock, plan->calls);
    return (Span){min64(known_after(plan, clock, call), end),
                  min64(known_after(plan, clock, call + 1), end)};
}

void find_first_needed(const Plan *plan, const Task *task, const Access *read, int64_t *first) {
    int axis = buffer_of(plan, read->tensor)->stream.axis;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    int64_t end = task->stream.var < 0 ? 1 : vars[task->stream.var].hi;
    for (int row = 0; row < clock_entries(plan); row++) {
        int64_t done = task->stream.clock ? task->stream.clock->known[row] : 0;
        if (task->stream.var >= 0)
            vars[task->stream.var].lo = done;
        Span wanted = axis < 0 ? (Span){0, 1} : index_range(read->index[axis], vars);
        first[row] = done == end || span_is_empty(wanted) ? INT64_MAX : wanted.lo;
    }
}
