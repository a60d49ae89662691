/* The product of two tensors that meet by letter, summed over some of their axes. */
#ifndef SPGEN_OPS_COMMON_PRODUCT_H
#define SPGEN_OPS_COMMON_PRODUCT_H

#include "ops/common/formula.h"

/* Both have all of each axis in `summed`, and `shape` has at most one position of it. It records no
 * gradient. */
Tensor *multiply(Graph *graph, Tensor *a, Tensor *b, const char *summed, const Shape *shape,
                 DType dtype);

/* Sums over the axes of `a` that `shape` lacks or broadcasts, which is what a gradient needs. */
Tensor *multiply_to(Graph *graph, Tensor *a, Tensor *b, const Shape *shape, DType dtype);

#endif
