/* The primitives that need no tensor cores: maps, windows and reductions. */
#include "emit/kernel.h"

static uint32_t row_vars(const Task *task) {
    return ((1U << task->node.free_count) - 1) & ~(task->lane < 0 ? 0 : 1U << task->lane);
}

static uint32_t summed_vars(const Task *task) {
    return (1U << task->node.var_count) - (1U << task->node.free_count);
}

static bool terms_are_f64(const Kernel *kernel) {
    return kernel->task->node.fold != FOLD_MOMENTS && task_is_f64(kernel->task);
}

static const char *fold_terms(const Scope *scope, const char *const *values, const void *array) {
    const Node *node = &scope->kernel->task->node;
    Text code = {.cx = scope->kernel->cx};
    for (int i = 0; i < node->term_count; i++) {
        const char *total = format(code.cx, "%s%d[i]", (const char *)array, i);
        if (node->fold == FOLD_MAX)
            text_printf(&code, "%s = sp_max_%s(%s, %s);\n", total, scope->wide ? "f64" : "nan",
                        total, values[i]);
        else
            text_printf(&code, "%s += %s;\n", total, values[i]);
    }
    return text_string(&code);
}

static const char *fold_moments(const Scope *scope, const char *const *values, const void *data) {
    (void)data;
    bind_text(&scope->kernel->bindings, "term", values[0]);
    bind_text(&scope->kernel->bindings, "at", "[i]");
    return render("moments.cu.in", &scope->kernel->bindings);
}

static void bind_fold(Kernel *kernel, const char *array) {
    const Node *node = &kernel->task->node;
    Scope scope = {kernel, terms_are_f64(kernel), {0}};
    bool moments = node->fold == FOLD_MOMENTS;
    const char *fold = scope_lanes(&scope, node->terms, node->term_count,
                                   moments ? fold_moments : fold_terms, array);
    bind_text(&kernel->bindings, "fold", fold);
    bind_text(&kernel->bindings, "real", scope.wide ? "double" : "float");
    bind_number(&kernel->bindings, "moments", moments);
    bind_number(&kernel->bindings, "cores", moments ? 2 : node->term_count);
}

static const char *write_window(Kernel *kernel) {
    const Node *node = &kernel->task->node;
    Bindings *bindings = &kernel->bindings;
    bind_fold(kernel, "core");
    for (int var = node->var_count - 1; var >= node->free_count; var--) {
        bind_text(bindings, "var", kernel->names[var]);
        bind_text(bindings, "end", kernel_hi(kernel, var));
        bind_text(bindings, "fold", render("loop.cu.in", bindings));
    }
    bind_text(bindings, "start", node->fold == FOLD_MAX ? "-INFINITY" : "0");
    return render("window.cu.in", bindings);
}

const char *emit_pointwise(Kernel *kernel) {
    bool window = kernel->task->node.kind == NODE_WINDOW;
    const char *row = kernel_row(kernel, row_vars(kernel->task), "row");
    const char *epilogue = kernel_epilogue(kernel, window ? write_window(kernel) : "");
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "about",
              window ? "Each thread folds the windows of its own elements." : "");
    bind_text(bindings, "row", row);
    bind_text(bindings, "epilogue", epilogue);
    return render("map.cu.in", bindings);
}

void bind_summed_range(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    double count = 1;
    for (int var = task->node.free_count; var < task->node.var_count; var++)
        count *= (double)task->node.vars[var].size;
    bool wide = count > INT32_MAX / 2 || kernel->plan->options.wide_offsets;
    bind_text(bindings, "counter", wide ? "int64_t" : "int");
    bind_text(bindings, "count", kernel_count(kernel, summed_vars(task), wide));
    bind_number(bindings, "parts", task->part_var < 0 ? 1 : task->node.vars[task->part_var].size);
    bind_text(bindings, "part", task->part_var < 0 ? "" : kernel->names[task->part_var]);
    bind_text(bindings, "summed_range", render("summed_range.cu.in", bindings));
}

const char *emit_reduction(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    const char *epilogue = kernel_epilogue(kernel, "");
    bind_fold(kernel, "total");
    bind_text(
        bindings, "about",
        "Each thread sums every so many rows, and the block adds those up as a fixed tree in f64.");
    bind_text(bindings, "row", kernel_row(kernel, row_vars(task), "row"));
    bind_summed_range(kernel);
    bind_text(bindings, "point", kernel_unflatten(kernel, summed_vars(task), "point"));
    bind_text(bindings, "channel_end", task->lane < 0 ? "" : kernel_hi(kernel, task->lane));
    bind_number(bindings, "wide_result", task_is_f64(task));
    bind_text(bindings, "epilogue", epilogue);
    return render("reduce.cu.in", bindings);
}
