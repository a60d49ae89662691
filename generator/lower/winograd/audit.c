/* Scales keep values from overflowing, but only the data can tell whether they lie so far below
 * their bound that f16 loses their digits. So each scaled layer has an audit: see kernels/audit. */
#include <math.h>

#include "graph/algebra.h"
#include "lower/winograd/winograd.h"
#include "plan/taps.h"

static const double F16_STEP = 0x1p-24, LEAST_NORMAL_F16 = 0x1p-14, LEAST_NORMAL_F32 = 0x1p-126;

/* No value of f16 vanishes in f32 when it is multiplied by this. */
static const double LEAST_STRENGTH = 0x1p-64;

/* The output transform can make each input of a tile from its transformed ones, so one of those is
 * at least a step of f16 if an input is this large. */
static double least_visible(const Method *method) {
    double least = F16_STEP;
    for (int i = 0; i < method->axes.count; i++)
        least *= longest_row(transforms_for(method->axes.along[i].outputs).output, 1);
    return least;
}

/* The size of a sum at which f16's smallest steps add about as much error as rounding does. The
 * powers of two were fitted in the simulator. */
static double least_sound_sum(const Task *task, const Method *method) {
    double least = F16_STEP * (task->node.dtype == DTYPE_BF16 ? 0x1p8 : 0x1p9);
    for (int i = 0; i < method->axes.count; i++) {
        Transforms matrices = transforms_for(method->axes.along[i].outputs);
        least *= longest_row(matrices.input, 2) * longest_row(matrices.output, 2);
    }
    return least;
}

const Expr *bias_of(Context *cx, const Task *task) {
    const Expr *raw = expr_raw(cx, 0);
    const Expr *bias = NULL;
    ExprList exprs = node_exprs(cx, &task->node);
    FOR_EACH (expr, exprs) {
        const Access *added = (*expr)->kind == EXPR_ADD ? (*expr)->args[1]->access : NULL;
        if (added && (*expr)->args[0] == raw && added->tensor->role == TENSOR_WEIGHT &&
            access_vars(added) == var_set(task->channel))
            bias = (*expr)->args[1];
    }
    return bias;
}

const Expr *kept_from_zero(Context *cx, const Expr *value, const Method *method) {
    return expr_binary(cx, EXPR_KEEP_FROM_ZERO, value, expr_const(cx, least_visible(method)));
}

/* A sum of values with random signs is about a root of their number smaller than its bound. */
double least_sound_peak(const Task *task, const Method *method) {
    return least_sound_sum(task, method) *
           sqrt(count_points(&task->node, summed_vars(&task->node)));
}

/* At a border, only those are left to carry a sum. */
const Expr *as_if_all_were_steady(Plan *plan, const Task *task, const Expr *size) {
    Context *cx = plan->cx;
    double factor = 1;
    FOR_EACH_VAR (tap, tap_vars(&task->node)) {
        Span steady = steady_taps(plan, task, tap);
        const Expr *at = expr_index(cx, index_var(cx, tap));
        const Expr *zero = expr_const(cx, 0);
        size = expr_select(cx, expr_binary(cx, EXPR_LESS, at, expr_size(cx, (double)steady.lo)),
                           zero, size);
        size = expr_select(cx, expr_binary(cx, EXPR_LESS, at, expr_size(cx, (double)steady.hi)),
                           size, zero);
        factor *= (double)task->node.vars[tap].size / (double)span_length(steady);
    }
    return times(cx, size, expr_size(cx, factor));
}

/* A channel of the mean share has 1: an output scale is less than twice its filter's shares. */
const Expr *channel_strength(Context *cx, const Task *task, const Expr *shares,
                             const Expr *scales) {
    double channels = (double)task->node.vars[depth_var(&task->node)].size;
    const Expr *part = times(cx, divided(cx, shares, scales), expr_size(cx, 2 * channels));
    const Expr *strength =
        expr_binary(cx, EXPR_MAX, expr_binary(cx, EXPR_MIN, part, expr_const(cx, 1)),
                    expr_const(cx, LEAST_STRENGTH));
    return expr_select(cx, shares, strength, expr_const(cx, 0));
}

/* Nothing is asked where a direct layer would round the sums away too: beside a bias, or at the end
 * of its dtype's range. f32 keeps 13 more bits beside a bias than TF32's products have.
 *
 * A share adds its taps up as if their signs agreed, so that much more is asked of it. */
