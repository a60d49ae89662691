/* A linear layer and the cross-entropy of its logits, which are never all there at once.
 *
 * A tile is the logits of some classes, for all tokens. The forward pass folds each tile into
 * running statistics, and the backward pass computes it again. Tiles of tokens would each add to
 * the whole of the weight's gradient, and the ranks would have to sum that once for each. */
#include <float.h>
#include <math.h>

#include "base/arithmetic.h"
#include "graph/pattern.h"
#include "ops/common/arguments.h"
#include "ops/common/contraction.h"
#include "ops/common/pointwise.h"
#include "ops/common/reduction.h"
#include "ops/common/view.h"

enum {
    USUAL_TILES = 16,
    MAX_TILES = 256,
    LEAST_USUAL_WIDTH = 128, /* classes in a tile */
    MAX_LANES = 128,
    LEAST_STEPS = 32 /* of a lane through a tile, so that the statistics are small beside it */
};

typedef struct {
    Tensor *x, *weight, *bias;
    Tensor *target; /* -1 where it is ignored */
    int64_t classes, width, lanes;
    double smoothing, scale, cap;
    const Expr *most,
        *total; /* for each token: the largest score, and the sum of exp(score - it) */
} Loss;

typedef struct {
    int64_t start;
    Convolution conv;
    Tensor *logits;
} Tile;

/* Lane i folds the classes i, i + lanes, ... So kernels read vectors, and need no sum of a row. */
typedef struct {
    Tensor *most, *total, *wanted; /* the last is the scores' mean under the smoothed target */
} Statistics;

static Tile compute_tile(Tape *tape, const Loss *loss, int64_t start) {
    int64_t width = min64(loss->width, loss->classes - start);
    Tile tile = {start, .conv = {.groups = 1,
                                 .x = loss->x->shape,
                                 .y = shape_resized(&loss->x->shape, 'C', width),
                                 .weight = view_slice(tape, loss->weight, 'o', start, width)}};
    tile.logits = convolve(tape, &tile.conv, loss->x,
                           loss->bias ? view_slice(tape, loss->bias, 'C', start, width) : NULL);
    return tile;
}

/* What the softmax takes, and its slope by the logit. */
typedef struct {
    const Expr *value, *slope;
} Score;

/* The logit is rounded even where fusion does not store it, so that both passes see the same. */
static Score score_at(const Place *place, const Loss *loss, const Tile *tile) {
    Context *cx = place->cx;
    const Expr *logit = expr_as_stored(cx, place_load(place, tile->logits), tile->logits->dtype);
    if (loss->cap == 0)
        return (Score){scaled(cx, logit, loss->scale), expr_const(cx, loss->scale)};
    const Expr *bent = expr_unary(cx, EXPR_TANH, scaled(cx, logit, loss->scale / loss->cap));
    return (Score){scaled(cx, bent, loss->cap),
                   scaled(cx, minus(cx, expr_const(cx, 1), times(cx, bent, bent)), loss->scale)};
}

/* `value` times the smoothed target's share of a class. It chooses, as a score may be infinite. */
static const Expr *by_target(const Place *place, const Loss *loss, const Tile *tile,
                             const Index *column, const Expr *value) {
    Context *cx = place->cx;
    const Expr *number = plus(cx, expr_index(cx, column), expr_size(cx, (double)tile->start));
    const Expr *own = only_if(cx, EXPR_EQUAL, number, place_load(place, loss->target),
                              scaled(cx, value, 1 - loss->smoothing));
    return loss->smoothing == 0
               ? own
               : plus(cx, own, scaled(cx, value, loss->smoothing / (double)loss->classes));
}

/* A window in which each lane runs through a tile. */
typedef struct {
    Node *node;
    Place lane;
    const Index *column;
    const Expr *score;
    const Expr *inside; /* NULL if every column is */
} Sweep;

