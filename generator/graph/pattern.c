#include "graph/pattern.h"

#include "base/arithmetic.h"

static bool is_aligned_bound(int64_t bound) {
    return bound % VECTOR_WIDTH == 0;
}

static VectorPattern linear_pattern(const Index *index, int var) {
    int runs = 0;
    bool aligned = is_aligned_bound(index->value);
    for (int i = 0; i < index->term_count; i++) {
        IndexTerm term = index->terms[i];
        VectorPattern pattern = index_pattern(term.index, var);
        if (pattern == VECTOR_SCATTERED || (pattern == VECTOR_CONTIGUOUS && term.scale != 1))
            return VECTOR_SCATTERED;
        runs += pattern == VECTOR_CONTIGUOUS;
        aligned &= pattern == VECTOR_CONTIGUOUS || is_aligned_bound(term.scale);
    }
    if (!runs)
        return VECTOR_UNIFORM;
    return runs == 1 && aligned ? VECTOR_CONTIGUOUS : VECTOR_SCATTERED;
}

VectorPattern index_pattern(const Index *index, int var) {
    if (!index_uses(index, var))
        return VECTOR_UNIFORM;
    if (index->kind == INDEX_VAR)
        return VECTOR_CONTIGUOUS;
    if (index->kind == INDEX_LINEAR)
        return linear_pattern(index, var);
    VectorPattern inner = index_pattern(index->x, var);
    if (inner != VECTOR_CONTIGUOUS)
        return inner;
    if (index->kind == INDEX_WITHIN && is_aligned_bound(index->lo) && is_aligned_bound(index->hi))
        return VECTOR_CONTIGUOUS;
    if (index->kind == INDEX_MOD && is_aligned_bound(index->value))
        return VECTOR_CONTIGUOUS;
    return index->kind == INDEX_DIV && is_aligned_bound(index->value) ? VECTOR_UNIFORM
                                                                      : VECTOR_SCATTERED;
}

/* A weight's axes of size 1 do not count, since neither a mesh nor a stream changes them. */
static bool is_innermost(const Tensor *tensor, int axis) {
    int last = tensor->shape.rank - 1;
    while (tensor->borrowed && last > axis && tensor->shape.size[last] == 1)
        last--;
    return axis == last;
}

static bool has_vectors(DType dtype) {
    return dtype != DTYPE_F64 && !dtype_is_integer(dtype);
}

/* The planner pads its own rows of channels; the caller's must happen to be aligned. */
static bool has_aligned_rows(const Tensor *tensor, int channels) {
    return has_vectors(tensor->dtype) &&
           (!tensor_is_port(tensor) ||
            (is_innermost(tensor, channels) && tensor->shape.size[channels] % VECTOR_WIDTH == 0));
}

VectorPattern access_pattern(const Access *access, int var) {
    const Tensor *tensor = access->tensor;
    int channels = shape_find(&tensor->shape, 'C');
    VectorPattern result = VECTOR_UNIFORM;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        VectorPattern pattern = index_pattern(access->index[axis], var);
        if (pattern == VECTOR_CONTIGUOUS && axis == channels && has_aligned_rows(tensor, channels))
            result = pattern;
        else if (pattern != VECTOR_UNIFORM)
            return VECTOR_SCATTERED;
    }
    return result;
}

/* With dense strides, a rank can lack only some of the first axis, whose steps are aligned. */
bool flattens_weight(Context *cx, const Access *access, const int64_t *strides, int var) {
    const Tensor *tensor = access->tensor;
    if (tensor->role != TENSOR_WEIGHT || !has_vectors(tensor->dtype) || access_is_guarded(access))
        return false;
    const Index *offset = index_const(cx, 0);
    int64_t dense = 1;
    for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
        if (strides[axis] != dense || (axis == 0 && !is_aligned_bound(dense)))
            return false;
        offset = index_combine(cx, 1, offset, dense, access->index[axis]);
        dense *= tensor->shape.size[axis];
    }
    return index_pattern(offset, var) == VECTOR_CONTIGUOUS;
}

/* The variable plus a constant, divided by a part of a vector; or the remainder of that. */
static bool is_digit_in_vector(Context *cx, const Index *index, int var) {
    return (index->kind == INDEX_DIV || index->kind == INDEX_MOD) &&
           VECTOR_WIDTH % index->value == 0 &&
           !index_combine(cx, 1, index->x, -1, index_var(cx, var))->vars;
}

static int64_t value_at(const Index *digits, int var, int64_t position) {
    int64_t point[MAX_VARS] = {0};
    int64_t value = 0;
    point[var] = position;
    index_evaluate(digits, point, &value);
    return value;
}

/* Such digits repeat with each vector, so the first one tells. */
static bool stays_in_vector(const Index *digits, int var) {
    for (int i = 0; i < VECTOR_WIDTH; i++)
        if (floor_div(value_at(digits, var, i), VECTOR_WIDTH) != 0)
            return false;
    return value_at(digits, var, VECTOR_WIDTH) == value_at(digits, var, 0) + VECTOR_WIDTH;
}

typedef struct {
    Context *cx;
    int var;
    const Index *order; /* in which the variable has been met so far, or NULL */
    bool fails;
} Straightener;

static const Index *meet_order(Straightener *straightener, const Index *order) {
    straightener->fails |= !stays_in_vector(order, straightener->var) ||
                           (straightener->order && straightener->order != order);
    straightener->order = order;
    return index_var(straightener->cx, straightener->var);
}

/* Puts the variable in the place of each sum of its digits. */
static const Index *straighten(Straightener *straightener, const Index *index) {
    Context *cx = straightener->cx;
    int var = straightener->var;
    if (!index_uses(index, var))
        return index;
    if (index->kind == INDEX_VAR)
        return meet_order(straightener, index);
    if (index->x)
        return index_rebuild(cx, index, straighten(straightener, index->x));
    const Index *digits = index_const(cx, 0);
    const Index *rest = index_const(cx, index->value);
    for (const IndexTerm *term = index->terms; term < index->terms + index->term_count; term++)
        if (!term->index->guarded && is_digit_in_vector(cx, term->index, var))
            digits = index_combine(cx, 1, digits, term->scale, term->index);
        else
            rest = index_combine(cx, 1, rest, term->scale, straighten(straightener, term->index));
    return digits->vars ? index_combine(cx, 1, rest, 1, meet_order(straightener, digits)) : rest;
}

Swizzle find_swizzle(Context *cx, const Access *access, int var) {
    if (access_pattern(access, var) != VECTOR_SCATTERED)
        return (Swizzle){0};
    Straightener straightener = {.cx = cx, .var = var};
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        index[axis] = straighten(&straightener, access->index[axis]);
    const Access *straight = access_at(cx, access->tensor, index);
    bool found = !straightener.fails && access_pattern(straight, var) == VECTOR_CONTIGUOUS;
    return found ? (Swizzle){straight, straightener.order} : (Swizzle){0};
}

bool runs_along_channels(Context *cx, const Access *access, int var) {
    int channels = shape_find(&access->tensor->shape, 'C');
    const Index *rest = index_combine(cx, 1, access->index[channels], -1, index_var(cx, var));
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        if (index_uses(axis == channels ? rest : access->index[axis], var))
            return false;
    return true;
}