const Expr *least_sound_result(Context *cx, const Task *task, const Method *method,
                               const Expr *bound) {
    const Node *node = &task->node;
    const Expr *least = scaled(cx, bound, least_sound_sum(task, method));
    const Expr *bias = bias_of(cx, task);
    const Expr *cover =
        expr_const(cx, node->dtype == DTYPE_F16 ? LEAST_NORMAL_F16 : LEAST_NORMAL_F32);
    if (bias)
        cover = expr_binary(cx, EXPR_MAX,
                            scaled(cx, expr_unary(cx, EXPR_ABS, bias), node->tf32 ? 0x1p-13 : 1),
                            cover);
    return expr_select(cx, expr_binary(cx, EXPR_LESS, cover, least),
                       scaled(cx, least, sqrt(count_points(node, tap_vars(node)))),
                       expr_const(cx, 0));
}

static bool precedes_a_norm(const Plan *plan, const Task *task) {
    bool later = false;
    FOR_EACH (node, plan->graph.nodes) {
        later |= (*node)->origin == task->node.origin;
        if (later && (*node)->normalised.value)
            return true;
    }
    return false;
}

/* In tiles of 2, an output has only its own inputs' products. */
bool may_drown(const Plan *plan, const Task *task, const Method *method) {
    bool mixes = false;
    for (int i = 0; i < method->axes.count; i++)
        mixes |= method->axes.along[i].outputs > 2;
    return mixes && method->factors == DTYPE_F16 && precedes_a_norm(plan, task);
}

/* Of the usual sum, the errors are some 2^-9, and a bias must be an eighth. */
const Expr *bias_stays_afloat(Context *cx, const Task *task, Limit limit, const Expr *bound) {
    const Expr *bias = bias_of(cx, task);
    double terms = count_points(&task->node, summed_vars(&task->node));
    const Expr *enough =
        times(cx, bound, expr_size(cx, SCALED_LIMIT / (limit.slack * sqrt(terms)) / 8));
    return bias ? expr_binary(cx, EXPR_LESS, enough, expr_unary(cx, EXPR_ABS, bias))
                : expr_const(cx, 0);
}

static void watch_tiles(Plan *plan, Task *audit, const Task *product, const Access *afloat) {
    TiledAxes *watched = &audit->winograd.watched;
    *watched = product->winograd.axes;
    for (TiledAxis *axis = watched->along; axis < watched->along + watched->count; axis++) {
        if (axis->var == product->stream.var && task_result(plan, product)->stream.endless &&
            plan->graph.stream.endless)
            axis->size = INT32_MAX;
        axis->var = store_axis(product->node.operands[CONTRACT_INPUT], axis->var);
        axis->var = store_var(audit->node.terms[AUDIT_INPUT]->access, axis->var);
    }
    audit->node.terms[audit->node.term_count++] = expr_load(plan->cx, afloat, 0);
}

/* Its free variables are the positions of the product's input. It sums over the rest, so no rank
 * may have only some channels. */
Task *new_audit(Plan *plan, const Task *product, const Scaling *scaling) {
    Context *cx = plan->cx;
    Tensor *input = product->node.operands[CONTRACT_INPUT]->tensor;
    Shape positions = shape_without(&input->shape, "Cg");
    Task *audit = task_new(plan, NODE_WINDOW, &positions, product);
    Node *node = &audit->node;
    int group = shape_find(&input->shape, 'g');
    const Shape *table = &scaling->shares->shape;
    const Index *index[MAX_AXES] = {0};
    for (int var = 0; var < positions.rank; var++)
        index[shape_find(&input->shape, positions.axes[var])] = index_var(cx, var);
    if (group >= 0)
        index[group] = node_add_var(&plan->graph, node, 'g', input->shape.size[group]);
    const Index *filter = node_add_var(&plan->graph, node, 'o', table->size[0]);
    const Index *channel = node_add_var(&plan->graph, node, 'i', table->size[1]);
    index[shape_find(&input->shape, 'C')] = channel;
    const Access *reads[] = {[AUDIT_INPUT] = access_at(cx, input, index),
                             [AUDIT_SHARE] =
                                 access_at(cx, scaling->shares, (const Index *[]){filter, channel}),
                             [AUDIT_LEAST] = access_at(cx, scaling->least, &filter),
                             [AUDIT_STRENGTH] = access_at(cx, scaling->strengths, &channel)};
    for (; node->term_count < COUNT_OF(reads); node->term_count++)
        node->terms[node->term_count] = expr_load(cx, reads[node->term_count], 0);
    if (scaling->afloat)
        watch_tiles(plan, audit, product, access_at(cx, scaling->afloat, &filter));
    buffer_of(plan, input)->packing.whole_rows = true;
    audit->winograd.part = WINOGRAD_AUDIT;
    audit->winograd.least_peak = scaling->least_peak;
    audit->winograd.check = plan->graph.checks.count;
    PUSH(cx, plan->graph.checks, (Check){node->origin, SP_CHECK_DIGITS, 0});
    task_refresh(plan, audit);
    return audit;
}
