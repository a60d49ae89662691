/* The powers of two that keep a convolution's operands and sums within f16.
 *
 * Each input channel is multiplied by what brings its bound to SCALED_LIMIT, and its weights are
 * divided by that. Each output channel's weights are then brought to where their sizes add up to
 * SCALED_LIMIT. No factor changes a digit, and none depends on the data or on the ranks. */
#include <math.h>

#include "graph/algebra.h"
#include "lower/winograd/winograd.h"

/* Of a power of two, this is the inverse. */
static const Expr *fitting_power(Context *cx, const Expr *x) {
    return expr_unary(cx, EXPR_FITTING_POWER, x);
}

static const Expr *at_var(Context *cx, const Expr *of_channel, int var) {
    const Index *channel[MAX_VARS] = {index_var(cx, var)};
    return expr_substitute(cx, of_channel, channel);
}

/* A group norm's bound follows the size of the job. */
static const Expr *large_numbers_as_sizes(Context *cx, const Expr *leaf, const void *data) {
    (void)data;
    return leaf->kind == EXPR_CONST && fabs(leaf->value) > 2 ? expr_size(cx, leaf->value) : leaf;
}

const Expr *append_scale(Plan *plan, Task *task, const char *noun) {
    Tensor *scale = task_result(plan, task)->tensor;
    scale->noun = noun;
    task->packing.prepares_weight = task->packing.finds_scale = true;
    plan_append(plan, task);
    return expr_load(plan->cx, access_identity(plan->cx, scale), 0);
}

static Shape channels_of(const Task *task, int var, char letter) {
    Shape shape = {0};
    shape_append(&shape, letter, task->node.vars[var].size);
    return shape;
}

const Expr *add_input_scale(Plan *plan, Scalings *known, const Task *task, Limit limit) {
    Context *cx = plan->cx;
    const Expr *share = times(cx, expr_rewrite(cx, limit.size, large_numbers_as_sizes, NULL),
                              expr_const(cx, 1 / SCALED_LIMIT));
    if (limit.size->kind == EXPR_CONST)
        return fitting_power(cx, share);
    Shape shape = channels_of(task, depth_var(&task->node), 'C');
    const int64_t key[] = {(intptr_t)share, shape.size[0]};
    Task **scale = RECALL(cx, known->scales, key, sizeof key);
    if (*scale)
        return expr_load(cx, (*scale)->node.stores[0].access, 0);
    *scale = task_new_map(plan, &shape, DTYPE_F32, fitting_power(cx, share), task);
    return append_scale(plan, *scale, "input_scale");
}

static Tensor *scaled_copy(Plan *plan, Scalings *known, const Task *task, const Expr *scale,
                           const Method *method) {
    Context *cx = plan->cx;
    Tensor *input = task->node.operands[CONTRACT_INPUT]->tensor;
    const Buffer *source = buffer_of(plan, input);
    const Expr *value = times(cx, expr_load(cx, access_identity(cx, input), 0),
                              at_var(cx, scale, shape_find(&input->shape, 'C')));
    if (method->factors == DTYPE_F16)
        value = kept_from_zero(cx, value, method);
    const int64_t key[] = {(intptr_t)value, method->input};
    Task **copy = RECALL(cx, known->copies, key, sizeof key);
    if (!*copy) {
        *copy = task_new_map(plan, &input->shape, method->input, value, task);
        (*copy)->stream.pace = source->producer->stream.pace;
        keep_time_with(plan, *copy, source);
        task_result(plan, *copy)->tensor->noun = "scaled";
        plan_append(plan, *copy);
    }
    return task_result(plan, *copy)->tensor;
}

Tensor *add_table(Plan *plan, Task *task, const char *noun, const Expr *value) {
    Shape shape = node_shape(&task->node);
    Tensor *tensor = plan_add_buffer(plan, DTYPE_F32, &shape, task->node.origin)->tensor;
    tensor->noun = noun;
    task->node.stores[task->node.store_count++] = (Store){access_identity(plan->cx, tensor), value};
    return tensor;
}

