/* The tables of the products that cuBLASLt computes. */
#include "emit/program.h"

static const char *spell_matrix(Context *cx, const Matrix *matrix) {
    int axes = matrix->buffer->tensor->shape.rank;
    int64_t vars[MAX_AXES];
    for (int axis = 0; axis < axes; axis++)
        vars[axis] = matrix->var[axis];
    return format(cx, "{.var = %s, .offset = %s},\n", spell_numbers(cx, vars, axes),
                  spell_numbers(cx, matrix->offset, axes));
}

static const char *write_gemm(Context *cx, const Task *task) {
    const Gemm *gemm = task->library;
    Text matrices = {.cx = cx};
    for (int i = 0; i < MATRIX_COUNT && gemm->matrices[i].buffer; i++)
        text_add(&matrices, spell_matrix(cx, &gemm->matrices[i]));
    Bindings bindings = {.cx = cx};
    bind_number(&bindings, "var_count", task->node.var_count);
    bind_number(&bindings, "column_var", task->lane);
    bind_number(&bindings, "row_vars", gemm->row_vars);
    bind_number(&bindings, "row_var", gemm->row_var);
    bind_number(&bindings, "batch_var", gemm->batch_var);
    bind_text(&bindings, "matrices", text_string(&matrices));
    return render("gemm.cu.in", &bindings);
}

const char *refer_to_gemm(Program *program, const Task *task) {
    Context *cx = program->cx;
    const char *table = write_gemm(cx, task);
    char *name = table_get(&program->names, table);
    if (name)
        return name;
    name = format(cx, "&gemm_%d", ++program->kernel_count);
    table_put(cx, &program->names, table, name);
    text_printf(&program->kernels, "\n/* For cuBLASLt, first for %s. */\n",
                spell_comment(cx, task_label(task)));
    text_printf(&program->kernels, "static const sp_gemm %s = %s", name + 1, table);
    return name;
}