static Sweep begin_sweep(Graph *graph, const Loss *loss, const Tile *tile) {
    Context *cx = graph->cx;
    Shape shape = shape_resized(&loss->x->shape, 'C', loss->lanes);
    int64_t width = size_of(&tile->logits->shape, 'C');
    Sweep sweep = {graph_add_node(graph, NODE_WINDOW, &shape), .lane = place_in(cx, &shape)};
    const Index *step = node_add_var(graph, sweep.node, 'u', ceil_div(width, loss->lanes));
    sweep.column = index_combine(cx, loss->lanes, step, 1, place_get(&sweep.lane, 'C'));
    Place place = sweep.lane;
    place_set(&place, 'C', sweep.column);
    if (width % loss->lanes) {
        place_set(&place, 'C', index_within(cx, sweep.column, -UNBOUNDED, width));
        sweep.inside =
            expr_binary(cx, EXPR_LESS, expr_index(cx, sweep.column), expr_const(cx, (double)width));
    }
    sweep.score = score_at(&place, loss, tile).value;
    return sweep;
}

static const Expr *fold_sweep(const Sweep *sweep, const Expr *term, double neutral) {
    Context *cx = sweep->lane.cx;
    return node_fold(cx, sweep->node,
                     sweep->inside ? expr_select(cx, sweep->inside, term, expr_const(cx, neutral))
                                   : term);
}

/* It is finite even where all scores so far are minus infinity, so that their powers are 0. */
static Tensor *raise_most(Graph *graph, const Loss *loss, const Tile *tile, Tensor *before) {
    Context *cx = graph->cx;
    Sweep sweep = begin_sweep(graph, loss, tile);
    sweep.node->fold = FOLD_MAX;
    const Expr *least = before ? place_load(&sweep.lane, before) : expr_const(cx, -FLT_MAX);
    return node_store(graph, sweep.node, DTYPE_F32,
                      expr_binary(cx, EXPR_MAX, fold_sweep(&sweep, sweep.score, -INFINITY), least));
}

static const Expr *power_below(Context *cx, const Expr *score, const Expr *most) {
    return expr_unary(cx, EXPR_EXP, minus(cx, score, most));
}

static const Expr *total_below(const Place *lane, const Statistics *statistics, const Expr *most) {
    return times(lane->cx, place_load(lane, statistics->total),
                 power_below(lane->cx, place_load(lane, statistics->most), most));
}

static Statistics absorb_tile(Graph *graph, const Loss *loss, const Tile *tile, Statistics before) {
    Context *cx = graph->cx;
    Statistics after = {.most = raise_most(graph, loss, tile, before.most)};
    Sweep sweep = begin_sweep(graph, loss, tile);
    const Expr *most = place_load(&sweep.lane, after.most);
    const Expr *total = fold_sweep(&sweep, power_below(cx, sweep.score, most), 0);
    const Expr *wanted =
        fold_sweep(&sweep, by_target(&sweep.lane, loss, tile, sweep.column, sweep.score), 0);
    if (before.most) {
        total = plus(cx, total, total_below(&sweep.lane, &before, most));
        wanted = plus(cx, wanted, place_load(&sweep.lane, before.wanted));
    }
    after.total = node_store(graph, sweep.node, DTYPE_F32, total);
    after.wanted = node_store(graph, sweep.node, DTYPE_F32, wanted);
    return after;
}

static const Expr *unless_ignored(const Place *place, const Loss *loss, const Expr *value) {
    Context *cx = place->cx;
    return only_if(cx, EXPR_LESS, expr_const(cx, -1), place_load(place, loss->target), value);
}

static Tensor *join_lanes(Graph *graph, Loss *loss, const Statistics *statistics) {
    Context *cx = graph->cx;
    const Shape *lanes = &statistics->most->shape;
    Place lane = place_in(cx, lanes);
    loss->most = folded(graph, FOLD_MAX, lanes, "C", place_load(&lane, statistics->most));
    loss->total = folded(graph, FOLD_SUM, lanes, "C", total_below(&lane, statistics, loss->most));
    const Expr *wanted = folded(graph, FOLD_SUM, lanes, "C", place_load(&lane, statistics->wanted));
    const Expr *value =
        plus(cx, minus(cx, loss->most, wanted), expr_unary(cx, EXPR_LOG, loss->total));
    Shape shape = shape_resized(lanes, 'C', 1);
    return store_map(graph, &shape, DTYPE_F32, unless_ignored(&lane, loss, value));
}

