/* The stores of one row: first what is the same along it, its sums included, and then its vectors.
 */
#include "emit/kernel.h"

/* Up to this many vectors, a thread issues all its loads before its first store. */
enum { MAX_VECTORS_HELD = 4 };

/* A thread's vectors may pass the row's end, unless the tiles fit it exactly. */
static const char *vector_condition(const Kernel *kernel) {
    const Task *task = kernel->task;
    const char *live = kernel->all_live ? "" : "live";
    if (task->lane < 0 ||
        (kernel_is_fixed(kernel, task->lane) &&
         task->work.along[task->lane]->spans[0].hi % task->tiling.tile[task->lane] == 0))
        return live;
    return both(kernel->cx, live, format(kernel->cx, "C < %s", kernel_hi(kernel, task->lane)));
}

/* Runs `body` for each of the thread's vectors, with C at its first channel. */
static const char *for_vectors(Kernel *kernel, const char *body) {
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "wanted", vector_condition(kernel));
    bind_text(bindings, "body", body);
    return render("vectors.cu.in", bindings);
}

/* Those that take a value for each element. */
static int element_stores(const Task *task) {
    return task->node.store_count - (task->moments.vars ? 2 : 0);
}

static const char *add_to_sum(const Scope *scope, const char *const *values, const void *name) {
    Context *cx = scope->kernel->cx;
    const char *guard = lane_guard(scope->kernel);
    return guard[0] ? format(cx, "%s += %s ? %s : 0.0f;\n", (const char *)name, guard, values[0])
                    : format(cx, "%s += %s;\n", (const char *)name, values[0]);
}

static bool uses_core(const Expr *expr, const Scope *scope) {
    FOR_EACH (named, scope->known)
        if (named->expr == expr)
            return false;
    bool used = expr->kind == EXPR_CORE;
    for (int i = 0; i < COUNT_OF(expr->args) && expr->args[i] && !used; i++)
        used = uses_core(expr->args[i], scope);
    return used;
}

static const char *write_row_sum(Scope *scope, const Expr *sum, const char *core) {
    Kernel *kernel = scope->kernel;
    const char *name = scope_fresh_name(scope, "sum");
    const char *terms = scope_lanes(scope, sum->args, 1, add_to_sum, name);
    core = uses_core(sum->args[0], scope) ? core : "";
    bind_text(&kernel->bindings, "terms",
              for_vectors(kernel, format(kernel->cx, "%s%s", core, terms)));
    bind_text(&kernel->bindings, "sum", name);
    PUSH(kernel->cx, scope->known, (Named){sum, name});
    return render("row_sum.cu.in", &kernel->bindings);
}

/* Whether something that varies along the row takes this value as it is. */
static bool leaves_row_level(const Scope *scope, const ExprList *exprs, const Expr *expr) {
    FOR_EACH (user, *exprs)
        for (int i = 0; i < COUNT_OF(expr->args); i++)
            if ((*user)->args[i] == expr &&
                ((*user)->kind == EXPR_ROW_SUM || scope_varies(scope, *user)))
                return true;
    return false;
}

static const char *write_row_values(Scope *scope, const char *core) {
    Context *cx = scope->kernel->cx;
    const Node *node = &scope->kernel->task->node;
    ExprList exprs = {0};
    for (int i = 0; i < node->store_count; i++)
        expr_collect(cx, node->stores[i].value, &exprs);
    Text code = {.cx = cx};
    FOR_EACH (entry, exprs) {
        const Expr *expr = *entry;
        if (expr->kind == EXPR_ROW_SUM)
            text_add(&code, write_row_sum(scope, expr, core));
        else if (expr->kind != EXPR_CONST && scope->kernel->task->lane >= 0 &&
                 !scope_varies(scope, expr) && leaves_row_level(scope, &exprs, expr))
            text_add(&code, scope_define(scope, expr));
    }
    return text_string(&code);
}

static const char *result_name(const Kernel *kernel, int store) {
    bool held = kernel->task->tiling.row_vectors > 1 &&
                kernel->task->tiling.row_vectors <= MAX_VECTORS_HELD;
    return format(kernel->cx, "result%d%s", store, held ? "[j]" : "");
}

static const char *set_results(const Scope *scope, const char *const *values, const void *data) {
    const Kernel *kernel = scope->kernel;
    Text code = {.cx = kernel->cx};
    (void)data;
    for (int i = 0; i < element_stores(kernel->task); i++) {
        bool narrows =
            scope->wide && kernel->task->node.stores[i].access->tensor->dtype != DTYPE_F64;
        text_printf(&code, narrows ? "%s[i] = (float)(%s);\n" : "%s[i] = %s;\n",
                    result_name(kernel, i), values[i]);
    }
    return text_string(&code);
}

