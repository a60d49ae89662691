/* Padding at the end of an axis. Along a stream that end is not known until the stream finishes. */
#ifndef SPGEN_GRAPH_ENDING_H
#define SPGEN_GRAPH_ENDING_H

#include "graph/graph.h"

/* If the index is padded at its end (see index_padded()), the same with an INDEX_END of that
 * number in place of the declared size; else the index itself. */
const Index *index_open_end(Context *cx, const Index *index, int number);

/* The reverse, for all of a node's reads: each end is at lengths[its number]. */
Node node_close_ends(Context *cx, const Node *node, const int64_t *lengths);

/* x, reflected at position size - 1. */
const Index *index_mirror(Context *cx, const Index *x, int64_t size, int64_t overhang);

#endif