static Tensor *logits_gradient(Graph *graph, const Loss *loss, const Tile *tile, Tensor *gradient) {
    Context *cx = graph->cx;
    Place place = place_in(cx, &tile->logits->shape);
    Score score = score_at(&place, loss, tile);
    const Expr *probability = times(cx, power_below(cx, score.value, loss->most),
                                    divided(cx, expr_const(cx, 1), loss->total));
    const Expr *wanted = by_target(&place, loss, tile, place_get(&place, 'C'), expr_const(cx, 1));
    const Expr *factor =
        times(cx, unless_ignored(&place, loss, place_load(&place, gradient)), score.slope);
    return store_map(graph, &tile->logits->shape, graph->dtype,
                     times(cx, minus(cx, probability, wanted), factor));
}

/* Each rank joins some channels of all parts, and then takes its rows. Left to the planner, each
 * would join the whole gradient. */
static Tensor *join_weight_gradient(Tape *tape, TensorList parts) {
    Graph *graph = tape->graph;
    if (parts.count == 1)
        return parts.items[0];
    FOR_EACH (part, parts)
        *part = view_renamed(tape, *part, "oC");
    int first = graph->nodes.count;
    Tensor *joined = view_concatenated(tape, parts, 'o');
    for (int i = first; i < graph->nodes.count; i++)
        graph->nodes.items[i]->hint = (Hint){HINT_SHARD, .var = 1};
    Tensor *gradient = view_renamed(tape, joined, "oi");
    gradient->producer->hint = (Hint){HINT_SHARD, .var = 0};
    return gradient;
}

static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Loss *loss = step;
    Graph *graph = tape->graph;
    Context *cx = graph->cx;
    TensorList of_weight = {0};
    TensorList of_bias = {0};
    Tensor *of_x = NULL;
    for (int64_t start = 0; start < loss->classes; start += loss->width) {
        Tile tile = compute_tile(tape, loss, start);
        Tensor *of_logits = logits_gradient(graph, loss, &tile, gradient);
        Place place = place_in(cx, &tile.conv.y);
        if (tape_wants(tape, loss->bias))
            PUSH(cx, of_bias,
                 sum_to(graph, &tile.conv.y, place_load(&place, of_logits),
                        &(Shape){1, "C", {size_of(&tile.conv.y, 'C')}}, DTYPE_F32));
        if (tape_wants(tape, loss->weight))
            PUSH(cx, of_weight, correlate(tape, &tile.conv, loss->x, of_logits));
        if (!tape_wants(tape, loss->x))
            continue;
        Tensor *term = convolve_transposed(tape, &tile.conv, of_logits, NULL);
        DType dtype = start + loss->width < loss->classes ? DTYPE_F32 : tape_dtype(tape, loss->x);
        of_x = of_x ? add_up_now(graph, &term->shape, (TensorList){(Tensor *[]){of_x, term}, 2, 2},
                                 dtype)
                    : term;
    }
    tape_add(tape, loss->x, of_x);
    if (of_weight.count)
        tape_add(tape, loss->weight, join_weight_gradient(tape, of_weight));
    if (of_bias.count)
        tape_add(tape, loss->bias, view_concatenated(tape, of_bias, 'C'));
}

static Tensor *read_target(const Layer *layer, int64_t classes) {
    Context *cx = layer->cx;
    Tensor *given = layer->inputs.items[1];
    Shape tokens = shape_resized(&layer->x->shape, 'C', 1);
    Shape met = tokens;
    layer_check_index(layer, given, classes, "out_features");
    layer_broadcast(layer, &met, &given->shape);
    if (!shapes_equal(&met, &tokens))
        field_fail(layer->fields, "from", "the target, %s, needs one class for each token of %s",
                   shape_text(cx, &given->shape), shape_text(cx, &layer->x->shape));
    Place place = place_in(cx, &given->shape);
    const Expr *target = place_load(&place, given);
    Check check = {layer->origin, SP_CHECK_INDEX, classes};
    Value ignored = field_value(layer->fields, "ignore_index");
    if (ignored.kind == VALUE_NONE)
        return store_map(layer->graph, &given->shape, DTYPE_F32,
                         graph_add_check(layer->graph, check, target));
    int64_t most = MAX_EXACT_INTEGER - 1;
    const Expr *skips =
        expr_binary(cx, EXPR_EQUAL, target,
                    expr_const(cx, (double)field_whole_in(layer->fields, "ignore_index", ignored,
                                                          -most, most)));
    target =
        graph_add_check(layer->graph, check, expr_select(cx, skips, expr_const(cx, 0), target));
    return store_map(layer->graph, &given->shape, DTYPE_F32, minus(cx, target, skips));
}