static const char *write_store(Kernel *kernel, int store) {
    const Access *access = kernel->task->node.stores[store].access;
    bool accumulates = tensor_accumulates(access->tensor);
    bool vector = access_pattern(access, kernel->task->lane) == LANES_CONTIGUOUS && !accumulates;
    const char *names[MAX_VARS];
    lane_names(kernel, names);
    Reference at = kernel_reference(kernel, access, vector ? kernel->names : names);
    Bindings bindings = {.cx = kernel->cx};
    bind_text(&bindings, "T", at.dtype);
    bind_text(&bindings, "address", at.address);
    bind_text(&bindings, "result", result_name(kernel, store));
    bind_text(&bindings, "guard", lane_guard(kernel));
    bind_number(&bindings, "lanes", kernel->task->lane < 0 ? 1 : LANES);
    bind_number(&bindings, "vector", vector);
    bind_number(&bindings, "wide", access->tensor->dtype == DTYPE_F64);
    bind_number(&bindings, "accumulates", accumulates);
    bool measured = kernel->task->moments.vars && kernel->task->moments.store == store;
    bind_number(&bindings, "sums_pitch",
                measured ? kernel->task->tiling.tile[kernel->task->lane] + 8 : 0);
    return render("store.cu.in", &bindings);
}

const char *kernel_epilogue(Kernel *kernel, const char *core) {
    Context *cx = kernel->cx;
    const Node *node = &kernel->task->node;
    Bindings *bindings = &kernel->bindings;
    int vectors = kernel->task->tiling.row_vectors;
    bool held = vectors > 1 && vectors <= MAX_VECTORS_HELD;
    Scope scope = {kernel, task_is_f64(kernel->task), {0}};
    bind_number(bindings, "vectors", vectors);
    const char *row_values = write_row_values(&scope, core);

    Text results = {.cx = cx};
    Text stores = {.cx = cx};
    const Expr *values[MAX_STORES];
    int count = element_stores(kernel->task);
    for (int i = 0; i < count; i++) {
        values[i] = node->stores[i].value;
        text_printf(&results, "%s result%d%s[%d];\n",
                    node->stores[i].access->tensor->dtype == DTYPE_F64 ? "double" : "float", i,
                    held ? format(cx, "[%d]", vectors) : "", kernel->task->lane < 0 ? 1 : LANES);
        text_add(&stores, write_store(kernel, i));
    }
    const char *computed = scope_lanes(&scope, values, count, set_results, NULL);
    /* The compiler cannot move a load above a store that may alias it, so this does. */
    const char *code = held ? format(cx, "%s%s%s", text_string(&results),
                                     for_vectors(kernel, format(cx, "%s%s", core, computed)),
                                     for_vectors(kernel, text_string(&stores)))
                            : for_vectors(kernel, format(cx, "%s%s%s%s", text_string(&results),
                                                         core, computed, text_string(&stores)));
    bind_text(bindings, "row_values", row_values);
    bind_text(bindings, "results", code);
    return render("epilogue.cu.in", bindings);
}

static void bind_tile_moments(Kernel *kernel) {
    const Task *task = kernel->task;
    Context *cx = kernel->cx;
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "moments", "");
    if (!task->moments.vars)
        return;
    const char *names[MAX_VARS];
    for (int var = 0; var < task->node.var_count; var++)
        names[var] = var == task->lane ? "C" : format(cx, "%s0", kernel->names[var]);
    const Store *sums = &task->node.stores[element_stores(task)];
    int columns = task->tiling.tile[task->lane];
    bind_text(bindings, "term",
              format(cx, "sp_round_%s(sums[at * %d + thread %% %d])",
                     dtype_name(task->node.stores[task->moments.store].access->tensor->dtype),
                     columns + 8, columns));
    bind_text(bindings, "at", "");
    bind_text(bindings, "moments", render("moments.cu.in", bindings));
    bind_text(bindings, "sum_address", kernel_reference(kernel, sums[0].access, names).address);
    bind_text(bindings, "squares_address", kernel_reference(kernel, sums[1].access, names).address);
    bind_text(bindings, "column_end", kernel_hi(kernel, task->lane));
    bind_text(bindings, "tile_moments", render("tile_moments.cu.in", bindings));
}

void bind_tensor_core_tile(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    uint32_t row_vars = ((1U << task->node.free_count) - 1) & ~(1U << task->lane);
    bind_number(bindings, "m", task->tiling.warp_m);
    bind_number(bindings, "n", task->tiling.warp_n);
    bind_number(bindings, "warp_columns", task->tiling.warp_columns);
    bind_number(bindings, "columns", task->tiling.tile[task->lane]);
    bind_text(bindings, "row", kernel_row(kernel, row_vars, "row"));
    bind_text(bindings, "epilogue",
              kernel_epilogue(kernel, render("contract_sums.cu.in", bindings)));
    bind_tile_moments(kernel);
    bind_text(bindings, "tile_stores", render("tile_stores.cu.in", bindings));
}
