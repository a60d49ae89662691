/* The stores of one row: first what is the same along it, its sums included, and then its vectors.
 */
#include "kernels/kernel.h"

/* Up to this many vectors, a thread issues all its loads before its first store. */
enum { MAX_VECTORS_HELD = 4 };

static const char FILE_NAME[] = "common/epilogue.cu.in";

/* A thread's vectors may pass the row's end, unless the tiles fit it exactly. */
static const char *vector_condition(const Kernel *kernel) {
    const Task *task = kernel->task;
    const char *live = kernel->all_live ? "" : "live";
    if (task->channel < 0)
        return live;
    Loop channels = kernel->loops[task->channel];
    if (channels.fixed && channels.size % task->tiling.tile[task->channel] == 0)
        return live;
    return both(kernel->cx, live, format(kernel->cx, "C < %s", kernel_hi(kernel, task->channel)));
}

/* Runs `body` for each of the thread's vectors, with C at its first channel. */
static const char *for_vectors(Kernel *kernel, const char *body) {
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "wanted", vector_condition(kernel));
    bind_text(bindings, "body", body);
    return render_part(FILE_NAME, "vectors", bindings);
}

int element_stores(const Task *task) {
    return task->node.store_count - (task->moments.vars ? 2 : 0);
}

static const char *add_to_sum(const Scope *scope, const char *const *values, const void *name) {
    Context *cx = scope->kernel->cx;
    const char *guard = element_guard(scope->kernel);
    return guard[0] ? format(cx, "%s += %s ? %s : 0.0f;\n", (const char *)name, guard, values[0])
                    : format(cx, "%s += %s;\n", (const char *)name, values[0]);
}

static const char *add_to_max(const Scope *scope, const char *const *values, const void *data) {
    Context *cx = scope->kernel->cx;
    const char *name = data;
    const char *guard = element_guard(scope->kernel);
    const char *value = guard[0] ? format(cx, "%s ? %s : -INFINITY", guard, values[0]) : values[0];
    return format(cx, "%s = sp_max_nan(%s, %s);\n", name, name, value);
}

static bool uses_raw(const Expr *expr, const Scope *scope) {
    FOR_EACH (known, scope->known)
        if (known->expr == expr)
            return false;
    bool used = expr->kind == EXPR_RAW;
    for (int i = 0; i < COUNT_OF(expr->args) && expr->args[i] && !used; i++)
        used = uses_raw(expr->args[i], scope);
    return used;
}

static const char *write_row_sum(Scope *scope, const Expr *sum, const char *raw) {
    Kernel *kernel = scope->kernel;
    const char *name = scope_fresh_name(scope, expr_noun(kernel->cx, sum->kind));
    bool maximum = sum->kind == EXPR_ROW_MAX;
    const char *terms =
        scope_elements(scope, sum->args, 1, maximum ? add_to_max : add_to_sum, name);
    raw = uses_raw(sum->args[0], scope) ? raw : "";
    bind_text(&kernel->bindings, "terms",
              for_vectors(kernel, format(kernel->cx, "%s%s", raw, terms)));
    bind_text(&kernel->bindings, "sum", name);
    bind_text(&kernel->bindings, "row_start", maximum ? "-INFINITY" : "0.0f");
    bind_text(&kernel->bindings, "row_fold", maximum ? "max" : "sum");
    PUSH(kernel->cx, scope->known, (Known){sum, name});
    return render_part(FILE_NAME, "row_sum", &kernel->bindings);
}

/* Whether something that varies along the row takes this value as it is. */
static bool leaves_row_level(const Scope *scope, const ExprList *exprs, const Expr *expr) {
    FOR_EACH (user, *exprs)
        for (int i = 0; i < COUNT_OF(expr->args); i++)
            if ((*user)->args[i] == expr && (expr_folds_row(*user) || scope_varies(scope, *user)))
                return true;
    return false;
}

