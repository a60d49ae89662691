/* Questions about a task. */
#include "base/text.h"
#include "plan/plan.h"

/* As good as endless, yet far from overflow when strides multiply it. */
#define FAR_FUTURE (INT64_C(1) << 36)

const char *origin_label(const Origin *origin) {
    return !origin ? "copy" : origin->path && origin->path[0] ? origin->path : origin->op;
}

const char *task_label(const Task *task) {
    FOR_EACH (layer, task->layers)
        if ((*layer)->path && (*layer)->path[0])
            return (*layer)->path;
    return origin_label(task->node.origin);
}

/* What a task does for the layer that it stands for. */
static const char *own_op(Context *cx, const Task *task) {
    const char *op = task->node.origin->op;
    switch (task->winograd.part) {
    case WINOGRAD_NARROWED: return format(cx, "%s in f16", op);
    case WINOGRAD_PRODUCT:
        return format(cx, "%s by %s", op, scheme_name(cx, task->winograd.scheme));
    case WINOGRAD_OUTPUT: return "output transform";
    case WINOGRAD_BETWEEN: return own_op(cx, task->winograd.halves[0]);
    default: return op;
    }
}

const char *task_ops(Context *cx, const Task *task) {
    Text ops = {.cx = cx};
    FOR_EACH (layer, task->layers)
        text_join(&ops, " + ", *layer == task->node.origin ? own_op(cx, task) : (*layer)->op);
    if (task->winograd.part == WINOGRAD_INPUT || task->winograd.part == WINOGRAD_BETWEEN)
        text_join(&ops, " + ", "input transform");
    if (ops.length)
        return text_string(&ops);
    if (task->packing.prepares_weight || is_audit(task))
        return is_audit(task) ? "audit" : "repack weights";
    return task->node.kind == NODE_MAP ? "copy" : "sum of parts";
}

/* Scores are summed over the depth, and their products with values run along C. Both are
 * in the loop nest, so each product counts for a fraction of a point. */
static double attention_products(const Task *task) {
    const Node *node = &task->node;
    double per_score = 1 / (double)node->vars[task->channel].size;
    double per_result = 1 / (double)node->vars[depth_var(node)].size;
    switch (node->attention.pass) {
    case ATTEND_FORWARD: return per_score + per_result;
    case ATTEND_QUERY_GRADIENT: return per_score + 2 * per_result;
    default: return 2 * per_score + 2 * per_result;
    }
}

double task_flops_per_point(const Task *task) {
    const Node *node = &task->node;
    double parts = task->parts.var < 0 ? 1 : (double)node->vars[task->parts.var].size;
    if (node->kind == NODE_ATTEND)
        return 2 * attention_products(task) / parts;
    if (node->operand_count || node->convolves)
        return 2 * (1 - node->wasted) / parts;
    return 0;
}

bool is_audit(const Task *task) {
    return task->winograd.part == WINOGRAD_AUDIT;
}

Move *move_before(const Plan *plan, const Task *task, const Access *read) {
    return is_audit(task) ? NULL : buffer_of(plan, read->tensor)->held.move;
}

bool task_has_row_sum(Context *cx, const Task *task) {
    return exprs_have(node_exprs(cx, &task->node), expr_folds_row);
}

bool task_is_f64(const Task *task) {
    FOR_EACH (read, task->reads)
        if ((*read)->tensor->dtype == DTYPE_F64)
            return true;
    return task->node.wide || task->node.fold == FOLD_MOMENTS;
}

void task_ranges(const Plan *plan, const Task *task, Span *vars) {
    node_ranges(&task->node, vars);
    if (task->stream.var >= 0 && plan->graph.stream.endless &&
        task_result(plan, task)->stream.endless)
        vars[task->stream.var].hi = FAR_FUTURE;
}

static int64_t reach(const Index *index, const Span *ranges, int var, int var_count) {
    Span vars[MAX_VARS];
    for (int other = 0; other < var_count; other++)
        vars[other] = other == var ? ranges[var] : (Span){0, 1};
    return span_length(index_range(index, vars));
}

int principal_var(const Plan *plan, const Task *task, const Index *index) {
    if (index->kind == INDEX_VAR)
        return (int)index->value;
    Span ranges[MAX_VARS];
    task_ranges(plan, task, ranges);
    int best = -1;
    int64_t furthest = -1;
    for (int var = 0; var < task->node.var_count; var++) {
        if (var == task->node.free_count && best >= 0)
            break;
        int64_t moved =
            index_uses(index, var) ? reach(index, ranges, var, task->node.var_count) : -1;
        if (moved > furthest) {
            best = var;
            furthest = moved;
        }
    }
    return best;
}

/* A result that leaves out an axis of size 1 could not say that only one rank has it. */
bool task_may_cut(const Task *task, int var) {
    if (var < 0 || var == task->stream.var || task->place.work.along[var]->mesh_axis != UNCUT)
        return false;
    for (int i = 0; i < task->node.store_count && var < task->node.free_count; i++)
        if (store_axis(task->node.stores[i].access, var) < 0)
            return false;
    return true;
}

int store_var(const Access *store, int axis) {
    return axis >= 0 && store->index[axis]->kind == INDEX_VAR ? (int)store->index[axis]->value : -1;
}

int store_axis(const Access *store, int var) {
    for (int axis = 0; axis < store->tensor->shape.rank; axis++)
        if (index_uses(store->index[axis], var))
            return axis;
    return -1;
}

const char *move_kind_name(MoveKind kind) {
    static const char *const names[] = {"halo", "gather",       "all-to-all", "partial sums",
                                        "ring", "redistribute", "weight"};
    return names[kind];
}

const Region *move_source(const Move *move) {
    return move->part ? move->part : &move->from->place.owned;
}

bool brings_weights(const Exchange *exchange) {
    return exchange->moves.items[0]->kind == MOVE_WEIGHT;
}

const char *buffer_label(const Buffer *buffer) {
    if (buffer->tensor->name)
        return buffer->tensor->name;
    const Task *producer = buffer->held.move ? buffer->held.move->from->producer : buffer->producer;
    return producer ? task_label(producer) : "copy";
}

int64_t task_extent(const Plan *plan, const Task *task, int var) {
    return var == task->stream.var ? max64(longest_chunk(plan, task->stream.clock), 1)
                                   : max64(cut_longest(task->place.work.along[var]), 1);
}

Extents task_extents(const Plan *plan, const Task *task) {
    Extents extents = {0};
    for (int var = 0; var < task->node.var_count; var++)
        extents.of[var] = task_extent(plan, task, var);
    return extents;
}

double task_points(const Plan *plan, const Task *task, Vars vars) {
    double points = 1;
    FOR_EACH_VAR (var, vars)
        points *= (double)task_extent(plan, task, var);
    return points;
}

double task_launch_flops(const Plan *plan, const Task *task) {
    return task_flops_per_point(task) * task_points(plan, task, all_vars(&task->node));
}

bool task_takes_whole(const Task *task, int var) {
    const Cut *cut = task->place.work.along[var];
    return var != task->stream.var && !has_var(task->groups.vars, var) && cut->mesh_axis == UNCUT &&
           span_length(cut_span(cut, 0)) == task->node.vars[var].size;
}

Vars task_row_vars(const Task *task) {
    return free_vars(&task->node) & ~var_set(task->channel);
}
