/* Weights are laid out in the order that their kernel reads them. So is the second factor of a
 * product of activations. */
#include "lower/lower.h"

/* What is made of several weights waits for the last of them. */
static Phase earliest_phase(const Plan *plan, const ExprList *exprs, const Task *reader) {
    Phase phase = PHASE_SETUP;
    FOR_EACH (expr, *exprs) {
        if (!(*expr)->access)
            continue;
        const Buffer *source = buffer_of(plan, (*expr)->access->tensor);
        bool prepared = source->producer && source->producer->packing.prepares_weight;
        Phase own =
            prepared ? source->producer->node.phase : preparing_phase(plan, source->tensor, reader);
        phase = own > phase ? own : phase;
    }
    return phase;
}

static Task *pack(Plan *plan, TaskMemo *packers, Task *task) {
    Context *cx = plan->cx;
    const Access *weight = task->node.operands[CONTRACT_WEIGHT];
    Packing packing = task->family->pack(plan, task);
    const Expr *value = expr_substitute(cx, task_weight(cx, task), packing.vars);
    value = task->node.tf32 ? expr_unary(cx, EXPR_ROUND_TF32, value) : value;
    ExprList parts = expr_parts(cx, value);
    Phase phase = earliest_phase(plan, &parts, task);

    const int64_t key[] = {(intptr_t)value, shape_elements(&packing.shape), task->node.dtype,
                           phase};
    Task **packer = RECALL(cx, *packers, key, sizeof key);
    if (!*packer) {
        *packer = task_new_map(plan, &packing.shape, task->node.dtype, value, task);
        (*packer)->node.phase = phase;
        (*packer)->packing.prepares_weight = weight->tensor->role == TENSOR_WEIGHT;
        task_result(plan, *packer)->tensor->noun = "packed";
        task_result(plan, *packer)->packing.whole_rows = packing.whole_rows;
        plan_append(plan, *packer);
    }
    task->packing.done = true;
    task->packing.patch_taps = packing.patch_taps;
    task->node.operands[CONTRACT_WEIGHT] =
        access_at(cx, task_result(plan, *packer)->tensor, packing.reading);
    task_refresh(plan, task);
    return *packer;
}

Task *pack_weight(Plan *plan, Task *task) {
    return pack(plan, &(TaskMemo){0}, task);
}

static bool is_packed(Plan *plan, Task *task) {
    return task->node.kind == NODE_CONTRACT && choose_family(plan, task)->pack;
}

static bool depends_on_input(const bool *known, const Access *read) {
    return read->tensor->role == TENSOR_INPUT || known[read->tensor->id];
}

/* These copies come early, so that they are streamed and fused like any other map. */
void pack_activations(Plan *plan) {
    TaskMemo packers = {0};
    TaskList tasks = plan_take_tasks(plan);
    bool *from_input = NEW_ARRAY(plan->cx, bool, plan->buffers.count);
    FOR_EACH (entry, tasks) {
        Task *task = *entry;
        FOR_EACH (read, task->reads)
            for (int i = 0; i < task->node.store_count; i++)
                from_input[task->node.stores[i].access->tensor->id] |=
                    depends_on_input(from_input, *read);
        if (is_packed(plan, task) &&
            depends_on_input(from_input, task->node.operands[CONTRACT_WEIGHT]))
            pack(plan, &packers, task);
        plan_append(plan, task);
    }
}

/* A weight that is to spare memory is prepared in each call. Its scales take none to speak of, so a
 * stream keeps them from its first. */
static void time_preparation(Plan *plan, Task *task) {
    ExprList exprs = node_exprs(plan->cx, &task->node);
    task->node.phase = earliest_phase(plan, &exprs, task);
    if (plan->calls && task->node.phase != PHASE_SETUP && task->packing.finds_scale) {
        task->stream.clock = clock_of_first_call(plan);
        inherit_clock(plan, task);
    }
}

void pack_weights(Plan *plan) {
    TaskMemo packers = {0};
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        if ((*task)->packing.prepares_weight)
            time_preparation(plan, *task);
        if (is_packed(plan, *task) && !(*task)->packing.done)
            pack(plan, &packers, *task);
        plan_append(plan, *task);
    }
}
