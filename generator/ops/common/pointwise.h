/* Maps whose gradients are derived from their expressions, and sums that undo a broadcast. */
#ifndef SPGEN_OPS_COMMON_POINTWISE_H
#define SPGEN_OPS_COMMON_POINTWISE_H

#include "ops/common/formula.h"
#include "spec/tape.h"

/* Stores `value` at each point of `shape`. Its loads must come from place_in(shape), unchanged;
 * to read elsewhere, load a view. */
Tensor *pointwise(Tape *tape, const Shape *shape, DType dtype, const Expr *value);

/* Sums `term`, written for place_in(space), over the axes that `target` lacks or broadcasts. */
Tensor *sum_to(Graph *graph, const Shape *space, const Expr *term, const Shape *target,
               DType dtype);

/* Adds to the gradient of `tensor`, if it needs one, the sum of `term` down to its shape. */
void add_gradient(Tape *tape, const Tensor *tensor, const Shape *space, const Expr *term);

#endif
