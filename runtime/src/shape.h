/* Small arithmetic on sizes and shapes. */
#ifndef SPGEN_RUNTIME_SHAPE_H
#define SPGEN_RUNTIME_SHAPE_H

#include <spgen/dtype.h>

static inline int64_t sp_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t sp_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t sp_divide_up(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

/* -1 if a size is negative, or if the sizes other than 0 multiply to more than any memory holds. */
int64_t sp_shape_elements(int dims, const int64_t *shape);

typedef struct {
    char text[SP_MAX_DIMS * 22 + 3];
} sp_shape_text;

/* "[2, 3]" */
sp_shape_text sp_format_shape(int dims, const int64_t *shape);

#endif
