/* Weights are laid out at load in the order that their kernel reads them. */
#include "lower/lower.h"

static void pack(Plan *plan, Task *task) {
    Context *cx = plan->cx;
    const Access *weight = task->node.operands[CONTRACT_WEIGHT];
    Packing packing = task->family->pack(plan, task);
    const Expr *value = expr_load(cx, access_substitute(cx, weight, packing.vars), 0);
    bool stored = weight->tensor->role == TENSOR_WEIGHT;

    const int64_t key[] = {'w', (intptr_t)value, shape_elements(&packing.shape), task->node.dtype,
                           stored ? PHASE_SETUP : task->node.phase};
    Task **packer = (Task **)plan_memo(plan, key, sizeof key);
    if (!*packer) {
        *packer = task_new_map(plan, &packing.shape, task->node.dtype, value, task);
        (*packer)->node.phase = stored ? PHASE_SETUP : task->node.phase;
        task_result(plan, *packer)->tensor->noun = "packed";
        task_result(plan, *packer)->packing.whole_rows = packing.whole_rows;
        plan_append(plan, *packer);
    }
    task->packing.patch_taps = packing.patch_taps;
    task->node.operands[CONTRACT_WEIGHT] =
        access_at(cx, task_result(plan, *packer)->tensor, packing.reading);
    task_refresh(plan, task);
}

void pack_weights(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        if (task_family(plan, *task)->pack)
            pack(plan, *task);
        plan_append(plan, *task);
    }
}
