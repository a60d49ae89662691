/* Code that gives a kernel's loop variables their values. */
#include <inttypes.h>

#include "kernels/kernel.h"

const char *kernel_lo(const Kernel *kernel, int var) {
    Loop loop = kernel->loops[var];
    return loop.fixed ? "0" : format(kernel->cx, "args.%s.lo", loop.name);
}

const char *kernel_hi(const Kernel *kernel, int var) {
    Loop loop = kernel->loops[var];
    return loop.fixed ? format(kernel->cx, "%" PRId64, loop.size)
                      : format(kernel->cx, "args.%s.hi", loop.name);
}

const char *kernel_length(const Kernel *kernel, int var) {
    Loop loop = kernel->loops[var];
    return loop.fixed ? kernel_hi(kernel, var)
                      : format(kernel->cx, "sp_length(args.%s)", loop.name);
}

Vars kernel_moving(const Kernel *kernel, Vars vars) {
    Vars moving = 0;
    FOR_EACH_VAR (var, vars)
        moving |= kernel->point.names[var] ? var_set(var) : 0;
    return moving;
}

const char *kernel_count(const Kernel *kernel, Vars vars, bool wide) {
    Text product = {.cx = kernel->cx};
    FOR_EACH_VAR (var, kernel_moving(kernel, vars))
        text_join(&product, " * ", kernel_length(kernel, var));
    return format(kernel->cx, "%s%s", wide ? "(int64_t)" : "",
                  product.length ? text_string(&product) : "1");
}

static Vars vars_in(Context *cx, const Expr *expr) {
    ExprList parts = {0};
    Vars vars = 0;
    expr_collect(cx, expr, &parts);
    FOR_EACH (part, parts)
        vars |= (*part)->access  ? access_vars((*part)->access)
                : (*part)->index ? (*part)->index->vars
                                 : 0;
    return vars;
}

Vars kernel_term_vars(const Kernel *kernel) {
    const Node *node = &kernel->task->node;
    Vars vars = 0;
    for (int i = 0; i < node->term_count; i++)
        vars |= vars_in(kernel->cx, node->terms[i]);
    return vars;
}

Vars kernel_store_vars(const Kernel *kernel) {
    const Store *stores = kernel->task->node.stores;
    Vars vars = 0;
    for (int i = 0; i < element_stores(kernel->task); i++)
        vars |= access_vars(stores[i].access) | vars_in(kernel->cx, stores[i].value);
    return vars;
}

/* A digit that nothing needs must still be taken off, for the sake of the slower ones. */
static void declare(Text *code, const char *name, const char *value, bool needed) {
    if (needed)
        text_printf(code, "const int %s = %s;\n", name, value);
    else
        text_printf(code, "(void)%s;\n", value);
}

/* Whether it took a digit of the block's number. */
static bool declare_origin(const Kernel *kernel, int var, Vars needed, Text *code) {
    Context *cx = kernel->cx;
    const Task *task = kernel->task;
    Loop loop = kernel->loops[var];
    int tile = task->tiling.tile[var];
    bool single = loop.fixed && loop.size <= tile;
    const char *value = single ? "0"
                        : loop.fixed
                            ? format(cx, "sp_fixed_tile(&block, %" PRId64 ", %d)", loop.size, tile)
                            : format(cx, "sp_next_tile(&block, args.%s, %d)", loop.name, tile);
    declare(code, kernel->origins.names[var], value, tile > 1 || has_var(needed, var));
    return !single;
}

/* Channels vary fastest, so that the blocks which share an input run together. */
const char *kernel_ordered_origins(const Kernel *kernel, const char *block, Vars first,
                                   Vars needed) {
    const Task *task = kernel->task;
    Text code = {.cx = kernel->cx};
    bool numbered = task->channel >= 0 && declare_origin(kernel, task->channel, needed, &code);
    if (task->tiling.flat_tile) {
        text_add(&code, "const int row_tile = sp_next_digit(&block, args.row_tiles);\n");
        numbered = true;
    }
    Vars rows = kernel_moving(kernel, task_row_vars(task));
    for (int later = 0; later < 2; later++)
        FOR_EACH_VAR_OUTWARDS (var, rows & (later ? ~first : first))
            if (task->tiling.tile[var])
                numbered |= declare_origin(kernel, var, needed, &code);
    return numbered ? format(kernel->cx, "unsigned block = %s;\n%s", block, text_string(&code))
                    : text_string(&code);
}

const char *kernel_origins(const Kernel *kernel, const char *block) {
    return kernel_ordered_origins(kernel, block, 0,
                                  kernel->used | var_set(kernel->task->parts.var));
}

