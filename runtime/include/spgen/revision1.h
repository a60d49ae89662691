/* What only the kernels of revision 1 use. Users have committed such files, so this stays. */
#ifndef SPGEN_REVISION1_H
#define SPGEN_REVISION1_H

#include <spgen/program.h>

/* Their argument is an sp_range for each loop variable, an sp_operand for each buffer, and, if they
 * want to know, an int64_t that says whether to accumulate. */
typedef struct {
    int lo, hi;
    int hole_lo, hole_length;
} sp_range;

typedef struct {
    void *data;
    union {
        int64_t stride[SP_MAX_DIMS]; /* of a port */
        int64_t turn[SP_MAX_DIMS];   /* along dims that wrap around */
    };
} sp_operand;

#ifdef SPGEN_KERNEL_H
SP_DEVICE int sp_slot(int position, int64_t turn, unsigned period) {
    return (int)(((unsigned)position + (unsigned)turn) % period);
}

SP_DEVICE int sp_tile(unsigned *block, sp_range range, unsigned tile) {
    const unsigned size = (unsigned)(range.hi - range.lo - range.hole_length);
    const int start = range.lo + sp_fixed_tile(block, size, tile);
    return start < range.hole_lo ? start : start + range.hole_length;
}
#endif

#endif
