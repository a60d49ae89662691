/* Scaled dot-product attention, with heads packed in C. See Attention in graph/graph.h. */
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "ops/common/arguments.h"
#include "ops/common/pointwise.h"
#include "ops/common/view.h"

typedef struct {
    Tensor *q, *k, *v;
    Shape queries, keys; /* the sequence axes, slowest first */
    int64_t heads, kv_heads;
    Attention settings;
    Tensor *result, *log_sums; /* by head */
} Attend;

static int64_t head_size(const Tensor *tensor, int64_t heads) {
    return size_of(&tensor->shape, 'C') / heads;
}

static Shape by_head(Shape tokens, int64_t heads, int64_t width) {
    shape_append(&tokens, 'h', heads);
    shape_append(&tokens, 'C', width);
    return tokens;
}

static Node *add_node(Graph *graph, const Attend *attend, AttendPass pass, const Shape *shape,
                      const Shape *sequence) {
    Node *node = graph_add_node(graph, NODE_ATTEND, shape);
    node->attention = attend->settings;
    node->attention.pass = pass;
    node->attention.sequence_count = sequence->rank;
    for (int i = 0; i < sequence->rank; i++)
        node->attention.sequence[i] = shape_find(shape, sequence->axes[i]);
    return node;
}

/* Adds summed variables for the other side's tokens, and gives the place of those. */
static Place add_tokens(Graph *graph, Node *node, Place place, const Shape *sequence) {
    for (int i = 0; i < sequence->rank; i++)
        place_set(&place, sequence->axes[i],
                  node_add_var(graph, node, sequence->axes[i], sequence->size[i]));
    return place;
}

/* An operand is read at the place's head 'h', either along that axis or within its packed C. */
static void add_operand(Node *node, Place place, Tensor *tensor, int64_t heads,
                        const Index *within) {
    if (shape_find(&tensor->shape, 'h') < 0)
        within =
            index_combine(place.cx, head_size(tensor, heads), place_get(&place, 'h'), 1, within);
    place_set(&place, 'C', within);
    node->operands[node->operand_count++] = place_access(&place, tensor);
}

/* The places of a node whose free variables are the queries'. */
static Place add_keys(Graph *graph, Node *node, const Attend *attend, const Place *query) {
    Place key = add_tokens(graph, node, *query, &attend->keys);
    const Index *head = place_get(query, 'h');
    place_set(&key, 'h', index_div(graph->cx, head, attend->heads / attend->kv_heads));
    return key;
}

static void attend_forward(Graph *graph, Attend *attend) {
    Shape shape = by_head(shape_without(&attend->q->shape, "C"), attend->heads,
                          head_size(attend->v, attend->kv_heads));
    Node *node = add_node(graph, attend, ATTEND_FORWARD, &shape, &attend->queries);
    Place query = place_in(graph->cx, &shape);
    Place key = add_keys(graph, node, attend, &query);
    const Index *within = node_add_var(graph, node, 'e', head_size(attend->q, attend->heads));
    add_operand(node, query, attend->q, attend->heads, within);
    add_operand(node, key, attend->k, attend->kv_heads, within);
    add_operand(node, key, attend->v, attend->kv_heads, place_get(&query, 'C'));
    attend->result = node_store(graph, node, graph->dtype, expr_raw(graph->cx, 0));
    if (graph->backward) {
        Shape rows = shape_without(&shape, "C");
        attend->log_sums = graph_add_tensor(graph, TENSOR_VALUE, DTYPE_F32, &rows);
        attend->log_sums->noun = "log_sum";
        node_store_into(graph, node, attend->log_sums, expr_raw(graph->cx, 1));
    }
}

/* What both gradient nodes read. The heads of the first four have one width. */
typedef struct {
    const Attend *attend;
    Tensor *q, *k, *v, *gradient, *delta;
    int64_t width;
} Backward;

