/* Making and rewriting tasks. */
#include "plan/plan.h"

Task *task_from_node(Plan *plan, const Node *node) {
    Task *task = NEW(plan->cx, Task);
    *task = (Task){
        .node = *node, .channel = node_find_var(node, 'C'), .stream.var = -1, .parts.var = -1};
    for (int m = 0; m < MAX_MESH_AXES; m++)
        task->place.home[m] = -1;
    return task;
}

Task *task_new(Plan *plan, NodeKind kind, const Shape *shape, const Task *like) {
    Node node = {.kind = kind,
                 .phase = like->node.phase,
                 .dtype = like->node.dtype,
                 .origin = like->node.origin};
    for (int axis = 0; axis < shape->rank; axis++)
        node_add_var(&plan->graph, &node, shape->axes[axis], shape->size[axis]);
    node.free_count = shape->rank;
    return task_from_node(plan, &node);
}

Task *task_clone(Plan *plan, const Task *task, NodeKind kind) {
    Task *copy = NEW(plan->cx, Task);
    *copy = *task;
    copy->reads = (AccessList){0};
    copy->node.kind = kind;
    if (kind != task->node.kind) {
        copy->family = NULL;
        copy->packing.patch_taps = 0;
        copy->node.attention = (Attention){0};
        copy->node.operand_count = 0;
        copy->node.tf32 = false;
    }
    return copy;
}

const Access *access_identity(Context *cx, Tensor *tensor) {
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        index[axis] = index_var(cx, axis);
    return access_at(cx, tensor, index);
}

const Access *access_retarget(Context *cx, const Access *access, Tensor *tensor) {
    return access_at(cx, tensor, access->index);
}

Task *task_new_map(Plan *plan, const Shape *shape, DType dtype, const Expr *value,
                   const Task *like) {
    Task *task = task_new(plan, NODE_MAP, shape, like);
    Buffer *result = plan_add_buffer(plan, dtype, shape, like->node.origin);
    task->node.stores[task->node.store_count++] =
        (Store){access_identity(plan->cx, result->tensor), value};
    task_refresh(plan, task);
    return task;
}

const Access *task_add_tensor(Plan *plan, const Task *task, Vars vars, int outermost, DType dtype,
                              const char *noun) {
    const Node *node = &task->node;
    Shape shape = {0};
    const Index *index[MAX_AXES] = {0};
    ENSURE(plan->cx, __builtin_popcount(vars) <= MAX_AXES);
    for (int i = 0; i < node->free_count; i++) {
        int var = (outermost + i) % node->free_count;
        if (!has_var(vars, var))
            continue;
        index[shape.rank] = index_var(plan->cx, var);
        shape_append(&shape, node->vars[var].letter, node->vars[var].size);
    }
    Buffer *buffer = plan_add_buffer(plan, dtype, &shape, node->origin);
    buffer->tensor->noun = noun;
    buffer->stream.endless = task_result(plan, task)->stream.endless;
    return access_at(plan->cx, buffer->tensor, index);
}

Buffer *task_result(const Plan *plan, const Task *task) {
    const Access *access =
        is_audit(task) ? task->reads.items[AUDIT_INPUT] : task->node.stores[0].access;
    return buffer_of(plan, access->tensor);
}

const Expr *task_weight(Context *cx, const Task *task) {
    return task->packing.weight ? task->packing.weight
                                : expr_load(cx, task->node.operands[CONTRACT_WEIGHT], 0);
}

void plan_append(Plan *plan, Task *task) {
    task->position = plan->tasks.count;
    PUSH(plan->cx, plan->tasks, task);
}

TaskList plan_take_tasks(Plan *plan) {
    TaskList tasks = plan->tasks;
    plan->tasks = (TaskList){0};
    return tasks;
}

static void add_read(Plan *plan, Task *task, const Access *access) {
    if (CONTAINS(task->reads, access))
        return;
    PUSH(plan->cx, task->reads, access);
    buffer_of(plan, access->tensor)->readers++;
}

