/* Upsampling by whole factors. */
#include "ops/common/arguments.h"
#include "ops/common/view.h"

enum { NEAREST, LINEAR };

static Tensor *repeat(const Layer *layer, const char *over, const int64_t *factors) {
    Context *cx = layer->cx;
    View view = view_of(cx, layer->x);
    for (int i = 0; over[i]; i++) {
        int axis = shape_find(&view.shape, over[i]);
        if (factors[i] == 1)
            continue;
        view.shape.size[axis] *= factors[i];
        view.index[axis] = index_div(cx, view.index[axis], factors[i]);
        view.inverse[axis] = index_combine(cx, factors[i], view.inverse[axis], 1,
                                           view_add_copies(cx, &view, factors[i]));
    }
    return view_apply(layer->tape, &view);
}

/* Linear interpolation along one axis. */
typedef struct {
    Tensor *x;
    char letter;
    int64_t factor;
} Stretch;

/* Where a position of the result lies in x, in units of 1 / (2 * factor). */
static const Index *source_of(Context *cx, const Stretch *stretch, const Index *position) {
    return index_affine(cx, position, 2, 1 - stretch->factor);
}

/* x[p] weighs on the positions whose source lies less than 1 away, the more the nearer. */
static void stretch_adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Stretch *stretch = step;
    Graph *graph = tape->graph;
    Context *cx = graph->cx;
    int64_t size = size_of(&stretch->x->shape, stretch->letter);
    int64_t one = 2 * stretch->factor;
    Node *node = graph_add_node(graph, NODE_WINDOW, &stretch->x->shape);
    Place place = place_in(cx, &stretch->x->shape);
    const Index *own = place_get(&place, stretch->letter);
    const Index *reader = index_affine(
        cx, index_combine(cx, stretch->factor, own, 1, node_add_var(graph, node, 'u', one)), 1,
        -(stretch->factor / 2));
    const Index *source = index_clamp(cx, source_of(cx, stretch, reader), 0, one * (size - 1) + 1);
    const Index *distance = index_abs(cx, index_combine(cx, 1, source, -one, own));
    place_set(&place, stretch->letter, index_within(cx, reader, 0, size * stretch->factor));
    const Expr *term = times(cx, place_load(&place, gradient),
                             expr_index(cx, index_affine(cx, distance, -1, one)));
    const Expr *sum = scaled(cx, node_fold(cx, node, term), 1 / (double)one);
    tape_add(tape, stretch->x, node_store(graph, node, tape_dtype(tape, stretch->x), sum));
}

static Tensor *interpolate_axis(Tape *tape, const Stretch *stretch, DType dtype) {
    Context *cx = tape->graph->cx;
    int64_t size = size_of(&stretch->x->shape, stretch->letter);
    int64_t one = 2 * stretch->factor;
    Shape shape = shape_resized(&stretch->x->shape, stretch->letter, size * stretch->factor);
    Place place = place_in(cx, &shape);
    const Index *source = source_of(cx, stretch, place_get(&place, stretch->letter));
    const Index *below = index_div(cx, source, one);
    const Expr *share = scaled(cx, expr_index(cx, index_mod(cx, source, one)), 1 / (double)one);

    place_set(&place, stretch->letter, index_clamp(cx, below, 0, UNBOUNDED));
    const Expr *low =
        times(cx, place_load(&place, stretch->x), minus(cx, expr_const(cx, 1), share));
    place_set(&place, stretch->letter,
              index_clamp(cx, index_affine(cx, below, 1, 1), -UNBOUNDED, size));
    const Expr *high = times(cx, place_load(&place, stretch->x), share);
    Tensor *result = store_map(tape->graph, &shape, dtype, plus(cx, low, high));
    return tape_record(tape, result, stretch_adjoint, stretch, sizeof *stretch);
}

static Tensor *interpolate_axes(const Layer *layer, const char *over, const int64_t *factors) {
    int last = -1;
    for (int i = 0; over[i]; i++)
        last = factors[i] > 1 ? i : last;
    Tensor *result = layer->x;
    for (int i = 0; i <= last; i++)
        if (factors[i] > 1)
            result = interpolate_axis(layer->tape, &(Stretch){result, over[i], factors[i]},
                                      i == last ? layer->graph->dtype : DTYPE_F32);
    return result;
}

static const Choice modes[] = {
    {"nearest", NEAREST}, {"nearest-exact", NEAREST}, {"linear", LINEAR},
    {"bilinear", LINEAR}, {"trilinear", LINEAR},      {0},
};

static Tensor *lower(Layer *layer) {
    const char *over = layer_over(layer, 0);
    int64_t factors[MAX_SPEC_AXES];
    for (int i = 0; i < MAX_SPEC_AXES; i++)
        factors[i] = NO_DEFAULT;
    layer_sizes(layer, "scale_factor", over, factors);
    bool linear = key_choice(layer->keys, "mode", modes, NEAREST) == LINEAR;
    return (linear ? interpolate_axes : repeat)(layer, over, factors);
}

static const Key keys[] = {
    {"scale_factor", KEY_NUMBERS, .required = true, .help = "a whole factor, or one per axis"},
    {"mode", KEY_CHOICE, .choices = modes, .help = "nearest, or linear with corners not aligned"},
    OVER_ALL_KEY,
    {0},
};

const Op upsample_ops[] = {
    {"upsample", lower, keys, .help = "repeats or interpolates", .aliases = {"interpolate"}},
    {0},
};
