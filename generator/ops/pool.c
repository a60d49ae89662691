/* Maximum and average pooling. */
#include <math.h>

#include "ops/common/window.h"

/* The gradient numbers a window's taps in f32. */
#define MAX_POOL_TAPS 0x1p24

typedef struct {
    Window window;
    Tensor *x, *y;
    bool maximum;
} Pool;

static double count_taps(const Window *window) {
    double count = 1;
    for (int i = 0; i < window->count; i++)
        count *= (double)window->along[i].kernel;
    return count;
}

/* A window over y, and the element of x that it meets. */
static const Expr *slide_over(Graph *graph, Node *node, const Pool *pool, const Index **taps) {
    Shape shape = node_shape(node);
    Place place = place_in(graph->cx, &shape);
    for (int i = 0; i < pool->window.count; i++)
        taps[i] = add_taps(graph, node, i, pool->window.along[i].kernel);
    window_move(&pool->window, &pool->x->shape, taps, &place);
    node->fold = pool->maximum ? FOLD_MAX : FOLD_SUM;
    return expr_load(graph->cx, place_access(&place, pool->x), pool->maximum ? -INFINITY : 0);
}

/* A positive number for each tap, the first tap's being the largest. */
static const Expr *rank_of(Context *cx, const Window *window, const Index *const *taps) {
    const Index *flat = index_const(cx, 0);
    for (int i = 0; i < window->count; i++)
        flat = index_combine(cx, window->along[i].kernel, flat, 1, taps[i]);
    return expr_index(cx, index_affine(cx, flat, -1, (int64_t)count_taps(window)));
}

static const Expr *only_if(Context *cx, ExprKind test, const Expr *a, const Expr *b,
                           const Expr *value) {
    return expr_select(cx, expr_binary(cx, test, a, b), value, expr_const(cx, 0));
}

/* The rank of each window's first maximum. */
static Tensor *find_winners(Graph *graph, const Pool *pool) {
    Context *cx = graph->cx;
    Node *node = graph_add_node(graph, NODE_WINDOW, &pool->y->shape);
    Place place = place_in(cx, &pool->y->shape);
    const Index *taps[MAX_WINDOW_AXES] = {0};
    const Expr *element = slide_over(graph, node, pool, taps);
    const Expr *rank = only_if(cx, EXPR_EQUAL, element, place_load(&place, pool->y),
                               rank_of(cx, &pool->window, taps));
    return node_store(graph, node, DTYPE_F32, node_fold(cx, node, rank));
}

/* Each element of x collects from the windows that hold it. */
static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Pool *pool = step;
    const Window *window = &pool->window;
    Graph *graph = tape->graph;
    Context *cx = graph->cx;
    Tensor *winners = pool->maximum ? find_winners(graph, pool) : NULL;
    Node *node = graph_add_node(graph, NODE_WINDOW, &pool->x->shape);
    Place place = place_in(cx, &pool->x->shape);
    const Index *taps[MAX_WINDOW_AXES] = {0};
    for (int i = 0; i < window->count; i++) {
        char letter = window->along[i].letter;
        Phases phases = phases_of(cx, &window->along[i], size_of(&pool->x->shape, letter),
                                  place_get(&place, letter));
        const Index *step_index = add_taps(graph, node, i, phases.steps);
        taps[i] = phases_tap(cx, &phases, phases.phase, step_index);
        place_set(
            &place, letter,
            phases_source(cx, &phases, size_of(&pool->y->shape, letter), phases.row, step_index));
    }
    const Expr *term = place_load(&place, gradient);
    if (winners)
        term =
            only_if(cx, EXPR_EQUAL, place_load(&place, winners), rank_of(cx, window, taps), term);
    for (int i = 0; i < window->count; i++)
        if (window->along[i].kernel % window->along[i].stride)
            term = only_if(cx, EXPR_LESS, expr_index(cx, taps[i]),
                           expr_const(cx, (double)window->along[i].kernel), term);
    const Expr *sum = scaled(cx, node_fold(cx, node, term), winners ? 1 : 1 / count_taps(window));
    tape_add(tape, pool->x, node_store(graph, node, tape_dtype(tape, pool->x), sum));
}

static Window read_window(const Layer *layer) {
    const char *over = layer_over(layer, layer->op->variant);
    Window window = window_read(layer, over, true);
    window_read_padding(layer, over, &window, false);
    for (const Slide *slide = window.along; slide < window.along + window.count; slide++)
        if (slide->padding.before > slide->kernel / 2)
            key_fail(layer->keys, "padding",
                     "a pool's padding (%" PRId64 ") can be at most half its kernel (%" PRId64 ")",
                     slide->padding.before, slide->kernel);
    if (count_taps(&window) > MAX_POOL_TAPS)
        key_fail(layer->keys, "kernel_size",
                 "the window has more than the limit of %.0f elements; 'mean' takes whole axes",
                 MAX_POOL_TAPS);
    return window;
}

static Tensor *lower_pool(const Layer *layer, bool maximum) {
    Graph *graph = layer->graph;
    Pool pool = {read_window(layer), layer->x, .maximum = maximum};
    Shape shape = window_result(layer, &pool.window);
    Node *node = graph_add_node(graph, NODE_WINDOW, &shape);
    const Index *taps[MAX_WINDOW_AXES] = {0};
    const Expr *folded = node_fold(layer->cx, node, slide_over(graph, node, &pool, taps));
    pool.y = node_store(graph, node, graph->dtype,
                        scaled(layer->cx, folded, maximum ? 1 : 1 / count_taps(&pool.window)));
    return tape_record(layer->tape, pool.y, adjoint, &pool, sizeof pool);
}

static Tensor *lower_max(Layer *layer) {
    return lower_pool(layer, true);
}

static Tensor *lower_average(Layer *layer) {
    return lower_pool(layer, false);
}

static const Key keys[] = {
    KERNEL_SIZE_KEY,
    {"stride", KEY_NUMBERS, .help = "the step between windows; by default the kernel's size"},
    {"padding", KEY_NUMBERS, .help = "the positions added at both ends"},
    OVER_LAST_KEY,
    {0},
};

const Op pool_ops[] = {
    {"max_pool1d", lower_max, keys, .help = "maximum of windows along one axis", .variant = 1},
    {"max_pool2d", lower_max, keys, .help = "maximum of windows along two axes", .variant = 2},
    {"max_pool3d", lower_max, keys, .help = "maximum of windows along three axes", .variant = 3},
    {"avg_pool1d", lower_average, keys, .help = "mean of windows along one axis", .variant = 1},
    {"avg_pool2d", lower_average, keys, .help = "mean of windows along two axes", .variant = 2},
    {"avg_pool3d", lower_average, keys, .help = "mean of windows along three axes", .variant = 3},
    {0},
};