void task_refresh(Plan *plan, Task *task) {
    FOR_EACH (read, task->reads)
        buffer_of(plan, (*read)->tensor)->readers--;
    task->reads = (AccessList){0};
    for (int i = 0; i < task->node.operand_count; i++)
        add_read(plan, task, task->node.operands[i]);
    ExprList exprs = node_exprs(plan->cx, &task->node);
    FOR_EACH (expr, exprs)
        if ((*expr)->kind == EXPR_LOAD)
            add_read(plan, task, (*expr)->access);
    for (int i = 0; i < task->node.store_count; i++)
        buffer_of(plan, task->node.stores[i].access->tensor)->producer = task;
}

/* Attention's kernel always stores its first result. */
static bool drop_dead_stores(const Plan *plan, Node *node) {
    int kept = 0;
    bool alive = false;
    for (int i = 0; i < node->store_count; i++) {
        const Tensor *tensor = node->stores[i].access->tensor;
        bool wanted = tensor->role == TENSOR_OUTPUT || buffer_of(plan, tensor)->readers;
        alive |= wanted;
        if (wanted || (node->kind == NODE_ATTEND && i == 0))
            node->stores[kept++] = node->stores[i];
    }
    bool changed = kept < node->store_count || !alive;
    node->store_count = kept;
    if (!alive)
        node->store_count = node->operand_count = node->term_count = 0;
    return changed;
}

void drop_dead_tasks(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    for (int i = tasks.count - 1; i >= 0; i--)
        if (drop_dead_stores(plan, &tasks.items[i]->node))
            task_refresh(plan, tasks.items[i]);
    FOR_EACH (task, tasks)
        if ((*task)->node.store_count)
            plan_append(plan, *task);
}

void task_rewrite(Plan *plan, Task *task, LeafRewriter *replace, const void *data) {
    node_rewrite(plan->cx, &task->node, replace, data);
    task_refresh(plan, task);
}

void task_retire(Plan *plan, Task *task) {
    task->node.store_count = task->node.operand_count = 0;
    task_refresh(plan, task);
}

static const Expr *redirect_leaf(Context *cx, const Expr *leaf, const void *data) {
    const Access *const *pair = data;
    return leaf->access == pair[0] ? expr_load(cx, pair[1], leaf->value) : leaf;
}

void task_redirect(Plan *plan, Task *task, const Access *from, const Access *to) {
    for (int i = 0; i < task->node.operand_count; i++)
        if (task->node.operands[i] == from)
            task->node.operands[i] = to;
    task_rewrite(plan, task, redirect_leaf, (const Access *[]){from, to});
}

int task_add_free_var(Plan *plan, Task *task, char letter, int64_t size) {
    Context *cx = plan->cx;
    Node *node = &task->node;
    int added = node->free_count++;
    ENSURE(cx, node->var_count < MAX_VARS);
    const Index *values[MAX_VARS] = {0};
    for (int var = node->var_count++; var > added; var--) {
        node->vars[var] = node->vars[var - 1];
        task->slides[var] = task->slides[var - 1];
        task->place.work.along[var] = task->place.work.along[var - 1];
        values[var - 1] = index_var(cx, var);
    }
    task->packing.patch_taps <<= 1;
    node->vars[added] = (Var){letter, size};
    task->place.work.along[added] = cut_whole(cx, size);
    for (int i = 0; i < node->operand_count; i++) {
        node->operands[i] = access_substitute(cx, node->operands[i], values);
        task->operand_channel[i] += task->operand_channel[i] >= added;
    }
    for (int i = 0; i < node->term_count; i++)
        node->terms[i] = expr_substitute(cx, node->terms[i], values);
    if (task->packing.weight)
        task->packing.weight = expr_substitute(cx, task->packing.weight, values);
    task_refresh(plan, task);
    return added;
}
