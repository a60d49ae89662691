#include "graph/expr.h"

#include <math.h>

#include "graph/graph.h"

const Access *access_at(Context *cx, Tensor *tensor, const Index *const *index) {
    Access access = {.tensor = tensor};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        access.index[axis] = index[axis];
    return context_intern(cx, &access, sizeof access);
}

const Access *access_substitute(Context *cx, const Access *access, const Index *const *values) {
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        index[axis] = index_substitute(cx, access->index[axis], values);
    return access_at(cx, access->tensor, index);
}

bool access_is_guarded(const Access *access) {
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        if (access->index[axis]->guarded)
            return true;
    return false;
}

uint32_t access_vars(const Access *access) {
    uint32_t vars = 0;
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        vars |= access->index[axis]->vars;
    return vars;
}

static const Expr *intern(Context *cx, Expr expr) {
    return context_intern(cx, &expr, sizeof expr);
}

const Expr *expr_const(Context *cx, double value) {
    return intern(cx, (Expr){.kind = EXPR_CONST, .value = value});
}

const Expr *expr_size(Context *cx, double value) {
    return intern(cx, (Expr){.kind = EXPR_SIZE, .value = value});
}

const Expr *expr_load(Context *cx, const Access *access, double fill) {
    fill = access_is_guarded(access) ? fill : 0;
    return intern(cx, (Expr){.kind = EXPR_LOAD, .access = access, .value = fill});
}

const Expr *expr_index(Context *cx, const Index *index) {
    return intern(cx, (Expr){.kind = EXPR_INDEX, .index = index});
}

const Expr *expr_entry(Context *cx, const double *entries, int count, const Index *index) {
    entries = context_intern(cx, entries, (size_t)count * sizeof *entries);
    return intern(cx, (Expr){.kind = EXPR_ENTRY, .raw = count, .index = index, .entries = entries});
}

const Expr *expr_raw(Context *cx, int raw) {
    return intern(cx, (Expr){.kind = EXPR_RAW, .raw = raw});
}

const Expr *expr_unary(Context *cx, ExprKind kind, const Expr *x) {
    return intern(cx, (Expr){.kind = kind, .args = {x}});
}

const Expr *expr_binary(Context *cx, ExprKind kind, const Expr *x, const Expr *y) {
    return intern(cx, (Expr){.kind = kind, .args = {x, y}});
}

const Expr *expr_select(Context *cx, const Expr *condition, const Expr *yes, const Expr *no) {
    return intern(cx, (Expr){.kind = EXPR_SELECT, .args = {condition, yes, no}});
}

/* Its (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u. */
const Expr *expr_tanh_gelu(Context *cx, const Expr *x) {
    const double slope = M_SQRT2 * M_2_SQRTPI;
    const Expr *square = expr_binary(cx, EXPR_MUL, x, x);
    const Expr *bend = expr_binary(cx, EXPR_MUL, square, expr_const(cx, 0.044715 * slope));
    const Expr *bent = expr_binary(cx, EXPR_ADD, bend, expr_const(cx, slope));
    return expr_binary(cx, EXPR_MUL, x,
                       expr_unary(cx, EXPR_SIGMOID, expr_binary(cx, EXPR_MUL, x, bent)));
}

const Expr *expr_under_tanh_gelu(Context *cx, const Expr *expr) {
    const Expr *x = expr->args[0];
    return expr->kind == EXPR_MUL && expr == expr_tanh_gelu(cx, x) ? x : NULL;
}

const Expr *expr_with_args(Context *cx, const Expr *like, const Expr *const *args) {
    Expr copy = *like;
    for (int i = 0; i < COUNT_OF(copy.args); i++)
        copy.args[i] = args[i];
    return intern(cx, copy);
}

void expr_collect(Context *cx, const Expr *expr, ExprList *list) {
    if (CONTAINS(*list, expr))
        return;
    for (int i = 0; i < COUNT_OF(expr->args) && expr->args[i]; i++)
        expr_collect(cx, expr->args[i], list);
    PUSH(cx, *list, expr);
}

ExprList expr_parts(Context *cx, const Expr *expr) {
    ExprList parts = {0};
    expr_collect(cx, expr, &parts);
    return parts;
}

