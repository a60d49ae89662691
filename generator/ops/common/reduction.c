#include "ops/common/reduction.h"

#include <string.h>

/* A reduction gives a block to each row of its result, which a short row of channels would leave
 * idle. A window gives it a thread. */
enum { MAX_WINDOW_CHANNELS = 256 };

const Expr *fold_axes(Graph *graph, Fold fold, const Shape *space, const char *over,
                      const Expr *term, Node **node) {
    Context *cx = graph->cx;
    Shape shape = *space;
    for (const char *at = over; *at; at++)
        shape = shape_resized(&shape, *at, 1);
    bool short_rows = strcmp(over, "C") == 0 && size_of(space, 'C') <= MAX_WINDOW_CHANNELS;
    *node = graph_add_node(graph, short_rows ? NODE_WINDOW : NODE_REDUCE, &shape);
    (*node)->fold = *over ? fold : FOLD_SUM;
    const Index *vars[MAX_VARS] = {0};
    for (const char *at = over; *at; at++)
        vars[shape_find(space, *at)] = node_add_var(graph, *node, *at, size_of(space, *at));
    return node_fold(cx, *node, expr_substitute(cx, term, vars));
}

const Expr *folded(Graph *graph, Fold fold, const Shape *space, const char *over,
                   const Expr *term) {
    Node *node = NULL;
    const Expr *value = fold_axes(graph, fold, space, over, term, &node);
    Place place = place_in(graph->cx, space);
    return place_load(&place, node_store(graph, node, DTYPE_F32, value));
}

typedef struct {
    Tensor *x;
    double share; /* of one element */
} Sum;

static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Sum *sum = step;
    Place place = place_in(tape->graph->cx, &sum->x->shape);
    const Expr *value = averaged(place.cx, place_load(&place, gradient), sum->share);
    tape_add(tape, sum->x, store_map(tape->graph, &sum->x->shape, tape_dtype(tape, sum->x), value));
}

Tensor *reduce_sum(Tape *tape, Tensor *x, const char *over, bool mean, DType dtype) {
    Graph *graph = tape->graph;
    Place place = place_in(graph->cx, &x->shape);
    Node *node = NULL;
    const Expr *total = fold_axes(graph, FOLD_SUM, &x->shape, over, place_load(&place, x), &node);
    Shape shape = node_shape(node);
    Sum sum = {x, mean ? (double)shape_elements(&shape) / (double)shape_elements(&x->shape) : 1};
    Tensor *result = node_store(graph, node, dtype, averaged(graph->cx, total, sum.share));
    return tape_record(tape, result, adjoint, &sum, sizeof sum);
}