/* A tensor by head, with its heads cut to `width` or filled up with zeros. */
static Tensor *resize_heads(Graph *graph, Tensor *tensor, int64_t width) {
    int64_t own = size_of(&tensor->shape, 'C');
    Shape shape = shape_resized(&tensor->shape, 'C', width);
    Place place = place_in(graph->cx, &shape);
    place_set(
        &place, 'C',
        index_within(graph->cx, place_get(&place, 'C'), -UNBOUNDED, own < width ? own : UNBOUNDED));
    return own == width ? tensor
                        : store_map(graph, &shape, tensor->dtype, place_load(&place, tensor));
}

static Tensor *widen(Tape *tape, Tensor *packed, int64_t heads, int64_t width) {
    if (head_size(packed, heads) == width)
        return packed;
    return resize_heads(tape->graph, view_in_parts(tape, packed, 'h', heads), width);
}

static void add_gradient_operands(Graph *graph, Node *node, const Backward *pass,
                                  const Place *query, const Place *key) {
    const Attend *attend = pass->attend;
    const Index *own = index_var(graph->cx, node_find_var(node, 'C'));
    const Index *summed = node_add_var(graph, node, 'e', pass->width);
    add_operand(node, *query, pass->q, attend->heads, own);
    add_operand(node, *key, pass->k, attend->kv_heads, own);
    add_operand(node, *key, pass->v, attend->kv_heads, summed);
    add_operand(node, *query, pass->gradient, attend->heads, summed);
    node->operands[node->operand_count++] = place_access(query, attend->log_sums);
    node->operands[node->operand_count++] = place_access(query, pass->delta);
}

/* Packs the heads again, and sums over the batch axes that `operand` broadcasts. */
static void deliver(Tape *tape, Tensor *operand, Tensor *gradient) {
    if (!tape_wants(tape, operand))
        return;
    int64_t width = head_size(operand, size_of(&gradient->shape, 'h'));
    Shape shape = shape_without(&gradient->shape, "hC");
    shape_append(&shape, 'C', size_of(&operand->shape, 'C'));
    if (shape_elements(&shape) == shape_elements(&operand->shape))
        shape = operand->shape;
    Tensor *packed = view_joined(tape, resize_heads(tape->graph, gradient, width), 'h', &shape);
    Place place = place_in(tape->graph->cx, &shape);
    add_gradient(tape, operand, &shape, place_load(&place, packed));
}

static void query_gradient(Tape *tape, const Backward *pass) {
    Graph *graph = tape->graph;
    const Attend *attend = pass->attend;
    Shape shape = shape_resized(&attend->result->shape, 'C', pass->width);
    Node *node = add_node(graph, attend, ATTEND_QUERY_GRADIENT, &shape, &attend->queries);
    Place query = place_in(graph->cx, &shape);
    Place key = add_keys(graph, node, attend, &query);
    add_gradient_operands(graph, node, pass, &query, &key);
    deliver(tape, attend->q, node_store(graph, node, graph->dtype, expr_raw(graph->cx, 0)));
}

static void key_gradient(Tape *tape, const Backward *pass) {
    Graph *graph = tape->graph;
    Context *cx = graph->cx;
    const Attend *attend = pass->attend;
    Shape shape = shape_without(&attend->q->shape, format(cx, "%sC", attend->queries.axes));
    for (int i = 0; i < attend->keys.rank; i++)
        shape_append(&shape, attend->keys.axes[i], attend->keys.size[i]);
    shape = by_head(shape, attend->kv_heads, pass->width);
    Node *node = add_node(graph, attend, ATTEND_KEY_GRADIENT, &shape, &attend->keys);

    int64_t group = attend->heads / attend->kv_heads;
    Place key = place_in(cx, &shape);
    const Index *member = node_add_var(graph, node, 'g', group);
    Place query = add_tokens(graph, node, key, &attend->queries);
    place_set(&query, 'h', index_combine(cx, group, place_get(&key, 'h'), 1, member));
    add_gradient_operands(graph, node, pass, &query, &key);
    Tensor *of_k = node_store(graph, node, graph->dtype, expr_raw(cx, 0));
    Tensor *of_v = node_store(graph, node, graph->dtype, expr_raw(cx, 1));
    deliver(tape, attend->k, of_k);
    deliver(tape, attend->v, of_v);
}