/* With fewer tokens than channels, all the logits are smaller than the weight. */
static void choose_tiles(const Layer *layer, Loss *loss) {
    int64_t channels = layer_channels(layer);
    int64_t usual = shape_elements(&layer->x->shape) / channels < channels
                        ? 1
                        : loss->classes / max64(channels, LEAST_USUAL_WIDTH);
    int64_t tiles = field_count(layer->fields, "tiles", max64(min64(usual, USUAL_TILES), 1));
    if (tiles > MAX_TILES)
        field_fail(layer->fields, "tiles", "'tiles' has a limit of %d", MAX_TILES);
    int64_t width = ceil_div(loss->classes, tiles);
    loss->lanes = min64(max64(power_of_two_above(width / LEAST_STEPS), VECTOR_WIDTH), MAX_LANES);
    loss->width = round_up(width, loss->lanes);
}

static void read_numbers(const Layer *layer, Loss *loss) {
    const Fields *fields = layer->fields;
    loss->smoothing = field_number(fields, "label_smoothing", 0);
    loss->scale = field_number(fields, "scale", 1);
    loss->cap = field_number(fields, "softcap", 0);
    if (!(loss->smoothing >= 0 && loss->smoothing <= 1))
        field_fail(fields, "label_smoothing", "'label_smoothing' must be from 0 to 1");
    if (!isfinite(loss->scale))
        field_fail(fields, "scale", "'scale' must be finite");
    if (!isfinite(loss->cap) || loss->cap < 0)
        field_fail(fields, "softcap", "'softcap' must be finite, and not negative");
}

static Tensor *lower(Layer *layer) {
    Loss loss = {layer->x, .classes = field_count(layer->fields, "out_features", NO_DEFAULT)};
    choose_tiles(layer, &loss);
    read_numbers(layer, &loss);
    loss.target = read_target(layer, loss.classes);
    loss.weight =
        layer_weight(layer, "weight", &(Shape){2, "oi", {loss.classes, layer_channels(layer)}});
    loss.bias = layer_bias(layer, loss.classes, true);
    Statistics statistics = {0};
    for (int64_t start = 0; start < loss.classes; start += loss.width) {
        Tile tile = compute_tile(layer->tape, &loss, start);
        statistics = absorb_tile(layer->graph, &loss, &tile, statistics);
    }
    Tensor *result = join_lanes(layer->graph, &loss, &statistics);
    return tape_record(layer->tape, result, adjoint, &loss, sizeof loss);
}

static const Field fields[] = {
    {"out_features", FIELD_WHOLE, .required = true, .help = "the number of classes"},
    {"bias", FIELD_FLAG, .help = "whether to add a bias; by default true"},
    {"ignore_index", FIELD_WHOLE, .help = "a target that gives no loss and no gradient"},
    {"label_smoothing", FIELD_NUMBER,
     .help = "the share of the target that all classes have alike"},
    {"scale", FIELD_NUMBER, .help = "multiplies the logits"},
    {"softcap", FIELD_NUMBER, .help = "a scaled logit x becomes softcap * tanh(x / softcap)"},
    {"tiles", FIELD_WHOLE, .help = "in how many parts at most the logits are computed"},
    WEIGHT_NAME_FIELD,
    BIAS_NAME_FIELD,
    {0},
};

const Op cross_entropy_ops[] = {
    {"linear_cross_entropy", lower, fields,
     .help = "each token's loss under a linear layer's logits, from [x, target]", .inputs = 2,
     .gives_f32 = true},
    {0},
};
