/* Reading where the data points. A look-up is a window over the table's entries, of which kernels
 * visit only the one that the index names; so the planner sees that it may need any of them. */
#include "base/arithmetic.h"
#include "graph/roles.h"
#include "ops/common/arguments.h"
#include "ops/common/product.h"
#include "ops/common/sorting.h"
#include "ops/common/view.h"

/* The letter of a table's entries, and one for channels that cannot be taken as vectors. The
 * second is not the one that a product gives such channels. */
enum { ENTRY = 'e', SCATTERED = 'f' };

typedef struct {
    Tensor *table, *index;
    int64_t untrained; /* an entry that gets no gradient, or -1 */
} Lookup;

/* The axes of the index along which several tokens may name one entry. */
static Shape token_axes(const Lookup *lookup) {
    return shape_beyond(&lookup->index->shape, &lookup->table->shape);
}

/* Each entry sums the rows of its own tokens, in their order. */
static Tensor *sum_by_entry(Graph *graph, const Lookup *lookup, Tensor *gradient, DType dtype) {
    Context *cx = graph->cx;
    const Shape *table = &lookup->table->shape;
    Shape tokens = token_axes(lookup);
    TokenLists lists =
        list_tokens(graph, lookup->index, &tokens, size_of(table, ENTRY), lookup->untrained);
    Node *node = graph_add_node(graph, NODE_WINDOW, table);
    Place in_rows = place_in(cx, table);
    Place in_lists = in_rows;
    node->fold = FOLD_LISTED;
    node->term_count = LISTED_TO + 1;
    place_set(&in_lists, lists.letter, node_add_var(graph, node, 'L', shape_elements(&tokens)));
    node->terms[LISTED_MEMBER] = place_load(&in_lists, lists.tokens);
    place_set_digits(&in_rows, &tokens, node_add_var(graph, node, 'T', shape_elements(&tokens)));
    node->terms[LISTED_VALUE] = place_load(&in_rows, gradient);
    for (int next = 0; next < 2; next++) {
        place_set(&in_lists, lists.letter, index_affine(cx, place_get(&in_rows, ENTRY), 1, next));
        node->terms[LISTED_FROM + next] = place_load(&in_lists, lists.starts);
    }
    return node_store(graph, node, dtype, expr_raw(cx, 0));
}

static Tensor *multiply_one_hot(Graph *graph, const Lookup *lookup, Tensor *gradient, DType dtype) {
    Context *cx = graph->cx;
    const Shape *table = &lookup->table->shape;
    Shape shape = lookup->index->shape;
    for (int axis = 0; axis < shape.rank;
         axis++) /* where the index broadcasts, so does the table */
        shape.size[axis] = size_of(&gradient->shape, shape.axes[axis]);
    shape_append(&shape, ENTRY, size_of(table, ENTRY));
    if (shape_elements(&shape) >= max64(NOTEWORTHY, shape_elements(table) + 1))
        graph_add_caveat(graph, graph->origin, "take",
                         "a one-hot product of all indexes and all entries for the gradient");
    Place place = place_in(cx, &shape);
    const Expr *entry = expr_index(cx, place_get(&place, ENTRY));
    const Expr *hot = expr_binary(cx, EXPR_EQUAL, place_load(&place, lookup->index), entry);
    if (lookup->untrained >= 0)
        hot =
            expr_select(cx, shifted(cx, entry, -(double)lookup->untrained), hot, expr_const(cx, 0));
    return multiply_to(graph, gradient, store_map(graph, &shape, graph->dtype, hot), table, dtype);
}

/* Neither way needs atomics, and both have a fixed order. Lists serve whole rows of channels. */
static void adjoint(Tape *tape, const void *step, Tensor *gradient) {
    const Lookup *lookup = step;
    if (!tape_wants(tape, lookup->table))
        return;
    Shape axes = token_axes(lookup);
    int64_t tokens = shape_elements(&axes);
    bool by_lists =
        shape_find(&lookup->table->shape, 'C') >= 0 && tokens > 1 && tokens <= MAX_EXACT_INTEGER;
    tape_add(tape, lookup->table,
             (by_lists ? sum_by_entry : multiply_one_hot)(tape->graph, lookup, gradient,
                                                          tape_dtype(tape, lookup->table)));
}

static const Choice outcomes[] = {{"error", true}, {"zeros", false}, {0}};

static const Expr *load_index(const Layer *layer, const Lookup *lookup, const Place *place) {
    const Expr *index = place_load(place, lookup->index);
    Check check = {layer->origin, SP_CHECK_INDEX, size_of(&lookup->table->shape, ENTRY)};
    return field_choice(layer->fields, "out_of_range", outcomes, true)
               ? graph_add_check(layer->graph, check, index)
               : index;
}

