/* What an audit knows of the weights: how much of f16's range is left to each input channel.
 *
 * A filter's scale follows its largest weights. Wherever those meet zeros or padding, smaller ones
 * carry the sum, and it lies that much further below its bound. */
#include "graph/algebra.h"
#include "lower/winograd/winograd.h"

/* No value of f16 vanishes in f32 when it is multiplied by this. */
static const double LEAST_STRENGTH = 0x1p-64;

/* Weights differ by this much in any layer, so the audit's limits allow for it already. */
static const double USUAL_SPREAD = 4;

/* Takes the fastest digit of a number off it. Unlike those of index_digit(), such digits rejoin in
 * a sum, which is how flattens_weight() sees that they run over a weight in order. */
static const Index *take_digit(Context *cx, const Index **number, int64_t base) {
    const Index *digit = index_mod(cx, *number, base);
    *number = index_div(cx, *number, base);
    return digit;
}

/* Sets the channel and the taps that an entry of the table stands for, in a checkpoint's order. */
static void split_entry(Context *cx, const Node *node, const Index *entry, const Index **vars) {
    for (int tap = node->var_count - 1; tap >= 0; tap--)
        if (has_var(tap_vars(node), tap))
            vars[tap] = take_digit(cx, &entry, node->vars[tap].size);
    vars[depth_var(node)] = entry;
}

const Index *tap_entry(Context *cx, const Node *node, const Method *method, const Index *channel,
                       const Index *tap) {
    const Index *vars[MAX_VARS] = {0};
    for (int i = method->axes.count - 1; i >= 0; i--)
        vars[method->taps[i]] = take_digit(cx, &tap, FILTER_TAPS);
    const Index *entry = channel;
    FOR_EACH_VAR (var, tap_vars(node)) {
        int64_t size = node->vars[var].size;
        entry =
            index_combine(cx, size, entry, 1, vars[var] ? vars[var] : take_digit(cx, &tap, size));
    }
    return entry;
}

/* An output scale is less than twice its filter's sizes, so the mean entry is between 1 and 2. */
Tensor *add_tap_strengths(Plan *plan, const Task *task, const Expr *size,
                          const Expr *output_scale) {
    Context *cx = plan->cx;
    double entries = count_points(&task->node, summed_vars(&task->node));
    Shape shape = {0};
    shape_append(&shape, 'C', (int64_t)entries);
    Task *sum = task_new(plan, NODE_REDUCE, &shape, task);
    Node *node = &sum->node;
    const Index *vars[MAX_VARS] = {0};
    split_entry(cx, &task->node, index_var(cx, 0), vars);
    vars[task->channel] =
        node_add_var(&plan->graph, node, 'o', task->node.vars[task->channel].size);
    node->terms[node->term_count++] = expr_substitute(cx, size, vars);
    node->terms[node->term_count++] = expr_substitute(cx, output_scale, vars);
    const Expr *sizes = expr_raw(cx, 0);
    const Expr *strength =
        times(cx, divided(cx, sizes, expr_raw(cx, 1)), expr_size(cx, 2 * entries));
    strength = expr_binary(cx, EXPR_MAX, strength, expr_const(cx, LEAST_STRENGTH));
    add_table(plan, sum, NULL, expr_select(cx, sizes, strength, expr_const(cx, 0)));
    task_refresh(plan, sum);
    return append_scale(plan, sum, "tap_strengths")->access->tensor;
}

Tensor *add_channel_strengths(Plan *plan, const Task *task, Tensor *tap_strengths) {
    Context *cx = plan->cx;
    int64_t channels = task->node.vars[depth_var(&task->node)].size;
    int64_t taps = tap_strengths->shape.size[0] / channels;
    const Expr *zero = expr_const(cx, 0);
    const Expr *one = expr_const(cx, 1);
    const Expr *weakness = expr_raw(cx, 0);
    const Expr *strength = divided(cx, expr_const(cx, USUAL_SPREAD), weakness);
    Shape shape = {0};
    shape_append(&shape, 'C', channels);
    Task *fold = task_new_map(
        plan, &shape, DTYPE_F32,
        expr_select(cx, weakness, expr_binary(cx, EXPR_MIN, strength, one), zero), task);
    Node *node = &fold->node;
    node->kind = NODE_WINDOW;
    node->fold = FOLD_MAX;
    const Index *entry =
        index_combine(cx, taps, index_var(cx, 0), 1, node_add_var(&plan->graph, node, 'k', taps));
    const Expr *own = expr_load(cx, access_at(cx, tap_strengths, &entry), 0);
    node->terms[node->term_count++] = expr_select(cx, own, divided(cx, one, own), zero);
    task_refresh(plan, fold);
    return append_scale(plan, fold, "strengths")->access->tensor;
}
