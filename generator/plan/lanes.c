/* Which accesses can move 16 bytes at a time. */
#include "plan/passes.h"

static bool is_aligned_bound(int64_t bound) {
    return bound % LANES == 0;
}

static LanePattern linear_pattern(const Index *index, int var) {
    int runs = 0;
    bool aligned = is_aligned_bound(index->value);
    for (int i = 0; i < index->term_count; i++) {
        IndexTerm term = index->terms[i];
        LanePattern pattern = index_pattern(term.index, var);
        if (pattern == LANES_SCATTERED || (pattern == LANES_CONTIGUOUS && term.scale != 1))
            return LANES_SCATTERED;
        runs += pattern == LANES_CONTIGUOUS;
        aligned &= pattern == LANES_CONTIGUOUS || is_aligned_bound(term.scale);
    }
    if (!runs)
        return LANES_UNIFORM;
    return runs == 1 && aligned ? LANES_CONTIGUOUS : LANES_SCATTERED;
}

LanePattern index_pattern(const Index *index, int var) {
    if (!index_uses(index, var))
        return LANES_UNIFORM;
    if (index->kind == INDEX_VAR)
        return LANES_CONTIGUOUS;
    if (index->kind == INDEX_LINEAR)
        return linear_pattern(index, var);
    LanePattern inner = index_pattern(index->x, var);
    if (inner != LANES_CONTIGUOUS)
        return inner;
    if (index->kind == INDEX_WITHIN && is_aligned_bound(index->lo) && is_aligned_bound(index->hi))
        return LANES_CONTIGUOUS;
    if (index->kind == INDEX_MOD && is_aligned_bound(index->value))
        return LANES_CONTIGUOUS;
    return index->kind == INDEX_DIV && is_aligned_bound(index->value) ? LANES_UNIFORM
                                                                      : LANES_SCATTERED;
}

/* The planner pads its own rows of channels; the caller's must happen to be aligned. */
static bool has_aligned_rows(const Tensor *tensor, int channels) {
    return tensor->dtype != DTYPE_F64 &&
           (!tensor_is_port(tensor) ||
            (channels == tensor->shape.rank - 1 && tensor->shape.size[channels] % LANES == 0));
}

LanePattern access_pattern(const Access *access, int var) {
    const Tensor *tensor = access->tensor;
    int channels = shape_find(&tensor->shape, 'C');
    LanePattern result = LANES_UNIFORM;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        LanePattern pattern = index_pattern(access->index[axis], var);
        if (pattern == LANES_CONTIGUOUS && axis == channels && has_aligned_rows(tensor, channels))
            result = pattern;
        else if (pattern != LANES_UNIFORM)
            return LANES_SCATTERED;
    }
    return result;
}
