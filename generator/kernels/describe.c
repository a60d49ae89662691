/* From a task to its kernel's signature and arguments. */
#include <inttypes.h>
#include <string.h>

#include "kernels/kernel.h"

void kernel_fact(Kernel *kernel, const char *pattern, ...) {
    ENSURE(kernel->cx, !kernel->described);
    va_list arguments;
    va_start(arguments, pattern);
    text_add(&kernel->signature, format_list(kernel->cx, pattern, arguments));
    va_end(arguments);
    text_add(&kernel->signature, "\n");
}

void kernel_trait(Kernel *kernel, const char *name, int64_t value) {
    ENSURE(kernel->cx, !kernel->described);
    bind_number(&kernel->bindings, name, value);
    text_printf(&kernel->signature, "%s %" PRId64 "\n", name, value);
}

const char *kernel_constant(const Kernel *kernel, const char *name, int64_t value) {
    const char *capitals = spell_capitals(kernel->cx, name);
    declare_constant(&kernel->bindings, capitals, value);
    return capitals;
}

const char *kernel_find_size(const Kernel *kernel, const void *of, int which) {
    FOR_EACH (size, kernel->sizes)
        if (size->of == of && size->which == which)
            return size->text;
    return NULL;
}

static bool has_field(const KernelFields *fields, const char *name) {
    FOR_EACH (field, *fields)
        if (!strcmp(field->name, name))
            return true;
    return false;
}

const char *kernel_size(Kernel *kernel, sp_field_kind kind, const char *name, Size size) {
    static const char *const types[] = {[SP_SIZE] = "int",
                                        [SP_END] = "int",
                                        [SP_DIVISOR] = "sp_divisor",
                                        [SP_FLOAT] = "float",
                                        [SP_DOUBLE] = "double"};
    Context *cx = kernel->cx;
    size.text = kernel_find_size(kernel, size.of, size.which);
    if (size.text)
        return size.text;
    ENSURE(cx, !kernel->described);
    KernelField field = {types[kind], name, {kind, kernel->sizes.count, 0}};
    for (int number = 1; has_field(&kernel->size_fields, field.name); number++)
        field.name = ordinal(cx, number, name);
    size.text = format(cx, "args.%s", field.name);
    PUSH(cx, kernel->size_fields, field);
    PUSH(cx, kernel->sizes, size);
    return size.text;
}

Operand *kernel_operand(const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (operand, kernel->operands)
        if (operand->buffer->tensor == tensor)
            return operand;
    fail(kernel->cx, INTERNAL_ERROR ": a kernel uses a tensor that it is not given");
}

/* A sum over one position, such as over a batch of one, is not worth a loop. */
static Loop describe_loop(const Task *task, int var, const char *name) {
    Var whole = task->node.vars[var];
    const Cut *cut = task->place.work.along[var];
    Span span = cut_span(cut, 0);
    bool varies =
        (task->skipping.guard && var == task->skipping.tap) || has_var(task->groups.vars, var);
    bool same =
        var != task->stream.var && !varies && cut->mesh_axis == UNCUT && !span.lo && span.hi;
    if (!is_size_letter(whole.letter))
        return (Loop){name, same ? span.hi : whole.size, same};
    bool trivial = same && span.hi == 1 && has_var(summed_vars(&task->node), var);
    return (Loop){name, trivial, trivial};
}

/* Templates step through these themselves, whatever their size. */
static Vars vector_vars(const Task *task) {
    Vars vars = var_set(task->channel);
    for (int i = 0; i < task->node.operand_count; i++)
        vars |= var_set(task->operand_channel[i]);
    return vars;
}