static bool overhangs(const Kernel *kernel, int var) {
    Loop loop = kernel->loops[var];
    int tile = kernel->task->tiling.tile[var];
    return tile > 1 && (!loop.fixed || loop.size % tile);
}

const char *kernel_row(Kernel *kernel, Vars vars, Vars needed, const char *row) {
    Context *cx = kernel->cx;
    const int *tiles = kernel->task->tiling.tile;
    vars = kernel_moving(kernel, vars) & ~kernel->steady;
    int rows = 1;
    FOR_EACH_VAR (var, vars)
        rows *= tiles[var];
    Text code = {.cx = cx};
    const char *live = rows == 1 ? format(cx, "%s == 0", row) : "";
    int inner = rows;
    FOR_EACH_VAR (var, vars) {
        Loop loop = kernel->loops[var];
        bool outermost = inner == rows;
        inner /= tiles[var];
        if (overhangs(kernel, var))
            live = both(cx, live, format(cx, "%s < %s", loop.name, kernel_hi(kernel, var)));
        else if (!has_var(needed, var))
            continue;
        text_printf(&code, "const int %s = %s", loop.name, kernel->origins.names[var]);
        if (tiles[var] > 1)
            text_printf(&code, " + %s%s%s", row, inner > 1 ? format(cx, " / %d", inner) : "",
                        outermost ? "" : format(cx, " %% %d", tiles[var]));
        text_add(&code, ";\n");
    }
    kernel->all_live = !live[0];
    if (live[0])
        text_printf(&code, "const bool live = %s;\n", live);
    return text_string(&code);
}

const char *kernel_safe_row(Kernel *kernel, Vars vars, Vars needed, const Point *offsets) {
    Context *cx = kernel->cx;
    Text places = {.cx = cx};
    Text code = {.cx = cx};
    const char *live = "";
    FOR_EACH_VAR (var, kernel_moving(kernel, vars) & ~kernel->steady) {
        const char *name = kernel->loops[var].name;
        const char *origin = kernel->origins.names[var];
        const char *value = kernel->task->tiling.tile[var] > 1
                                ? format(cx, "%s + %s", origin, offsets->names[var])
                                : origin;
        if (overhangs(kernel, var)) {
            text_printf(&places, "const int own_%s = %s;\n", name, value);
            live = both(cx, live, format(cx, "own_%s < %s", name, kernel_hi(kernel, var)));
            value = format(cx, "live ? own_%s : %s", name, origin);
        }
        if (has_var(needed, var))
            text_printf(&code, "const int %s = %s;\n", name, value);
    }
    kernel->all_live = !live[0];
    if (live[0])
        text_printf(&places, "const bool live = %s;\n", live);
    return format(cx, "%s%s", text_string(&places), text_string(&code));
}

const char *kernel_next_digit(const Kernel *kernel, int var, const char *digits, bool wide) {
    Context *cx = kernel->cx;
    Loop loop = kernel->loops[var];
    if (loop.fixed)
        return format(cx,
                      wide ? "sp_next_wide_digit(&%s, %" PRId64 ")"
                           : "sp_next_fixed_digit(&%s, %" PRId64 ")",
                      digits, loop.size);
    return format(cx,
                  wide ? "sp_next_wide_digit(&%s, args.%s.count.value)"
                       : "sp_next_digit(&%s, args.%s.count)",
                  digits, loop.name);
}

static const char *from_start(const Kernel *kernel, int var, const char *digit) {
    return kernel->loops[var].fixed ? digit
                                    : format(kernel->cx, "%s + %s", kernel_lo(kernel, var), digit);
}

/* The slowest variable takes all that is left, so past the last point it passes its end. */
const char *kernel_unflatten(const Kernel *kernel, Vars vars, Vars needed, const char *flat,
                             bool wide) {
    Context *cx = kernel->cx;
    vars = kernel_moving(kernel, vars);
    needed &= vars;
    int slowest = first_var(vars);
    Text code = {.cx = cx};
    if (!needed)
        return "";
    const char *digits = flat;
    if (vars != var_set(slowest)) {
        digits = format(cx, "%s_digits", flat);
        const char *type = wide ? "uint64_t" : "unsigned";
        text_printf(&code, "%s %s = (%s)%s;\n", type, digits, type, flat);
    }
    FOR_EACH_VAR_OUTWARDS (var, vars & ~vars_before(first_var(needed))) {
        const char *digit = var != slowest           ? kernel_next_digit(kernel, var, digits, wide)
                            : wide || digits != flat ? format(cx, "(int)%s", digits)
                                                     : flat;
        bool wanted = has_var(needed, var);
        declare(&code, kernel->loops[var].name, wanted ? from_start(kernel, var, digit) : digit,
                wanted);
    }
    return text_string(&code);
}
