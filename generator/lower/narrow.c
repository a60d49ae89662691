/* A 3-D convolution with very few output channels, such as a decoder's last.
 *
 * Its time goes on copying the input once for each frame of its window, while most columns of the
 * tensor cores stay empty. So the taps along that axis become more columns: each input frame is
 * then copied once, and gives its term of every output frame that it reaches. A window adds the
 * terms up, under the layer's own padding. */
#include "lower/lower.h"

enum {
    MAX_COLUMNS = 16, /* of the narrowest tile, which costs no more when it is full */
    MIN_DEPTH = 32    /* with fewer input channels, the terms would be larger than the input */
};

/* The input's axis along which the outermost tap slides, if this pays; else -1. */
static int spread_axis(const Task *task) {
    const Node *node = &task->node;
    if (node->kind != NODE_CONTRACT || __builtin_popcount(tap_vars(node)) < 3 || task->packing.done)
        return -1;
    const Access *input = node->operands[CONTRACT_INPUT];
    const Access *weight = node->operands[CONTRACT_WEIGHT];
    int tap = first_var(tap_vars(node));
    Slide slide = task->slides[tap];
    if (slide.var < 0 || slide.stride != 1 || weight->tensor->role != TENSOR_WEIGHT ||
        (access_vars(weight) & task_row_vars(task)) || node->hint.kind != HINT_NONE ||
        node->wasted != 0 || node->vars[task->channel].size * node->vars[tap].size > MAX_COLUMNS ||
        node->vars[depth_var(node)].size < MIN_DEPTH)
        return -1;
    for (int axis = 0; axis < input->tensor->shape.rank; axis++)
        if (input->index[axis]->vars == (var_set(slide.var) | var_set(tap)) &&
            input->tensor->shape.size[axis] == node->vars[slide.var].size)
            return axis;
    return -1;
}

/* It takes over the task's stores. */
static Task *add_up_terms(Plan *plan, const Task *task, Tensor *terms, int axis) {
    Context *cx = plan->cx;
    const Node *node = &task->node;
    int tap = first_var(tap_vars(node));
    Task *window = task_clone(plan, task, NODE_WINDOW);
    window->layers.count = window->layers.capacity = 0;
    window->node.var_count = tap + 1;
    window->node.fold = FOLD_SUM;
    Access reading = *access_identity(cx, terms);
    reading.index[task->slides[tap].var] = node->operands[CONTRACT_INPUT]->index[axis];
    reading.index[task->channel] = index_combine(
        cx, node->vars[task->channel].size, index_var(cx, tap), 1, index_var(cx, task->channel));
    window->node.terms[window->node.term_count++] =
        expr_load(cx, access_at(cx, terms, reading.index), 0);
    task_refresh(plan, window);
    return window;
}

static void spread(Plan *plan, Task *task, int axis) {
    Context *cx = plan->cx;
    Node *node = &task->node;
    int tap = first_var(tap_vars(node));
    int64_t width = node->vars[task->channel].size;
    Shape shape = node_shape(node);
    shape.size[task->channel] *= node->vars[tap].size;
    Tensor *terms = plan_add_buffer(plan, DTYPE_F32, &shape, node->origin)->tensor;
    terms->noun = "terms";
    Task *window = add_up_terms(plan, task, terms, axis);

    const Index *in_weight[MAX_VARS] = {0};
    in_weight[tap] = index_div(cx, index_var(cx, task->channel), width);
    in_weight[task->channel] = index_mod(cx, index_var(cx, task->channel), width);
    Access input = *node->operands[CONTRACT_INPUT];
    input.index[axis] = index_var(cx, task->slides[tap].var);
    node->operands[CONTRACT_INPUT] = access_at(cx, input.tensor, input.index);
    node->operands[CONTRACT_WEIGHT] =
        access_substitute(cx, node->operands[CONTRACT_WEIGHT], in_weight);
    node->vars[task->channel].size = shape.size[task->channel];
    node->vars[tap].size = 1;
    task->slides[tap].var = -1;
    task->narrow.spread = true;
    node->store_count = 1;
    node->stores[0] = (Store){access_identity(cx, terms), expr_raw(cx, 0)};
    task_refresh(plan, task);
    plan_append(plan, task);
    plan_append(plan, window);
}

void spread_narrow_convolutions(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        int axis = spread_axis(*task);
        if (axis >= 0)
            spread(plan, *task, axis);
        else
            plan_append(plan, *task);
    }
}