static void describe_loops(Kernel *kernel) {
    Context *cx = kernel->cx;
    const Task *task = kernel->task;
    name_loops(kernel);
    for (int var = 0; var < task->node.var_count; var++) {
        Loop loop = kernel->loops[var] = describe_loop(task, var, kernel->loops[var].name);
        int tile = task->tiling.tile[var];
        bool vectors = has_var(vector_vars(task), var);
        text_printf(&kernel->signature, "%s %s of %" PRId64 "%s by %d\n",
                    var < task->node.free_count ? "for" : "sum", loop.name, loop.size,
                    loop.fixed ? "" : ", in part,", tile);
        if (loop.fixed && loop.size == 1 && tile <= 1 && !vectors)
            continue;
        kernel->point.names[var] = loop.name;
        kernel->steady |= tile == 1 && !vectors ? var_set(var) : 0;
        if (!loop.fixed)
            PUSH(cx, kernel->loop_fields, (KernelField){"sp_loop", loop.name, {SP_LOOP, var, 0}});
    }
    if (task->tiling.flat_tile)
        PUSH(cx, kernel->loop_fields,
             (KernelField){"sp_divisor", "row_tiles", {SP_FLAT_TILES, 0, 0}});
}

static void describe_operands(Kernel *kernel, const Plan *plan) {
    Context *cx = kernel->cx;
    name_operands(kernel, plan);
    for (int i = 0; i < kernel->operands.count; i++) {
        Operand *operand = &kernel->operands.items[i];
        const char *type = format(cx, "%ssp_%s *", operand->written ? "" : "const ",
                                  dtype_name(operand->buffer->tensor->dtype));
        PUSH(cx, operand->fields, (KernelField){type, operand->name, {SP_POINTER, i, 0}});
    }
}

/* Spelling an access is what makes its strides and bounds arguments. */
static void describe_access(Kernel *kernel, const Access *access) {
    static const char *const patterns[] = {"uniform", "vector", "scattered"};
    Reference at = kernel_reference(kernel, access, &kernel->point);
    text_printf(&kernel->signature, " %s at %s%s%s", patterns[load_pattern(kernel, access)],
                at.address, at.inside[0] ? " if " : "", at.inside);
    const Access *straight = find_swizzle(kernel->cx, access, kernel->task->channel).straight;
    if (straight)
        describe_access(kernel, straight);
}

/* A check's number is an argument, so that layers which are alike still share a kernel. */
const char *kernel_check(Kernel *kernel, const void *of, int number) {
    if (!has_field(&kernel->size_fields, "alarm"))
        PUSH(kernel->cx, kernel->size_fields,
             (KernelField){"sp_alarm_word", "alarm", {SP_ALARM, 0, 0}});
    return kernel_size(kernel, SP_SIZE, "check", (Size){.of = of, .value = number});
}

static void describe_expr(Kernel *kernel, const ExprList *exprs, const Expr *expr) {
    Text *signature = &kernel->signature;
    text_printf(signature, "%%%d = %s", FIND(*exprs, expr), expr_name(expr->kind));
    for (int i = 0; i < COUNT_OF(expr->args) && expr->args[i]; i++)
        text_printf(signature, " %%%d", FIND(*exprs, expr->args[i]));
    if (expr->kind == EXPR_SIZE)
        text_printf(signature, " %s",
                    kernel_size(kernel, task_is_f64(kernel->task) ? SP_DOUBLE : SP_FLOAT,
                                expr_noun(kernel->cx, expr->kind),
                                (Size){.of = expr, .value = expr->value}));
    else if (expr->kind == EXPR_CONST || expr->kind == EXPR_LOAD)
        text_printf(signature, " %a", expr->value);
    else if (expr->kind == EXPR_RAW)
        text_printf(signature, " %d", expr->raw);
    else if (expr_is_check(expr))
        text_printf(signature, " as %s", kernel_check(kernel, expr, expr->raw));
    else if (expr->kind == EXPR_RANDOM)
        text_printf(signature, " as %s",
                    kernel_size(kernel, SP_SIZE, "draw", (Size){.of = expr, .value = expr->raw}));
    for (int i = 0; expr->entries && i < expr->raw; i++)
        text_printf(signature, " %a", expr->entries[i]);
    if (expr->access)
        describe_access(kernel, expr->access);
    if (expr->index)
        text_printf(signature, " %s", kernel_index(kernel, expr->index, &kernel->point));
    text_add(signature, "\n");
}