static Tensor *look_up(const Layer *layer, const Lookup *lookup, const Shape *shape) {
    Graph *graph = layer->graph;
    Node *node = graph_add_node(graph, NODE_WINDOW, shape);
    Place place = place_in(layer->cx, shape);
    place_set(&place, ENTRY,
              node_add_var(graph, node, ENTRY, size_of(&lookup->table->shape, ENTRY)));
    node->fold = FOLD_PICK;
    node->terms[node->term_count++] = place_load(&place, lookup->table);
    node->terms[node->term_count++] = load_index(layer, lookup, &place);
    Tensor *result = node_store(graph, node, lookup->table->dtype, expr_raw(layer->cx, 0));
    return tape_record(layer->tape, result, adjoint, lookup, sizeof *lookup);
}

static Tensor *lower_embedding(Layer *layer) {
    int64_t entries = field_count(layer->fields, "num_embeddings", NO_DEFAULT);
    int64_t width = field_count(layer->fields, "embedding_dim", NO_DEFAULT);
    Value padding = field_value(layer->fields, "padding_idx");
    Shape shape = layer->x->shape;
    layer_check_index(layer, layer->x, entries, "num_embeddings");
    if (shape_find(&shape, 'C') >= 0)
        field_fail(layer->fields, "from",
                   "embedding adds the axis C, which its input, %s, already has",
                   shape_text(layer->cx, &shape));
    layer_check_rank(layer, "from", shape.rank + 1);
    shape_append(&shape, 'C', width);
    Lookup lookup = {layer_weight(layer, "weight", &(Shape){2, {ENTRY, 'C'}, {entries, width}}),
                     layer->x, .untrained = -1};
    if (padding.kind != VALUE_NONE)
        lookup.untrained =
            (field_whole_in(layer->fields, "padding_idx", padding, -entries, entries - 1) +
             entries) %
            entries;
    return look_up(layer, &lookup, &shape);
}

static Tensor *with_letter(const Layer *layer, Tensor *tensor, char old, char letter) {
    Shape shape = shape_renamed(&tensor->shape, old, letter);
    return shapes_equal(&shape, &tensor->shape) ? tensor
                                                : view_renamed(layer->tape, tensor, shape.axes);
}

static Tensor *lower_select(Layer *layer) {
    const char dim[] = {layer_dim(layer), '\0'};
    const Shape *given = &layer->x->shape;
    Tensor *index = layer->inputs.items[1];
    layer_check_index(layer, index, size_of(given, *dim), "dim");
    Shape rest = shape_without(given, dim);
    Shape added = shape_without(&index->shape, rest.axes);
    layer_check_rank(layer, "from", rest.rank + added.rank);
    Shape shape = shape_inserted(&rest, shape_find(given, *dim), &added);
    layer_broadcast(layer, &shape, &index->shape);

    Lookup lookup = {with_letter(layer, layer->x, *dim, ENTRY), index, .untrained = -1};
    if (shape_find(&index->shape, 'C') < 0)
        return look_up(layer, &lookup, &shape);
    lookup.table = with_letter(layer, lookup.table, 'C', SCATTERED);
    lookup.index = with_letter(layer, index, 'C', SCATTERED);
    shape = shape_renamed(&shape, 'C', SCATTERED);
    return with_letter(layer, look_up(layer, &lookup, &shape), SCATTERED, 'C');
}

#define OUT_OF_RANGE_FIELD                                                                         \
    {                                                                                              \
        "out_of_range", FIELD_CHOICE,                                                              \
            .choices = outcomes,                                                                   \
            .help = "what an index outside the table gives: an error, or zeros"                    \
    }

static const Field embedding_fields[] = {
    {"num_embeddings", FIELD_WHOLE, .required = true, .help = "the number of entries"},
    {"embedding_dim", FIELD_WHOLE, .required = true, .help = "the channels of an entry"},
    {"padding_idx", FIELD_WHOLE, .help = "an entry that gets no gradient"},
    OUT_OF_RANGE_FIELD,
    WEIGHT_NAME_FIELD,
    {0},
};

static const Field select_fields[] = {DIM_FIELD, OUT_OF_RANGE_FIELD, {0}};

const Op lookup_ops[] = {
    {"embedding", lower_embedding, embedding_fields,
     .help = "the rows of a weight that the input names"},
    {"index_select", lower_select, select_fields,
     .help = "the positions of an axis that a tensor names, from [x, index]", .inputs = 2},
    {0},
};
