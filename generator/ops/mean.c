/* The mean over whole axes. */
#include "ops/common/arguments.h"

typedef struct {
    Tensor *x;
    double share; /* of one element */
} Mean;

static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Mean *mean = step;
    Place place = place_in(tape->graph->cx, &mean->x->shape);
    const Expr *value = averaged(place.cx, place_load(&place, gradient), mean->share);
    tape_add(tape, mean->x,
             store_map(tape->graph, &mean->x->shape, tape_dtype(tape, mean->x), value));
}

static Tensor *lower(Layer *layer) {
    Graph *graph = layer->graph;
    const char *over = layer_over(layer, 0);
    Shape shape = layer->x->shape;
    for (const char *at = over; *at; at++)
        shape = shape_resized(&shape, *at, 1);
    Node *node = graph_add_node(graph, NODE_REDUCE, &shape);
    Place place = place_in(layer->cx, &shape);
    for (const char *at = over; *at; at++)
        place_set(&place, *at, node_add_var(graph, node, *at, size_of(&layer->x->shape, *at)));

    Mean mean = {layer->x,
                 (double)shape_elements(&shape) / (double)shape_elements(&layer->x->shape)};
    const Expr *sum = node_fold(layer->cx, node, place_load(&place, layer->x));
    Tensor *result = node_store(graph, node, graph->dtype, averaged(layer->cx, sum, mean.share));
    return tape_record(layer->tape, result, adjoint, &mean, sizeof mean);
}

static const Key keys[] = {OVER_ALL_KEY, {0}};

const Op mean_ops[] = {
    {"mean", lower, keys, .help = "the mean over axes, which stay with size 1"},
    {0},
};
