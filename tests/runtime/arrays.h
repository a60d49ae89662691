/* Small four-dimensional arrays on the host, and their copies on the device. */
#ifndef SPGEN_TESTS_RUNTIME_ARRAYS_H
#define SPGEN_TESTS_RUNTIME_ARRAYS_H

#include "testing.h"
#include <spgen/collectives.h>

enum { DIMS = 4, MAX_VALUES = 4096 };

typedef struct {
    int64_t shape[DIMS];
    double values[MAX_VALUES];
} Array;

int64_t array_count(const Array *array);

/* Each element holds its own index, counted from 1. */
Array array_indexed(const int64_t *shape);

/* The shape of `like`, with seeded multiples of `step`, from -bound to bound of them. */
Array array_random(const Array *like, uint64_t seed, int64_t bound, double step);

/* The positions of `span` along `dim`, then its padding. Outside the array, they wrap or are `pad`.
 */
Array array_window(const Array *array, int dim, sp_span span, bool periodic, double pad);

/* As `dtype` would hold it. */
Array array_rounded(const Array *array, sp_dtype dtype);

double array_dot(const Array *a, const Array *b);
void assert_arrays_equal(const Array *actual, const Array *expected);

/* A strided view has its dims out of order, gaps between its rows, and an odd start. */
sp_view upload(const Array *array, sp_dtype dtype, bool strided);

/* A view with the shape of `like`, and none of the values that tests use. */
sp_view blank(const Array *like, sp_dtype dtype, bool strided);

/* Also checks that the gaps are untouched. */
Array download(const sp_view *view);

void free_uploads(void);

#endif
