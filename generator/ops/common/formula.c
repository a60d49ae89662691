#include "ops/common/formula.h"

#include <math.h>
#include <string.h>

const Expr *claim_to_maximum(Context *cx, const Expr *element, const Expr *maximum,
                             const Expr *rank) {
    const Expr *is_number = expr_binary(cx, EXPR_EQUAL, element, element);
    return expr_select(cx, expr_binary(cx, EXPR_EQUAL, element, maximum), rank,
                       expr_select(cx, is_number, expr_const(cx, -INFINITY), negated(cx, rank)));
}

int64_t size_of(const Shape *shape, char letter) {
    int axis = shape_find(shape, letter);
    return axis < 0 ? 1 : shape->size[axis];
}

Shape shape_resized(const Shape *shape, char letter, int64_t size) {
    Shape resized = *shape;
    resized.size[shape_find(shape, letter)] = size;
    return resized;
}

Shape shape_renamed(const Shape *shape, char old, char letter) {
    Shape renamed = *shape;
    if (shape_find(shape, old) >= 0)
        renamed.axes[shape_find(shape, old)] = letter;
    return renamed;
}

Shape shape_beyond(const Shape *shape, const Shape *other) {
    Shape longer = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->size[axis] > size_of(other, shape->axes[axis]))
            shape_append(&longer, shape->axes[axis], shape->size[axis]);
    return longer;
}

Shape shape_inserted(const Shape *shape, int position, const Shape *more) {
    Shape result = {0};
    for (int axis = 0; axis <= shape->rank; axis++) {
        for (int i = 0; axis == position && i < more->rank; i++)
            shape_append(&result, more->axes[i], more->size[i]);
        if (axis < shape->rank)
            shape_append(&result, shape->axes[axis], shape->size[axis]);
    }
    return result;
}

bool shapes_equal(const Shape *a, const Shape *b) {
    return strcmp(a->axes, b->axes) == 0 &&
           memcmp(a->size, b->size, (size_t)a->rank * sizeof(int64_t)) == 0;
}

const Index *index_digit(Context *cx, const Index *number, int64_t unit, int64_t size,
                         int64_t total) {
    const Index *above = index_div(cx, number, unit);
    return size == 1 || unit * size < total ? index_mod(cx, above, size) : above;
}

Place place_in(Context *cx, const Shape *shape) {
    Place place = {.cx = cx};
    for (int axis = 0; axis < shape->rank; axis++) {
        place.index[shape->axes[axis] - 'A'] = index_var(cx, axis);
        place.broadcasts[shape->axes[axis] - 'A'] = shape->size[axis] > 1;
    }
    return place;
}

const Index *place_get(const Place *place, char letter) {
    const Index *index = place->index[letter - 'A'];
    return index ? index : index_const(place->cx, 0);
}

void place_set(Place *place, char letter, const Index *index) {
    place->index[letter - 'A'] = index;
    place->broadcasts[letter - 'A'] = false;
}

void place_set_digits(Place *place, const Shape *axes, const Index *number) {
    int64_t total = shape_elements(axes);
    int64_t unit = total;
    for (int i = 0; i < axes->rank; i++) {
        unit /= axes->size[i];
        place_set(place, axes->axes[i], index_digit(place->cx, number, unit, axes->size[i], total));
    }
}

const Access *place_access(const Place *place, Tensor *tensor) {
    const Shape *shape = &tensor->shape;
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        char letter = shape->axes[axis];
        ENSURE(place->cx, place->index[letter - 'A'] || shape->size[axis] == 1);
        bool broadcast = shape->size[axis] == 1 && place->broadcasts[letter - 'A'];
        index[axis] = broadcast ? index_const(place->cx, 0) : place_get(place, letter);
    }
    return access_at(place->cx, tensor, index);
}

const Expr *place_load(const Place *place, Tensor *tensor) {
    return expr_load(place->cx, place_access(place, tensor), 0);
}

const Expr *node_fold(Context *cx, Node *node, const Expr *term) {
    if (node->var_count == node->free_count) {
        node->kind = NODE_MAP;
        return term;
    }
    node->terms[node->term_count] = term;
    return expr_raw(cx, node->term_count++);
}

Tensor *store_map(Graph *graph, const Shape *shape, DType dtype, const Expr *value) {
    return node_store(graph, graph_add_node(graph, NODE_MAP, shape), dtype, value);
}
