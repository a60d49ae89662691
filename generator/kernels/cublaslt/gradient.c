/* A linear layer's weight gradient as one matrix product, over all of a rank's positions. */
#include "kernels/cublaslt/cublaslt.h"

/* The positions must step evenly through both operands. */
static bool find_run(const Plan *plan, const Task *task, const Matrix *matrices, sp_gemm *gemm) {
    const Matrix *gradient = &matrices[SP_GEMM_INPUT];
    const Matrix *input = &matrices[SP_GEMM_WEIGHT];
    Vars left = 0;
    FOR_EACH_VAR (var, summed_vars(&task->node))
        left |= task_extent(plan, task, var) > 1 ? var_set(var) : 0;
    gemm->summed_vars = summed_vars(&task->node);
    gemm->summed_var = SP_NONE;
    for (int depth = input->buffer->tensor->shape.rank - 1, inner = -1; depth >= 0; depth--) {
        int var = input->var[input->buffer->layout.order[depth]];
        if (!has_var(left, var))
            continue;
        if (depth_of(gradient, var) < 0 ||
            (inner >= 0 && !(continues(plan, task, input, var, inner) &&
                             continues(plan, task, gradient, var, inner))))
            return false;
        gemm->summed_var = inner < 0 ? var : gemm->summed_var;
        left &= ~var_set(inner = var);
    }
    return !left;
}

bool find_gradient(const Plan *plan, const Task *task, Matrix *matrices, sp_gemm *gemm) {
    const Node *node = &task->node;
    const Store *store = &node->stores[0];
    int filter = task->operand_channel[CORRELATE_GRADIENT];
    gemm->row_vars = var_set(filter);
    gemm->row_var = filter;
    gemm->batch_var = SP_NONE;
    return store->value->kind == EXPR_RAW && store->access->tensor->dtype == DTYPE_F32 &&
           find_matrix(plan, node->operands[CORRELATE_GRADIENT], filter,
                       &matrices[SP_GEMM_INPUT]) &&
           find_matrix(plan, node->operands[CORRELATE_INPUT], task->channel,
                       &matrices[SP_GEMM_WEIGHT]) &&
           find_matrix(plan, store->access, task->channel, &matrices[SP_GEMM_RESULT]) &&
           depth_of(&matrices[SP_GEMM_RESULT], filter) >= 0 && find_run(plan, task, matrices, gemm);
}
