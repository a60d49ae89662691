#include "shape.h"

#include <inttypes.h>
#include <stdio.h>

/* Low enough that counts of bits, and sums of a few, cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 56)

int64_t sp_shape_elements(int dims, const int64_t *shape) {
    int64_t elements = 1;
    bool empty = false;
    for (int d = 0; d < dims; d++) {
        if (shape[d] < 0 || shape[d] > MAX_ELEMENTS / elements)
            return -1;
        empty |= shape[d] == 0;
        elements *= sp_max(shape[d], 1);
    }
    return empty ? 0 : elements;
}

sp_shape_text sp_format_shape(int dims, const int64_t *shape) {
    sp_shape_text out = {"["};
    size_t used = 1;
    for (int d = 0; d < dims && d < SP_MAX_DIMS; d++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 d ? ", " : "", shape[d]);
    out.text[used] = ']';
    return out;
}