static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Attend *attend = step;
    Graph *graph = tape->graph;
    Place place = place_in(graph->cx, &gradient->shape);
    Backward pass = {attend, .width = max64(head_size(attend->q, attend->heads),
                                            head_size(attend->v, attend->kv_heads))};
    const Expr *product =
        times(graph->cx, place_load(&place, gradient), place_load(&place, attend->result));
    pass.delta = sum_to(graph, &gradient->shape, product, &attend->log_sums->shape, DTYPE_F32);
    pass.q = widen(tape, attend->q, attend->heads, pass.width);
    pass.k = widen(tape, attend->k, attend->kv_heads, pass.width);
    pass.v = widen(tape, attend->v, attend->kv_heads, pass.width);
    pass.gradient = resize_heads(graph, gradient, pass.width);
    if (tape_wants(tape, attend->q))
        query_gradient(tape, &pass);
    if (tape_wants(tape, attend->k) || tape_wants(tape, attend->v))
        key_gradient(tape, &pass);
}

static const char *read_over(const Layer *layer) {
    const char *over = key_letters(layer->keys, "over");
    if (over && strchr(over, 'C'))
        key_fail(layer->keys, "over", "C holds the heads, and cannot number the tokens");
    if (over)
        return over;
    over = "";
    FOR_EACH (input, layer->inputs) {
        Shape fresh = shape_without(&(*input)->shape, format(layer->cx, "NC%s", over));
        over = format(layer->cx, "%s%s", over, fresh.axes);
    }
    return over;
}

static Shape sequence_of(const Tensor *tensor, const char *over) {
    Shape sequence = {0};
    for (; *over; over++)
        if (shape_find(&tensor->shape, *over) >= 0)
            shape_append(&sequence, *over, size_of(&tensor->shape, *over));
    return sequence;
}

static void check_batch(const Layer *layer, const Tensor *operand, const char *over) {
    const char *inner = format(layer->cx, "%sC", over);
    Shape batch = shape_without(&layer->x->shape, inner);
    Shape own = shape_without(&operand->shape, inner);
    for (int i = 0; i < own.rank; i++)
        if (shape_find(&batch, own.axes[i]) < 0 ||
            (own.size[i] > 1 && own.size[i] != size_of(&batch, own.axes[i])))
            key_fail(layer->keys, "from",
                     "%s does not meet the queries, %s, along %c, which 'over' leaves as batch",
                     shape_text(layer->cx, &operand->shape),
                     shape_text(layer->cx, &layer->x->shape), own.axes[i]);
}

/* The values, with their tokens numbered by the keys' axes. */
static Tensor *align_values(const Layer *layer, const Shape *keys, const char *over) {
    Tensor *v = layer->inputs.items[2];
    Shape own = sequence_of(v, over);
    if (shapes_equal(&own, keys))
        return v;
    Shape shape = shape_without(&v->shape, over);
    if (shape_elements(&own) != shape_elements(keys) || shape.rank + keys->rank > MAX_SPEC_AXES)
        key_fail(layer->keys, "from", "the keys' tokens are %s, but the values' are %s",
                 shape_text(layer->cx, keys), shape_text(layer->cx, &own));
    for (int i = 0; i < keys->rank; i++)
        shape_append(&shape, keys->axes[i], keys->size[i]);
    return view_regroup(layer->tape, v, own.axes, &shape, keys->axes);
}

static void read_tokens(const Layer *layer, Attend *attend) {
    const char *over = read_over(layer);
    attend->queries = sequence_of(attend->q, over);
    attend->keys = sequence_of(attend->k, over);
    check_batch(layer, attend->k, over);
    check_batch(layer, layer->inputs.items[2], over);
    if (*over && !attend->queries.rank && !attend->keys.rank)
        key_fail(layer->keys, "over", "neither the queries, %s, nor the keys have an axis of '%s'",
                 shape_text(layer->cx, &attend->q->shape), over);
    if (attend->q->shape.rank - attend->queries.rank + attend->keys.rank > MAX_SPEC_AXES)
        key_fail(layer->keys, "from",
                 "the queries' batch and the keys' tokens pass the limit of %d axes",
                 MAX_SPEC_AXES);
    attend->v = align_values(layer, &attend->keys, over);
}

