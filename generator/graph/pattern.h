/* Which accesses can move a vector of channels at a time. */
#ifndef SPGEN_GRAPH_PATTERN_H
#define SPGEN_GRAPH_PATTERN_H

#include "graph/graph.h"

enum { VECTOR_WIDTH = 8 }; /* channels that a thread handles at once */

/* How an access moves while `var` runs over an aligned vector of its values. */
typedef enum { VECTOR_UNIFORM, VECTOR_CONTIGUOUS, VECTOR_SCATTERED } VectorPattern;
VectorPattern access_pattern(const Access *access, int var);
VectorPattern index_pattern(const Index *index, int var);

/* Whether an access reads aligned vectors all the same, as `var` runs over several of a weight's
 * axes in the order in which they are stored. */
bool flattens_weight(Context *cx, const Access *access, const int64_t *strides, int var);

/* An access that only reorders the elements of each vector, as rope's pairs do: element i is
 * element `order` of the vector that `straight` reads, with i for the variable. */
typedef struct {
    const Access *straight; /* NULL: it is no such access */
    const Index *order;
} Swizzle;

Swizzle find_swizzle(Context *cx, const Access *access, int var);

/* Whether each step of `var` is one channel further, and no guard minds it. The tensor has a C. */
bool runs_along_channels(Context *cx, const Access *access, int var);

#endif
