/* Copies of what a kernel cannot read where it lies. */
#include "plan/passes.h"

enum { MAX_FOLDED_CHANNELS = 32 };

/* A copy whose channels are the operand's lane variable alone. Any other variable in its channel
 * index (a group, a head) gets an axis of its own, so that each row starts aligned. */
static const Access *stage(Plan *plan, const Task *task, const Access *operand, int lane) {
    Context *cx = plan->cx;
    const Shape *source = &operand->tensor->shape;
    int channels = shape_find(source, 'C');
    ENSURE(cx, channels >= 0);
    Shape shape = *source;
    const Index *reading[MAX_AXES] = {0};
    const Index *copying[MAX_AXES] = {0};
    const Index *renamed[MAX_VARS] = {0};
    for (int axis = 0; axis < source->rank; axis++) {
        reading[axis] = operand->index[axis];
        copying[axis] = index_var(cx, axis);
    }
    shape.size[channels] = task->node.vars[lane].size;
    reading[channels] = index_var(cx, lane);
    renamed[lane] = index_var(cx, channels);
    for (int var = 0; var < task->node.var_count; var++) {
        if (var == lane || !index_uses(operand->index[channels], var))
            continue;
        ENSURE(cx, shape.rank < MAX_AXES);
        reading[shape.rank] = index_var(cx, var);
        renamed[var] = index_var(cx, shape.rank);
        shape_append(&shape, task->node.vars[var].letter, task->node.vars[var].size);
    }
    copying[channels] = index_substitute(cx, operand->index[channels], renamed);
    const Expr *value = expr_load(cx, access_at(cx, operand->tensor, copying), 0);

    const int64_t key[] = {'s', (intptr_t)value, shape_elements(&shape), task->node.phase};
    Task **copy = (Task **)plan_memo(plan, key, sizeof key);
    if (!*copy) {
        *copy = task_new_map(plan, &shape, plan->graph.dtype, value, task);
        plan_append(plan, *copy);
    }
    return access_at(cx, task_result(plan, *copy)->tensor, reading);
}

/* The axis along which the last tap moves, if it and its channels would fit a few steps of the
 * tensor cores together while the channels alone would leave most of each step empty; else -1. */
static int narrow_tap_axis(const Task *task) {
    const Node *node = &task->node;
    int k = node->var_count - 1;
    int tap = k - 1;
    if (node->kind != NODE_CONTRACT || tap < node->free_count || task->slides[tap].var < 0 ||
        node->vars[k].size >= LANES ||
        node->vars[k].size * node->vars[tap].size > MAX_FOLDED_CHANNELS)
        return -1;
    const Access *input = node->operands[0];
    if (input->tensor->role != TENSOR_INPUT || input->tensor->sharded)
        return -1; /* the wider copy would have to be exchanged */
    int found = -1;
    for (int axis = 0; axis < input->tensor->shape.rank; axis++) {
        uint32_t vars = input->index[axis]->vars;
        if (vars == (1U << tap | 1U << task->slides[tap].var))
            found = axis;
        else if (index_uses(input->index[axis], k) && vars != 1U << k)
            return -1;
    }
    return found;
}

/* An image's three channels, say, become nine: those of all three taps along its rows. */
static void fold_tap_into_channels(Plan *plan, Task *task, int axis) {
    Context *cx = plan->cx;
    Node *node = &task->node;
    const Access *input = node->operands[0];
    int k = node->var_count - 1;
    int tap = k - 1;
    int var = task->slides[tap].var;
    int channels = shape_find(&input->tensor->shape, 'C');
    int64_t width = node->vars[k].size;
    Shape shape = input->tensor->shape;
    shape.size[axis] = node->vars[var].size;
    shape.size[channels] = node->vars[k].size *= node->vars[tap].size;

    const Index *in_copy[MAX_VARS] = {0};
    in_copy[var] = index_var(cx, axis);
    in_copy[tap] = index_div(cx, index_var(cx, channels), width);
    in_copy[k] = index_mod(cx, index_var(cx, channels), width);
    Access copying = *access_identity(cx, input->tensor);
    copying.index[axis] = index_substitute(cx, input->index[axis], in_copy);
    copying.index[channels] = index_substitute(cx, input->index[channels], in_copy);
    const Expr *value = expr_load(cx, access_at(cx, input->tensor, copying.index), 0);
    Task *copy = task_new_map(plan, &shape, plan->graph.dtype, value, task);
    plan_append(plan, copy);

    const Index *in_task[MAX_VARS] = {0};
    in_task[tap] = index_div(cx, index_var(cx, k), width);
    in_task[k] = index_mod(cx, index_var(cx, k), width);
    Access reading = *input;
    reading.index[axis] = index_var(cx, var);
    reading.index[channels] = index_var(cx, k);
    node->operands[0] = access_at(cx, task_result(plan, copy)->tensor, reading.index);
    node->operands[1] = access_substitute(cx, node->operands[1], in_task);
    node->vars[tap].size = 1;
    task->slides[tap].var = -1;
    task_refresh(plan, task);
}

void stage_operands(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (entry, tasks) {
        Task *task = *entry;
        if (narrow_tap_axis(task) >= 0)
            fold_tap_into_channels(plan, task, narrow_tap_axis(task));
        for (int i = 0; i < task->node.operand_count; i++) {
            const Access *operand = task->node.operands[i];
            int lane = task->operand_lane[i];
            if (lane < 0 || (access_pattern(operand, lane) == LANES_CONTIGUOUS &&
                             operand->tensor->dtype == plan->graph.dtype))
                continue;
            task->node.operands[i] = stage(plan, task, operand, lane);
            task_refresh(plan, task);
        }
        plan_append(plan, task);
    }
}

/* The caller's memory is ours only during the call that passes it. */
static bool outlives_call(const Plan *plan, const Task *task, const Access *read) {
    const Buffer *input = buffer_of(plan, read->tensor);
    if (task->node.phase != read->tensor->phase)
        return true;
    if (!input->clock)
        return false;
    int64_t *first = NEW_ARRAY(plan->cx, int64_t, plan->rows + 1);
    find_first_needed(plan, task, read, first);
    for (int row = 0; row <= plan->rows; row++)
        if (first[row] < input->clock->known[row])
            return true;
    return false;
}

static Task *copy_input(Plan *plan, Tensor *input, const Task *reader) {
    const Buffer *source = buffer_of(plan, input);
    const Expr *value = expr_load(plan->cx, access_identity(plan->cx, input), 0);
    Task *copy = task_new_map(plan, &input->shape, input->dtype, value, reader);
    copy->node.phase = input->phase;
    copy->node.origin = input->origin;
    copy->stream_var = source->stream_axis;
    copy->clock = source->clock;
    task_result(plan, copy)->endless = source->endless;
    inherit_clock(plan, copy);
    plan_append(plan, copy);
    return copy;
}

void copy_fleeting_inputs(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    Task **copies = NEW_ARRAY(plan->cx, Task *, plan->buffers.count);
    FOR_EACH (task, tasks) {
        AccessList reads = (*task)->reads;
        FOR_EACH (read, reads) {
            Tensor *input = (*read)->tensor;
            if (input->role != TENSOR_INPUT || !outlives_call(plan, *task, *read))
                continue;
            if (!copies[input->id])
                copies[input->id] = copy_input(plan, input, *task);
            Tensor *copy = task_result(plan, copies[input->id])->tensor;
            task_redirect(plan, *task, *read, access_retarget(plan->cx, *read, copy));
        }
    }
    FOR_EACH (task, tasks)
        plan_append(plan, *task);
}
