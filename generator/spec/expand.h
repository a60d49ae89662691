/* Runs a spec's layers and blocks, which adds their nodes to a graph. */
#ifndef SPGEN_SPEC_EXPAND_H
#define SPGEN_SPEC_EXPAND_H

#include "spec/document.h"

/* One pass over a document. */
typedef struct {
    Graph *graph;
    Tape tape;
    Scope top; /* the top-level params */
    Table weights;
    Table results;            /* the last result of each path */
    LIST(SpecLayer) finished; /* every named layer, in order */
    SpecOpList ops;
    TensorList op_results;
    int layer_count, depth;
    int64_t work;
} Expansion;

/* The spec's or one block use's labels and params. */
typedef struct {
    Scope scope;
    const char *path;
    Table labels;
    Tensor *last;
} Frame;

void expand_layers(Expansion *expansion, Frame *frame, const StatementList *layers);

Tensor *frame_find(const Frame *frame, const Tree *label);

#endif
