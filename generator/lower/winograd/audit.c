/* Scales keep values from overflowing, but only the data can tell whether they lie so far below
 * their bound that f16 loses their digits. So each scaled layer has an audit: see kernels/audit. */
#include <math.h>

#include "graph/algebra.h"
#include "lower/winograd/winograd.h"

static const double F16_STEP = 0x1p-24, LEAST_NORMAL_F16 = 0x1p-14, LEAST_NORMAL_F32 = 0x1p-126;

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

/* A spec may write a norm out, as a mean over the channels and a formula. */
static bool may_normalise(const Node *node) {
    bool folds = node->kind == NODE_WINDOW || node->kind == NODE_REDUCE;
    FOR_EACH_VAR (var, summed_vars(node))
        if (folds && node->vars[var].letter == 'C')
            return true;
    return node->normalised.value;
}

static bool precedes_a_norm(const Plan *plan, const Task *task) {
    bool later = false;
    FOR_EACH (node, plan->graph.nodes) {
        later |= (*node)->origin == task->node.origin;
        if (later && may_normalise(*node))
            return true;
    }
    return false;
}

bool may_drown(const Plan *plan, const Task *task, const Method *method) {
    return method->axes.count && method->factors == DTYPE_F16 && precedes_a_norm(plan, task);
}

/* A tile's rounding errors are some 2^-9 of the usual sum, and a bias must be 8 times that. */
const Expr *bias_stays_afloat(Context *cx, const Task *task, Limit limit, const Expr *bound) {
    const Expr *bias = bias_of(cx, task);
    if (!bias)
        return expr_const(cx, 0);
    double terms = count_points(&task->node, summed_vars(&task->node));
    double usual_sum = SCALED_LIMIT / (limit.slack * sqrt(terms));
    const Expr *enough = times(cx, bound, expr_size(cx, 0x1p-6 * usual_sum));
    return expr_select(cx, expr_binary(cx, EXPR_LESS, expr_unary(cx, EXPR_ABS, bias), enough),
                       expr_const(cx, 0), expr_const(cx, 1));
}

static void watch_tiles(Plan *plan, Task *audit, const Task *product) {
    TiledAxes *watched = &audit->winograd.watched;
    *watched = product->winograd.axes;
    for (TiledAxis *axis = watched->along; axis < watched->along + watched->count; axis++) {
        if (axis->var == product->stream.var && task_result(plan, product)->stream.endless &&
            plan->graph.stream.endless)
            axis->size = INT32_MAX;
        axis->var = store_axis(product->node.operands[CONTRACT_INPUT], axis->var);
        axis->var = store_var(audit->node.terms[AUDIT_INPUT]->access, axis->var);
    }
}

static void add_read(Context *cx, Task *audit, Tensor *tensor, const Index *const *index) {
    audit->node.terms[audit->node.term_count++] = expr_load(cx, access_at(cx, tensor, index), 0);
}

/* Its free variables are the positions of the product's input. It sums over the rest, so no rank
 * may have only some channels. */
Task *new_audit(Plan *plan, const Node *layer, const Method *method, const Task *product,
                const Scaling *scaling) {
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
    int64_t taps = scaling->tap_strengths->shape.size[0] / table->size[1];
    const Index *tap = scaling->afloat ? node_add_var(&plan->graph, node, 'k', taps) : NULL;
    if (group >= 0)
        index[group] = node_add_var(&plan->graph, node, 'g', input->shape.size[group]);
    const Index *filter = node_add_var(&plan->graph, node, 'o', table->size[0]);
    const Index *channel = node_add_var(&plan->graph, node, 'i', table->size[1]);
    index[shape_find(&input->shape, 'C')] = channel;
    add_read(cx, audit, input, index);
    add_read(cx, audit, scaling->shares, (const Index *[]){filter, channel});
    add_read(cx, audit, scaling->least, &filter);
    add_read(cx, audit, scaling->strengths, &channel);
    if (scaling->afloat) {
        const Index *entry = tap_entry(cx, layer, method, channel, tap);
        add_read(cx, audit, scaling->afloat, &filter);
        add_read(cx, audit, scaling->tap_strengths, &entry);
        watch_tiles(plan, audit, product);
    }
    buffer_of(plan, input)->packing.whole_rows = true;
    audit->winograd.part = WINOGRAD_AUDIT;
    audit->winograd.least_peak = scaling->least_peak;
    audit->winograd.check = plan->graph.checks.count;
    PUSH(cx, plan->graph.checks, (Check){node->origin, SP_CHECK_DIGITS, 0});
    task_refresh(plan, audit);
    return audit;
}
