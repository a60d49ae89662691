/* What a node computes at one point of its loops: arithmetic on elements of tensors.
 *
 * Accesses and expressions are interned, so common subexpressions are shared. They are evaluated
 * in f32, or in f64 by a node that reads an f64 tensor. */
#ifndef SPGEN_GRAPH_EXPR_H
#define SPGEN_GRAPH_EXPR_H

#include "base/list.h"
#include "graph/index.h"

/* A spec's six, one for heads or groups, and one for the terms of a sum that is cut. */
enum { MAX_AXES = 8 };

/* A random number is a whole one below this. */
enum { RANDOM_VALUES = 1 << 16 };

typedef struct Tensor Tensor;

typedef struct {
    Tensor *tensor;
    const Index *index[MAX_AXES]; /* one for each of its axes */
} Access;

typedef enum {
    EXPR_CONST,   /* value */
    EXPR_SIZE,    /* value, which follows the size of the job, so kernels take it as an argument */
    EXPR_LOAD,    /* the element at `access`, or `value` where a guard rejects the index */
    EXPR_INDEX,   /* `index` as a number; it holds no guard */
    EXPR_ENTRY,   /* entries[index], of which there are `raw` */
    EXPR_RAW,     /* raw result number `raw` of the node's primitive */
    EXPR_ROW_SUM, /* x summed over the free variable C; in a NODE_MAP only */
    EXPR_ROW_MAX, /* likewise its maximum */
    /* of x */
    EXPR_NEG,
    EXPR_ABS,
    EXPR_ROUND_F16,
    EXPR_ROUND_BF16,
    EXPR_ROUND_TF32,
    EXPR_FLOOR,
    EXPR_TRUNC,
    EXPR_RINT, /* to the nearest whole number, and on a tie to the even one */
    EXPR_SQRT,
    EXPR_EXPM1,
    EXPR_LOG1P,
    EXPR_LOG2,
    EXPR_LOG10,
    EXPR_SIN,
    EXPR_COS,
    EXPR_ERFC,
    EXPR_EXP,
    EXPR_LOG,
    EXPR_ERF,
    EXPR_TANH,
    EXPR_RSQRT,
    EXPR_SIGMOID,
    EXPR_FITTING_POWER, /* the largest power of two p with p |x| <= 1, from 2^-126 to 2^126 */
    /* of x and y; MIN and MAX pass NaN on, and comparisons give 1 or 0 */
    EXPR_ADD,
    EXPR_SUB,
    EXPR_MUL,
    EXPR_DIV,
    EXPR_FMOD,
    EXPR_POW,
    EXPR_ATAN2,
    EXPR_MIN,
    EXPR_MAX,
    EXPR_KEEP_FROM_ZERO, /* x, but at least y in size unless it is 0 */
    EXPR_LESS,
    EXPR_EQUAL,
    EXPR_CHECK_WHOLE, /* x; but check number `raw` of the graph fails unless |x| < y */
    EXPR_CHECK_INDEX, /* likewise, unless x is one of 0, 1, ..., y - 1 */
    EXPR_SELECT,      /* x != 0 ? y : z */
    EXPR_RANDOM,      /* one of RANDOM_VALUES: draw number `raw` for the seed x, y at z, which is */
    EXPR_POSITION,    /* no number, but three of EXPR_INDEX: a page, a row and a column */
    EXPR_RULE         /* never in a node: see with_rule() in ops/common/pointwise.h */
} ExprKind;

typedef struct Expr {
    ExprKind kind;
    int raw;
    double value;
    const Access *access;
    const Index *index;
    const double *entries;
    const struct Expr *args[3]; /* x, y, z; the rest are NULL */
} Expr;

static inline bool expr_folds_row(const Expr *expr) {
    return expr->kind == EXPR_ROW_SUM || expr->kind == EXPR_ROW_MAX;
}

static inline bool expr_is_check(const Expr *expr) {
    return expr->kind == EXPR_CHECK_WHOLE || expr->kind == EXPR_CHECK_INDEX;
}

const Access *access_at(Context *cx, Tensor *tensor, const Index *const *index);
const Access *access_substitute(Context *cx, const Access *access, const Index *const *values);
bool access_is_guarded(const Access *access);
uint32_t access_vars(const Access *access);

const Expr *expr_const(Context *cx, double value);
const Expr *expr_size(Context *cx, double value);
const Expr *expr_load(Context *cx, const Access *access, double fill);
const Expr *expr_index(Context *cx, const Index *index);
const Expr *expr_entry(Context *cx, const double *entries, int count, const Index *index);
const Expr *expr_raw(Context *cx, int raw);
const Expr *expr_unary(Context *cx, ExprKind kind, const Expr *x);
const Expr *expr_binary(Context *cx, ExprKind kind, const Expr *x, const Expr *y);
const Expr *expr_select(Context *cx, const Expr *condition, const Expr *yes, const Expr *no);

/* GELU in its tanh form, which a library may compute in a kernel's place. The second function gives
 * the argument of one, and NULL for any other expression. */
const Expr *expr_tanh_gelu(Context *cx, const Expr *x);
const Expr *expr_under_tanh_gelu(Context *cx, const Expr *expr);

/* The same step of other arguments. */
const Expr *expr_with_args(Context *cx, const Expr *like, const Expr *const *args);

const char *expr_name(ExprKind kind);

/* Rebuilds an expression with each leaf (no args) replaced by what `replace` gives for it. */
typedef const Expr *LeafRewriter(Context *cx, const Expr *leaf, const void *data);
const Expr *expr_rewrite(Context *cx, const Expr *expr, LeafRewriter *replace, const void *data);

/* Appends the distinct subexpressions that `list` lacks, each after its arguments. */
typedef LIST(const Expr *) ExprList;
void expr_collect(Context *cx, const Expr *expr, ExprList *list);
ExprList expr_parts(Context *cx, const Expr *expr); /* the same, in a list of their own */
bool exprs_have(ExprList list, bool (*test)(const Expr *expr));

/* Replaces loop variables, as index_substitute() does. */
const Expr *expr_substitute(Context *cx, const Expr *expr, const Index *const *values);

#endif
