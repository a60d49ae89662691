/* Ring attention: each rank meets the keys one rank's block at a time, and merges the results by
 * their log-sum-exp. Blocks come straight from their owners, while the one before is computed. */
#include <float.h>

#include "place/place.h"

/* Attention over some of the keys. */
typedef struct {
    const Access *result, *log_sum;
} Partial;

static const Access *add_tensor(Plan *plan, const Task *task, bool with_channels) {
    const Node *node = &task->node;
    Shape shape = {0};
    const Index *index[MAX_AXES] = {0};
    for (int var = 0; var < node->free_count; var++) {
        if (var == task->channel && !with_channels)
            continue;
        index[shape.rank] = index_var(plan->cx, var);
        shape_append(&shape, node->vars[var].letter, node->vars[var].size);
    }
    Buffer *buffer = plan_add_buffer(plan, DTYPE_F32, &shape, node->origin);
    buffer->tensor->noun = with_channels ? "attended" : "log_sum";
    buffer->stream.endless = task_result(plan, task)->stream.endless;
    return access_at(plan->cx, buffer->tensor, index);
}

static Partial attend_block(Plan *plan, const Task *whole, int key_var, const Cut *keys) {
    Task *task = task_clone(plan, whole, NODE_ATTEND);
    Partial partial = {add_tensor(plan, whole, true), add_tensor(plan, whole, false)};
    task->place.work.along[key_var] = keys;
    task->node.store_count = 2;
    task->node.stores[0] = (Store){partial.result, expr_raw(plan->cx, 0)};
    task->node.stores[1] = (Store){partial.log_sum, expr_raw(plan->cx, 1)};
    inherit_clock(plan, task);
    append_placed(plan, task);
    return partial;
}

static void append_map(Plan *plan, const Task *whole, const Access *target, const Expr *value) {
    Task *task = task_clone(plan, whole, NODE_MAP);
    Node *node = &task->node;
    node->var_count = node->free_count;
    node->store_count = 1;
    node->stores[0] = (Store){target, value};
    if (store_axis(target, task->channel) < 0) {
        node->vars[task->channel].size = 1;
        task->place.work.along[task->channel] = cut_uniform(plan->cx, (Span){0, 1});
        task->channel = -1;
    }
    inherit_clock(plan, task);
    append_placed(plan, task);
}

/* exp(x - reference), which is 0 where a query has seen no key yet and both are -infinity. */
static const Expr *share(Context *cx, const Expr *x, const Expr *reference) {
    reference = expr_binary(cx, EXPR_MAX, reference, expr_const(cx, -FLT_MAX));
    return expr_unary(cx, EXPR_EXP, expr_binary(cx, EXPR_SUB, x, reference));
}

static void merge(Plan *plan, const Task *whole, Partial a, Partial b, Partial merged) {
    Context *cx = plan->cx;
    const Expr *log_a = expr_load(cx, a.log_sum, 0);
    const Expr *log_b = expr_load(cx, b.log_sum, 0);
    const Expr *top = expr_binary(cx, EXPR_MAX, log_a, log_b);
    const Expr *sum = expr_binary(cx, EXPR_ADD, share(cx, log_a, top), share(cx, log_b, top));
    const Expr *log_sum = expr_binary(cx, EXPR_ADD, top, expr_unary(cx, EXPR_LOG, sum));
    const Expr *from_a =
        expr_binary(cx, EXPR_MUL, expr_load(cx, a.result, 0), share(cx, log_a, log_sum));
    const Expr *from_b =
        expr_binary(cx, EXPR_MUL, expr_load(cx, b.result, 0), share(cx, log_b, log_sum));
    append_map(plan, whole, merged.result, expr_binary(cx, EXPR_ADD, from_a, from_b));
    if (merged.log_sum)
        append_map(plan, whole, merged.log_sum, log_sum);
}

void append_as_ring(Plan *plan, Task *task, int mesh_axis, int key_var) {
    const Node *node = &task->node;
    const Cut *keys = default_cut(plan, mesh_axis, node->vars[key_var].size);
    Partial so_far = attend_block(plan, task, key_var, keys);
    for (int step = 1; step < keys->parts; step++) {
        Partial block = attend_block(plan, task, key_var, cut_rotate(plan->cx, keys, step));
        Partial merged = {node->stores[0].access,
                          node->store_count > 1 ? node->stores[1].access : NULL};
        if (step < keys->parts - 1)
            merged = (Partial){add_tensor(plan, task, true), add_tensor(plan, task, false)};
        merge(plan, task, so_far, block, merged);
        so_far = merged;
    }
    task->node.store_count = task->node.operand_count = 0;
    task_refresh(plan, task);
}