static void describe_formulas(Kernel *kernel) {
    const Node *node = &kernel->task->node;
    ExprList exprs = node_exprs(kernel->cx, &kernel->task->node);
    bool accumulates = false;
    for (int i = 0; i < node->operand_count; i++) {
        text_printf(&kernel->signature, "multiply along %d", kernel->task->operand_channel[i]);
        describe_access(kernel, node->operands[i]);
        text_add(&kernel->signature, kernel->task->rounding.in_kernel[i] ? ", rounded\n" : "\n");
    }
    FOR_EACH (expr, exprs)
        describe_expr(kernel, &exprs, *expr);
    for (int i = 0; i < node->term_count; i++)
        text_printf(&kernel->signature, "fold %d of %%%d\n", node->fold,
                    FIND(exprs, node->terms[i]));
    for (const Store *store = node->stores; store < node->stores + node->store_count; store++) {
        bool adds = tensor_accumulates(store->access->tensor);
        text_printf(&kernel->signature, "%s %%%d", adds ? "add" : "store",
                    FIND(exprs, store->value));
        describe_access(kernel, store->access);
        text_add(&kernel->signature, "\n");
        accumulates |= adds;
    }
    if (accumulates)
        PUSH(kernel->cx, kernel->size_fields,
             (KernelField){"int", "accumulate", {SP_ACCUMULATE, 0, 0}});
}

static void describe_tiling(Kernel *kernel) {
    const Task *task = kernel->task;
    const Tiling *tiling = &task->tiling;
    text_printf(&kernel->signature,
                "%s: %s in %s, channel %d, moments %x of %d\n"
                "%d threads, %d blocks at once, %" PRId64 " shared bytes, %d rows, %d x %d a row\n",
                task->family->name, primitive_name(task->node.kind), node_factors(&task->node).name,
                task->channel, task->moments.vars, task->moments.store, tiling->threads,
                tiling->blocks_per_sm, tiling->shared_bytes, tiling->flat_tile, tiling->row_threads,
                tiling->row_vectors);
}

static void add_fields(Text *signature, const KernelFields *fields) {
    FOR_EACH (field, *fields)
        text_printf(signature, "%s %s from %d %d %d\n", field->type, field->name,
                    field->source.kind, field->source.of, field->source.dim);
}

static void finish_key(Kernel *kernel) {
    add_fields(&kernel->signature, &kernel->loop_fields);
    FOR_EACH (operand, kernel->operands)
        add_fields(&kernel->signature, &operand->fields);
    add_fields(&kernel->signature, &kernel->size_fields);
    FOR_EACH (constant, kernel->constants)
        text_printf(&kernel->signature, "%s = %" PRId64 "\n", constant->name, constant->number);
    kernel->described = true;
}

Launch describe_launch(const Plan *plan, const Task *task) {
    Context *cx = plan->cx;
    Kernel *kernel = NEW(cx, Kernel);
    *kernel = (Kernel){.cx = cx,
                       .task = task,
                       .dtype = task->node.dtype,
                       .signature.cx = cx,
                       .bindings = {.cx = cx, .constants = &kernel->constants}};
    describe_tiling(kernel);
    if (task->node.wide)
        kernel_fact(kernel, "in f64");
    describe_loops(kernel);
    describe_operands(kernel, plan);
    describe_formulas(kernel);
    if (task->family->describe)
        task->family->describe(kernel, plan);
    finish_key(kernel);

    Launch launch = {.signature = text_string(&kernel->signature), .kernel = kernel};
    FOR_EACH (operand, kernel->operands)
        PUSH(cx, launch.operands, operand->buffer);
    FOR_EACH (size, kernel->sizes)
        PUSH(cx, launch.sizes, size->value);
    return launch;
}
