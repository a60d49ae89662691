/* Weight gradients of convolutions on Hopper's wgmma, with up to 3 x 3 taps from one patch.
 *
 * A block has 64 filters and a tile of input channels, and a warpgroup for each row of taps. A
 * stage holds the gradient at 8 x 16 positions and the patch of input under them, both in planes of
 * 16 bytes a position, which wgmma reads transposed. A product sums one line of 16 positions, so
 * the order of the sum is not that of kernels/correlate/. */
#ifndef SPGEN_KERNELS_CORRELATE_WGMMA_H
#define SPGEN_KERNELS_CORRELATE_WGMMA_H

#include "kernels/wgmma.h"

enum { LINES = 8 }; /* in a stage */

/* The input is read at var + dilation * tap. */
typedef struct {
    int var, tap;
    int taps, dilation;
    int slots; /* of the patch, along it */
} PatchAxis;

typedef struct {
    PatchAxis down, across;
    int stages;
} CorrelatePatch;

/* Odd, so that the planes start in different banks. */
static inline int odd_pitch(int slots) {
    return slots | 1;
}

/* text.c */
void describe_wgmma_correlation(Kernel *kernel, const Plan *plan);
const char *write_wgmma_correlation(Kernel *kernel);

#endif
