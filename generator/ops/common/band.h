/* Resizing one axis by a banded matrix that is known when generating: interpolation, and adaptive
 * pooling. The band follows a straight line, so a rank reads only a halo, and its weights are a
 * constant table. Its gradient is the transposed band. */
#ifndef SPGEN_OPS_COMMON_BAND_H
#define SPGEN_OPS_COMMON_BAND_H

#include "ops/common/arguments.h"

typedef struct {
    int64_t row, column; /* a position of the result, and one of the input */
    double weight;
} BandEntry;

typedef struct {
    char letter;
    int64_t rows, columns;
    double slope; /* roughly how many columns the band moves for each row */
    LIST(BandEntry) entries;
    bool maximum; /* a row takes the largest of its columns, not their weighted sum */
} Band;

/* Entries at one place add up. A column outside the axis stands for the nearest inside. */
void band_add(const Layer *layer, Band *band, int64_t row, int64_t column, double weight);

/* The windows of adaptive pooling, as means. */
Band band_of_windows(const Layer *layer, char letter, int64_t rows);

/* Applies bands along several axes, the last one first, rounding only at the end. */
Tensor *bands_apply(const Layer *layer, const Band *bands, int count);

#endif