bool exprs_have(ExprList list, bool (*test)(const Expr *expr)) {
    FOR_EACH (expr, list)
        if (test(*expr))
            return true;
    return false;
}

const Expr *expr_rewrite(Context *cx, const Expr *expr, LeafRewriter *replace, const void *data) {
    ExprList before = {0};
    expr_collect(cx, expr, &before);
    const Expr **after = NEW_ARRAY(cx, const Expr *, before.count);
    for (int i = 0; i < before.count; i++) {
        Expr copy = *before.items[i];
        for (int arg = 0; arg < COUNT_OF(copy.args) && copy.args[arg]; arg++)
            copy.args[arg] = after[FIND(before, copy.args[arg])];
        after[i] = copy.args[0] ? intern(cx, copy) : replace(cx, before.items[i], data);
    }
    return after[before.count - 1];
}

static const Expr *substitute_leaf(Context *cx, const Expr *leaf, const void *values) {
    if (leaf->kind == EXPR_LOAD)
        return expr_load(cx, access_substitute(cx, leaf->access, values), leaf->value);
    Expr copy = *leaf;
    copy.index = leaf->index ? index_substitute(cx, leaf->index, values) : NULL;
    return leaf->index ? intern(cx, copy) : leaf;
}

const Expr *expr_substitute(Context *cx, const Expr *expr, const Index *const *values) {
    return expr_rewrite(cx, expr, substitute_leaf, values);
}

const char *expr_name(ExprKind kind) {
    static const char *const names[] = {[EXPR_CONST] = "constant",
                                        [EXPR_SIZE] = "size",
                                        [EXPR_LOAD] = "load",
                                        [EXPR_INDEX] = "index",
                                        [EXPR_ENTRY] = "entry",
                                        [EXPR_RAW] = "raw",
                                        [EXPR_ROW_SUM] = "row_sum",
                                        [EXPR_NEG] = "neg",
                                        [EXPR_ROW_MAX] = "row_max",
                                        [EXPR_ROUND_F16] = "round_f16",
                                        [EXPR_ROUND_BF16] = "round_bf16",
                                        [EXPR_ROUND_TF32] = "round_tf32",
                                        [EXPR_ABS] = "abs",
                                        [EXPR_FLOOR] = "floor",
                                        [EXPR_TRUNC] = "trunc",
                                        [EXPR_RINT] = "rint",
                                        [EXPR_SQRT] = "sqrt",
                                        [EXPR_EXPM1] = "expm1",
                                        [EXPR_LOG1P] = "log1p",
                                        [EXPR_LOG2] = "log2",
                                        [EXPR_LOG10] = "log10",
                                        [EXPR_SIN] = "sin",
                                        [EXPR_COS] = "cos",
                                        [EXPR_ERFC] = "erfc",
                                        [EXPR_FMOD] = "fmod",
                                        [EXPR_POW] = "pow",
                                        [EXPR_ATAN2] = "atan2",
                                        [EXPR_EXP] = "exp",
                                        [EXPR_LOG] = "log",
                                        [EXPR_ERF] = "erf",
                                        [EXPR_TANH] = "tanh",
                                        [EXPR_RSQRT] = "rsqrt",
                                        [EXPR_SIGMOID] = "sigmoid",
                                        [EXPR_FITTING_POWER] = "fitting_power",
                                        [EXPR_KEEP_FROM_ZERO] = "keep_from_zero",
                                        [EXPR_ADD] = "add",
                                        [EXPR_SUB] = "sub",
                                        [EXPR_MUL] = "mul",
                                        [EXPR_DIV] = "div",
                                        [EXPR_MIN] = "min",
                                        [EXPR_MAX] = "max",
                                        [EXPR_LESS] = "less",
                                        [EXPR_EQUAL] = "equal",
                                        [EXPR_CHECK_WHOLE] = "check_whole",
                                        [EXPR_CHECK_INDEX] = "check_index",
                                        [EXPR_SELECT] = "select",
                                        [EXPR_RANDOM] = "random",
                                        [EXPR_POSITION] = "position",
                                        [EXPR_RULE] = "rule"};
    return names[kind];
}
