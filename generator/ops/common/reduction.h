/* Folding whole axes, which stay with size 1. */
#ifndef SPGEN_OPS_COMMON_REDUCTION_H
#define SPGEN_OPS_COMMON_REDUCTION_H

#include "ops/common/formula.h"
#include "spec/tape.h"

/* Adds a node that folds `term`, written for place_in(space), and gives what it is to store. */
const Expr *fold_axes(Graph *graph, Fold fold, const Shape *space, const char *over,
                      const Expr *term, Node **node);

/* The same, stored in f32 and loaded at place_in(space). It records no gradient. */
const Expr *folded(Graph *graph, Fold fold, const Shape *space, const char *over, const Expr *term);

/* The sum or the mean of a tensor, with its gradient. */
Tensor *reduce_sum(Tape *tape, Tensor *x, const char *over, bool mean, DType dtype);

#endif
