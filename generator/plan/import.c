/* From the graph's nodes to tasks, noting what fusion would make hard to see. */
#include "plan/passes.h"
#include "plan/sweep.h"

static int64_t scale_of(const Index *linear, int var) {
    for (int i = 0; i < linear->term_count; i++)
        if (linear->terms[i].index->kind == INDEX_VAR && linear->terms[i].index->value == var)
            return linear->terms[i].scale;
    return 0;
}

/* Looks under the padding for stride * var + dilation * tap. */
static Slide find_slide(const Node *node, const Index *index, int tap) {
    if (index->x)
        return find_slide(node, index->x, tap);
    for (int var = 0; var < node->free_count && scale_of(index, tap); var++)
        if (scale_of(index, var) > 0)
            return (Slide){var, scale_of(index, var), scale_of(index, tap), false};
    for (int i = 0; i < index->term_count; i++)
        if (index_uses(index->terms[i].index, tap))
            return find_slide(node, index->terms[i].index, tap);
    return (Slide){.var = -1};
}

static void find_slides(Task *task) {
    const Node *node = &task->node;
    const Access *input = node->operands[0];
    for (int tap = node->free_count; tap < node->var_count - 1; tap++) {
        task->slides[tap].var = -1;
        for (int axis = 0; axis < input->tensor->shape.rank; axis++)
            if (index_uses(input->index[axis], tap))
                task->slides[tap] = find_slide(node, input->index[axis], tap);
    }
}

static int find_operand_lane(const Task *task, int operand) {
    const Node *node = &task->node;
    int last = node->var_count - 1;
    if (node->kind == NODE_CONTRACT)
        return operand == 0 ? last : -1;
    if (node->kind == NODE_CORRELATE)
        return operand == 0 ? node_find_var(node, 'o') : task->lane;
    if (operand >= 4) /* attention's log-sum-exp and delta */
        return -1;
    return (operand < 2) == (node->attention.pass == ATTEND_FORWARD) ? last : task->lane;
}

/* Kernels number a block's rows by their variables, in order, and a mask needs those numbers to
 * grow along the sequence. So its variables trade places until they ascend. */
static void order_sequence(Context *cx, Node *node) {
    Attention *attention = &node->attention;
    const Node given = *node;
    const Index *renamed[MAX_VARS] = {0};
    uint32_t places = sweep_row_vars(node);
    for (int i = 0; i < attention->sequence_count; i++, places &= places - 1) {
        int var = given.attention.sequence[i];
        attention->sequence[i] = __builtin_ctz(places);
        node->vars[attention->sequence[i]] = given.vars[var];
        renamed[var] = index_var(cx, attention->sequence[i]);
    }
    for (int i = 0; i < node->operand_count; i++)
        node->operands[i] = access_substitute(cx, node->operands[i], renamed);
    for (int i = 0; i < node->store_count; i++)
        node->stores[i].access = access_substitute(cx, node->stores[i].access, renamed);
}

void import_nodes(Plan *plan) {
    FOR_EACH (node, plan->graph.nodes) {
        Task *task = NEW(plan->cx, Task);
        *task = (Task){.node = **node,
                       .lane = node_find_var(*node, 'C'),
                       .stream_var = -1,
                       .part_var = -1,
                       .home = {-1, -1}};
        if (task->node.attention.causal_run)
            order_sequence(plan->cx, &task->node);
        if (task->node.origin)
            PUSH(plan->cx, task->layers, task->node.origin);
        for (int i = 0; i < task->node.operand_count; i++)
            task->operand_lane[i] = find_operand_lane(task, i);
        if (task->node.kind == NODE_CONTRACT)
            find_slides(task);
        task_refresh(plan, task);
        plan_append(plan, task);
    }
    drop_dead_tasks(plan);
}
