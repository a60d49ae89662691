/* Short ways to write a node's expressions and accesses. */
#ifndef SPGEN_OPS_COMMON_FORMULA_H
#define SPGEN_OPS_COMMON_FORMULA_H

#include "graph/algebra.h"
#include "graph/graph.h"

/* Times the share of one element in a mean, which depends on the job's size. */
static inline const Expr *averaged(Context *cx, const Expr *x, double share) {
    return share == 1 ? x : times(cx, x, expr_size(cx, share));
}

static inline const Expr *shifted(Context *cx, const Expr *x, double offset) {
    return plus(cx, x, expr_const(cx, offset));
}

static inline const Expr *at_most(Context *cx, const Expr *x, const Expr *y) {
    return plus(cx, expr_binary(cx, EXPR_LESS, x, y), expr_binary(cx, EXPR_EQUAL, x, y));
}

static inline const Expr *sign_of(Context *cx, const Expr *x) {
    const Expr *zero = expr_const(cx, 0);
    return minus(cx, expr_binary(cx, EXPR_LESS, zero, x), expr_binary(cx, EXPR_LESS, x, zero));
}

/* `value` where the comparison of a with b holds, and else 0. */
static inline const Expr *only_if(Context *cx, ExprKind test, const Expr *a, const Expr *b,
                                  const Expr *value) {
    return expr_select(cx, expr_binary(cx, test, a, b), value, expr_const(cx, 0));
}

/* Which element of a window gets the gradient of its maximum: the first that equals it, or the last
 * NaN. Given ranks that are positive and fall along the window, it has the rank that is the
 * absolute value of the largest claim. */
const Expr *claim_to_maximum(Context *cx, const Expr *element, const Expr *maximum,
                             const Expr *rank);

/* The size of the axis with that letter; 1 if there is none. */
int64_t size_of(const Shape *shape, char letter);

Shape shape_resized(const Shape *shape, char letter, int64_t size);
Shape shape_renamed(const Shape *shape, char old, char letter); /* as it is, if it lacks `old` */
Shape shape_inserted(const Shape *shape, int position, const Shape *more);
Shape shape_beyond(const Shape *shape, const Shape *other); /* its axes that are longer */
bool shapes_equal(const Shape *a, const Shape *b);

/* The digit of radix `size` whose unit is `unit`, in a number below `total`. */
const Index *index_digit(Context *cx, const Index *number, int64_t unit, int64_t size,
                         int64_t total);

enum { LETTER_COUNT = 'z' - 'A' + 1 };

/* An index for each letter: where to read tensors, whatever the order of their axes. */
typedef struct {
    Context *cx;
    const Index *index[LETTER_COUNT];
    bool broadcasts[LETTER_COUNT]; /* an axis of size 1 is read at 0 */
} Place;

/* Variables 0, 1, ... for the axes of a node's shape. */
Place place_in(Context *cx, const Shape *shape);

/* 0 for a letter that the place lacks. */
const Index *place_get(const Place *place, char letter);
void place_set(Place *place, char letter, const Index *index);

/* Reads these axes as the digits of one number, slowest first. */
void place_set_digits(Place *place, const Shape *axes, const Index *number);

const Access *place_access(const Place *place, Tensor *tensor);
const Expr *place_load(const Place *place, Tensor *tensor);

/* The sum of `term` over a node's summed variables. If it has none, it becomes a map. */
const Expr *node_fold(Context *cx, Node *node, const Expr *term);

/* A new tensor that holds `value` at each point of `shape`. It records no gradient. */
Tensor *store_map(Graph *graph, const Shape *shape, DType dtype, const Expr *value);

#endif
