/* A 3-D convolution with very few output channels, such as a decoder's last.
 *
 * Its time goes on copying the input once for each frame of its window, while most columns of the
 * tensor cores stay empty. So the taps along that axis become more columns: each input frame is
 * then copied once, and gives its term of every output frame that it reaches. A window adds the
 * terms up, under the layer's own padding. */
#include "lower/lower.h"
#include "plan/taps.h"

enum {
    NARROWEST_TILE = 16, /* it costs no more when it is full */
    MAX_COLUMNS = 64,    /* up to which a product's time goes mostly on reading its input */
    MIN_DEPTH = 32,
    DEPTH_FOR_A_COLUMN = 4 /* with fewer input channels, moving the terms would eat the gain */
};

/* The columns from one tap's terms to the next's: whole vectors, if they need a wider tile anyway.
 */
static int64_t term_pitch(const Task *task) {
    const Node *node = &task->node;
    int64_t width = node->vars[task->channel].size;
    int64_t taps = node->vars[first_var(tap_vars(node))].size;
    return width * taps <= NARROWEST_TILE ? width : round_up(width, VECTOR_WIDTH);
}

/* With one live tap, as over a single picture, trim_taps() does better. */
static bool pays(const Plan *plan, const Task *task, int tap) {
    const Node *node = &task->node;
    int64_t columns = term_pitch(task) * node->vars[tap].size;
    int64_t least_depth = columns <= NARROWEST_TILE ? MIN_DEPTH : DEPTH_FOR_A_COLUMN * columns;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    return columns <= MAX_COLUMNS && node->vars[depth_var(node)].size >= least_depth &&
           (plan->graph.stream.endless || span_length(live_taps(task, tap, vars)) > 1);
}

/* The input's axis along which the outermost tap slides, if this pays; else -1. */
static int spread_axis(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    if (!has_plain_taps(task) || __builtin_popcount(tap_vars(node)) < 3 || task->packing.done)
        return -1;
    const Access *input = node->operands[CONTRACT_INPUT];
    const Access *weight = node->operands[CONTRACT_WEIGHT];
    int tap = first_var(tap_vars(node));
    Slide slide = task->slides[tap];
    if (slide.var < 0 || slide.stride != 1 || weight->tensor->role != TENSOR_WEIGHT ||
        (access_vars(weight) & task_row_vars(task)) || node->hint.kind != HINT_NONE ||
        !pays(plan, task, tap))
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
    reading.index[task->channel] =
        index_combine(cx, term_pitch(task), index_var(cx, tap), 1, index_var(cx, task->channel));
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
    int64_t pitch = term_pitch(task);
    Shape shape = node_shape(node);
    shape.size[task->channel] = pitch * node->vars[tap].size;
    Tensor *terms = plan_add_buffer(plan, DTYPE_F32, &shape, node->origin)->tensor;
    terms->noun = "terms";
    Task *window = add_up_terms(plan, task, terms, axis);

    const Index *in_weight[MAX_VARS] = {0};
    in_weight[tap] = index_div(cx, index_var(cx, task->channel), pitch);
    in_weight[task->channel] = index_within(cx, index_mod(cx, index_var(cx, task->channel), pitch),
                                            -UNBOUNDED, width < pitch ? width : UNBOUNDED);
    Access input = *node->operands[CONTRACT_INPUT];
    input.index[axis] = index_var(cx, task->slides[tap].var);
    node->operands[CONTRACT_INPUT] = access_at(cx, input.tensor, input.index);
    node->operands[CONTRACT_WEIGHT] =
        access_substitute(cx, node->operands[CONTRACT_WEIGHT], in_weight);
    node->vars[task->channel].size = shape.size[task->channel];
    node->vars[tap].size = 1;
    task->slides[tap].var = -1;
    task->narrow.spread = true;
    node->wasted = 1 - (double)width / (double)pitch;
    node->store_count = 1;
    node->stores[0] = (Store){access_identity(cx, terms), expr_raw(cx, 0)};
    task_refresh(plan, task);
    reconsider_family(plan, task);
    plan_append(plan, task);
    plan_append(plan, window);
}

void spread_narrow_convolutions(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        int axis = spread_axis(plan, *task);
        if (axis >= 0)
            spread(plan, *task, axis);
        else
            plan_append(plan, *task);
    }
}
