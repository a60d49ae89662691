/* Runs a graph on whole tensors in f64, one element at a time. It shares nothing with the planner
 * or the kernels, and fails on a read that is out of range. What is not yet written is NaN. */
#ifndef SPGEN_TESTS_SPEC_INTERPRET_H
#define SPGEN_TESTS_SPEC_INTERPRET_H

#include "graph/graph.h"

/* The elements of each tensor, by its id, dense in the order of its axes. */
typedef struct {
    const Graph *graph;
    double **data;
} Memory;

/* Inputs and weights start as seeded noise that depends on their names; variances are positive. */
Memory memory_create(const Graph *graph, uint64_t seed);

/* The input, output or weight of that name, or NULL. */
Tensor *find_tensor(const Graph *graph, const char *name);

/* Runs the nodes up to those of phase `last`. */
void interpret(const Memory *memory, Phase last);

/* Where the element at a tensor's coordinates `at` is held. */
typedef double *Locator(void *data, const Tensor *tensor, const int64_t *at);

/* The locator for a Memory. */
double *memory_element(void *data, const Tensor *tensor, const int64_t *at);

typedef struct {
    Locator *source, *target;
    void *data;
} Elements;

/* Runs one node with each variable v in box[v]. */
void interpret_box(Context *cx, const Elements *elements, const Node *node, const Span *box);

#endif
