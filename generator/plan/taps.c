#include "plan/taps.h"

bool has_plain_taps(const Task *task) {
    return task->node.kind == NODE_CONTRACT && (task->node.wasted == 0 || task->narrow.spread);
}

bool is_padded_time(const Task *task, int tap) {
    const Access *input = task->node.operands[CONTRACT_INPUT];
    int axis = shape_find(&input->tensor->shape, 'T');
    return tap >= 0 && axis >= 0 && index_uses(input->index[axis], tap) &&
           input->index[axis]->guarded;
}

static bool meets_data(const Index *const *indexes, int count, Span *vars, int tap, int64_t value) {
    vars[tap] = (Span){value, value + 1};
    for (int i = 0; i < count; i++)
        if (indexes[i]->guarded && span_is_empty(index_range(indexes[i], vars)))
            return false;
    return true;
}

static Span peel_taps(const Index *const *indexes, int count, Span *vars, int tap) {
    Span taps = vars[tap];
    while (span_length(taps) > 1 && !meets_data(indexes, count, vars, tap, taps.lo))
        taps.lo++;
    while (span_length(taps) > 1 && !meets_data(indexes, count, vars, tap, taps.hi - 1))
        taps.hi--;
    return taps;
}

Span live_taps(const Task *task, int tap, const Span *vars) {
    const Access *input = task->node.operands[CONTRACT_INPUT];
    Span own[MAX_VARS];
    memcpy(own, vars, (size_t)task->node.var_count * sizeof *own);
    return peel_taps(input->index, input->tensor->shape.rank, own, tap);
}

Span taps_at(const Task *task, Span positions) {
    int tap = task->skipping.tap;
    Span vars[MAX_VARS];
    vars[tap] = (Span){0, task->node.vars[tap].size};
    vars[task->slides[tap].var] = positions;
    return peel_taps(&task->skipping.guard, 1, vars, tap);
}

Span first_launch(const Task *task, Span positions) {
    if (!task->skipping.apart)
        return positions;
    Span launch = {positions.lo, positions.lo + 1};
    Span taps = taps_at(task, launch);
    for (; launch.hi < positions.hi; launch.hi++) {
        Span next = taps_at(task, (Span){launch.hi, launch.hi + 1});
        if (next.lo != taps.lo || next.hi != taps.hi)
            break;
    }
    return launch;
}
