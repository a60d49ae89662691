/* The three products of a convolution y = weight * x. A linear layer is one with no window, and a
 * transposed convolution runs from y to x. Each is the others' gradient. */
#ifndef SPGEN_OPS_COMMON_CONTRACTION_H
#define SPGEN_OPS_COMMON_CONTRACTION_H

#include "ops/common/window.h"

typedef struct {
    Window window;
    int64_t groups;
    Shape x, y;
    Tensor *weight; /* [y's channels, x's channels / groups, taps...] */
    Hint hint;
} Convolution;

/* The bias may be NULL. Results have the model's dtype, and the weight's gradient is f32. */
Tensor *convolve(Tape *tape, const Convolution *conv, Tensor *x, Tensor *bias);
Tensor *convolve_transposed(Tape *tape, const Convolution *conv, Tensor *y, Tensor *bias);
Tensor *correlate(Tape *tape, const Convolution *conv, Tensor *x, Tensor *y);

#endif
