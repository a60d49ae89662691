/* Changing a tensor's dtype. */
#ifndef SPGEN_SPEC_CONVERT_H
#define SPGEN_SPEC_CONVERT_H

#include "spec/tape.h"

/* Gives the tensor itself if it has that dtype. An integer is rounded towards zero. */
Tensor *convert(Tape *tape, Tensor *source, DType dtype);

#endif
