#include "spec/convert.h"

static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    tape_add(tape, *(Tensor *const *)step, gradient);
}

/* The rounding to an integer is part of the value, since fusion may never store it. */
Tensor *convert(Tape *tape, Tensor *source, DType dtype) {
    if (source->dtype == dtype)
        return source;
    Graph *graph = tape->graph;
    Context *cx = graph->cx;
    Node *node = graph_add_node(graph, NODE_MAP, &source->shape);
    const Expr *value = expr_load(cx, node_access(graph, node, source), 0);
    if (dtype == DTYPE_BOOL)
        value = expr_select(cx, value, expr_const(cx, 1), expr_const(cx, 0));
    else if (dtype_is_integer(dtype) && !dtype_is_integer(source->dtype))
        value = expr_unary(cx, EXPR_TRUNC, value);
    return tape_record(tape, node_store(graph, node, dtype, value), adjoint, (const void *)&source,
                       sizeof(Tensor *));
}