static Tensor *add_shares(Plan *plan, const Task *task, const Expr *size) {
    Context *cx = plan->cx;
    const Node *node = &task->node;
    Shape shape = channels_of(task, task->channel, 'o');
    shape_append(&shape, 'C', node->vars[depth_var(node)].size);
    Task *sum = task_new_map(plan, &shape, DTYPE_BF16, expr_raw(cx, 0), task);
    sum->node.kind = NODE_WINDOW;
    const Index *vars[MAX_VARS] = {0};
    vars[task->channel] = index_var(cx, 0);
    vars[depth_var(node)] = index_var(cx, 1);
    FOR_EACH_VAR (tap, tap_vars(node))
        vars[tap] =
            node_add_var(&plan->graph, &sum->node, node->vars[tap].letter, node->vars[tap].size);
    sum->node.terms[sum->node.term_count++] = expr_substitute(cx, size, vars);
    task_refresh(plan, sum);
    return append_scale(plan, sum, "shares")->access->tensor;
}

/* For each output channel, a power of two that its shares add up to at most. */
static const Expr *add_output_scale(Plan *plan, const Task *task, const Method *method, Limit limit,
                                    Scaling *scaling) {
    Context *cx = plan->cx;
    Shape filters = channels_of(task, task->channel, 'o');
    Task *sum = task_new(plan, NODE_REDUCE, &filters, task);
    const Expr *bound = expr_raw(cx, 0);
    node_add_var(&plan->graph, &sum->node, 'i', scaling->shares->shape.size[1]);
    sum->node.terms[sum->node.term_count++] =
        expr_load(cx, access_identity(cx, scaling->shares), 0);
    add_table(plan, sum, NULL, fitting_power(cx, fitting_power(cx, bound)));
    const Index *vars[MAX_VARS] = {0};
    vars[task->channel] = index_var(cx, 0);
    if (method->factors == DTYPE_F16)
        scaling->least =
            add_table(plan, sum, "least",
                      expr_substitute(cx, least_sound_result(cx, task, method, bound), vars));
    if (may_drown(plan, task, method))
        scaling->afloat =
            add_table(plan, sum, "afloat",
                      expr_substitute(cx, bias_stays_afloat(cx, task, limit, bound), vars));
    task_refresh(plan, sum);
    return at_var(cx, append_scale(plan, sum, "output_scale"), task->channel);
}

static const Expr *in_place_of_raw(Context *cx, const Expr *leaf, const void *value) {
    (void)cx;
    return leaf->kind == EXPR_RAW ? value : leaf;
}

const Expr *with_raw(Context *cx, const Expr *expr, const Expr *value) {
    return expr_rewrite(cx, expr, in_place_of_raw, value);
}

void replace_raw(Plan *plan, Task *task, const Expr *value) {
    task_rewrite(plan, task, in_place_of_raw, value);
}

Scaling scale_operands(Plan *plan, Scalings *known, Task *task, const Expr *input_scale,
                       const Method *method, Limit limit) {
    Context *cx = plan->cx;
    Node *node = &task->node;
    Tensor *scaled = scaled_copy(plan, known, task, input_scale, method);
    const Expr *undone = fitting_power(cx, at_var(cx, input_scale, depth_var(node)));
    const Expr *size = times(cx, expr_unary(cx, EXPR_ABS, task_weight(cx, task)), undone);
    Scaling scaling = {.shares = add_shares(plan, task, size),
                       .least_peak = least_sound_peak(task, method)};
    const Expr *output_scale = add_output_scale(plan, task, method, limit, &scaling);
    if (scaling.least) {
        scaling.tap_strengths = add_tap_strengths(plan, task, size, output_scale);
        scaling.strengths = add_channel_strengths(plan, task, scaling.tap_strengths);
    }
    node->operands[CONTRACT_INPUT] = access_retarget(cx, node->operands[CONTRACT_INPUT], scaled);
    replace_raw(plan, task, times(cx, expr_raw(cx, 0), output_scale));
    /* One after the other, since for weights of 0 the factors together may overflow. */
    const Expr *share =
        times(cx, times(cx, expr_raw(cx, 0), undone), fitting_power(cx, output_scale));
    scaling.weight = times(cx, share, expr_const(cx, SCALED_LIMIT));
    return scaling;
}