static const char *write_row_values(Scope *scope, const char *raw) {
    Context *cx = scope->kernel->cx;
    const Node *node = &scope->kernel->task->node;
    ExprList exprs = {0};
    for (int i = 0; i < node->store_count; i++)
        expr_collect(cx, node->stores[i].value, &exprs);
    Text code = {.cx = cx};
    FOR_EACH (entry, exprs) {
        const Expr *expr = *entry;
        if (expr_folds_row(expr))
            text_add(&code, write_row_sum(scope, expr, raw));
        else if (expr->kind != EXPR_CONST && expr->kind != EXPR_SIZE &&
                 scope->kernel->task->channel >= 0 && !scope_varies(scope, expr) &&
                 leaves_row_level(scope, &exprs, expr))
            text_add(&code, scope_define(scope, expr));
    }
    return text_string(&code);
}

static const char *result_name(const Kernel *kernel, int store) {
    bool held = kernel->task->tiling.row_vectors > 1 &&
                kernel->task->tiling.row_vectors <= MAX_VECTORS_HELD;
    return format(kernel->cx, "%s%s", ordinal(kernel->cx, store, "result"), held ? "[j]" : "");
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
    bool vector =
        access_pattern(access, kernel->task->channel) == VECTOR_CONTIGUOUS && !accumulates;
    Point point = vector ? kernel->point : element_point(kernel);
    Reference at = kernel_reference(kernel, access, &point);
    Bindings bindings = {.cx = kernel->cx};
    bind_text(&bindings, "T", at.dtype);
    bind_text(&bindings, "address", at.address);
    bind_text(&bindings, "result", result_name(kernel, store));
    bind_text(&bindings, "guard", element_guard(kernel));
    bind_number(&bindings, "vector_width", kernel->task->channel < 0 ? 1 : VECTOR_WIDTH);
    bind_number(&bindings, "vector", vector);
    bind_number(&bindings, "wide", access->tensor->dtype == DTYPE_F64);
    bind_number(&bindings, "accumulates", accumulates);
    bind_number(&bindings, "measured",
                kernel->task->moments.vars && kernel->task->moments.store == store);
    return render_part(FILE_NAME, "store", &bindings);
}

const char *kernel_epilogue(Kernel *kernel, const char *raw) {
    Context *cx = kernel->cx;
    const Node *node = &kernel->task->node;
    Bindings *bindings = &kernel->bindings;
    int vectors = kernel->task->tiling.row_vectors;
    bool held = vectors > 1 && vectors <= MAX_VECTORS_HELD;
    Scope scope = {.kernel = kernel, .wide = task_is_f64(kernel->task)};
    bind_number(bindings, "vectors", vectors);
    const char *row_values = write_row_values(&scope, raw);

    Text results = {.cx = cx};
    Text stores = {.cx = cx};
    const Expr *values[MAX_STORES];
    int count = element_stores(kernel->task);
    for (int i = 0; i < count; i++) {
        values[i] = node->stores[i].value;
        text_printf(&results, "%s %s%s[%d];\n",
                    node->stores[i].access->tensor->dtype == DTYPE_F64 ? "double" : "float",
                    ordinal(cx, i, "result"), held ? format(cx, "[%d]", vectors) : "",
                    kernel->task->channel < 0 ? 1 : VECTOR_WIDTH);
        text_add(&stores, write_store(kernel, i));
    }
    const char *computed = scope_elements(&scope, values, count, set_results, NULL);
    /* The compiler cannot move a load above a store that may alias it, so this does. */
    const char *code = held ? format(cx, "%s%s%s", text_string(&results),
                                     for_vectors(kernel, format(cx, "%s%s", raw, computed)),
                                     for_vectors(kernel, text_string(&stores)))
                            : for_vectors(kernel, format(cx, "%s%s%s%s", text_string(&results), raw,
                                                         computed, text_string(&stores)));
    bind_text(bindings, "row_values", row_values);
    bind_text(bindings, "results", code);
    return render(FILE_NAME, bindings);
}