static void read_heads(const Layer *layer, Attend *attend) {
    int64_t channels[3];
    for (int i = 0; i < 3; i++)
        channels[i] = layer_axis_size(layer, layer->inputs.items[i], 'C', "from");
    attend->heads = key_count(layer->keys, "heads", 1);
    attend->kv_heads = key_count(layer->keys, "kv_heads", attend->heads);
    const char *kv_key = key_tree(layer->keys, "kv_heads") ? "kv_heads" : "heads";
    int64_t width =
        layer_divide(layer, "heads", attend->heads, "the queries' channels", channels[0]);
    layer_divide(layer, kv_key, attend->kv_heads, "heads", attend->heads);
    layer_divide(layer, kv_key, attend->kv_heads, "the values' channels", channels[2]);
    if (channels[1] != attend->kv_heads * width)
        key_fail(layer->keys, kv_key,
                 "the keys have %" PRId64 " channels, not kv_heads (%" PRId64
                 ") times the queries' head size (%" PRId64 ")",
                 channels[1], attend->kv_heads, width);
    attend->settings.scale = key_number(layer->keys, "scale", 1 / sqrt((double)width));
}

static int64_t read_causal_run(const Layer *layer, const Attend *attend) {
    const Tree *tree = key_tree(layer->keys, "causal");
    const char *text = tree && tree->text ? tree->text : "";
    bool by_axis = *text >= 'A' && *text <= 'Z' && !text[1];
    if (!by_axis && !key_flag(layer->keys, "causal", false))
        return 0;
    int64_t tokens = shape_elements(&attend->queries);
    if (by_axis && *text != attend->queries.axes[0])
        key_fail(layer->keys, "causal", "'causal' needs true, or the slowest of the axes '%s'",
                 attend->queries.axes);
    if (tokens != shape_elements(&attend->keys))
        key_fail(layer->keys, "causal",
                 "'causal' needs as many queries (%" PRId64 ") as keys (%" PRId64 ")", tokens,
                 shape_elements(&attend->keys));
    return by_axis ? tokens / attend->queries.size[0] : 1;
}

static const Choice strategies[] = {
    {"auto", STRATEGY_AUTO},
    {"gather", STRATEGY_GATHER},
    {"ulysses", STRATEGY_ULYSSES},
    {"ring", STRATEGY_RING},
    {0},
};

static Tensor *lower(Layer *layer) {
    Attend attend = {.q = layer->x, .k = layer->inputs.items[1]};
    read_heads(layer, &attend);
    read_tokens(layer, &attend);
    attend.settings.causal_run = read_causal_run(layer, &attend);
    attend.settings.strategy =
        (Strategy)key_choice(layer->keys, "strategy", strategies, STRATEGY_AUTO);
    attend_forward(layer->graph, &attend);
    tape_record(layer->tape, attend.result, adjoint, &attend, sizeof attend);
    Shape shape =
        shape_resized(&attend.q->shape, 'C', attend.heads * head_size(attend.v, attend.kv_heads));
    return view_joined(layer->tape, attend.result, 'h', &shape);
}

static const Key keys[] = {
    {"heads", KEY_WHOLE, .help = "the number of heads; by default 1"},
    {"kv_heads", KEY_WHOLE, .help = "the heads of the keys and values; by default heads"},
    {"scale", KEY_NUMBER, .help = "multiplies the scores; by default 1 / sqrt(head size)"},
    {"causal", KEY_FLAG, .help = "true, or the slowest axis: a token sees no later token or frame"},
    {"strategy", KEY_CHOICE, .choices = strategies, .help = "how the ranks exchange tokens"},
    OVER_ALL_KEY,
    {0},
};

const Op attention_ops[] = {
    {"attention", lower, keys, .help = "softmax(q k) v, from [q, k, v]", .inputs = 3,
     .aliases = {"scaled_dot_product_attention"}},
    {0},
};
