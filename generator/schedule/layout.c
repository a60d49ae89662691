/* How each tensor lies in memory, and how each move's elements travel.
 *
 * The planner's own tensors have the streamed axis outermost and channels innermost, in rows padded
 * to whole vectors. They have the extents of the rank that needs most, so ranks share strides. */
#include "schedule/schedule.h"

enum {
    MAX_DIRECT_MESSAGES = 8, /* for one box; beyond that, packing is cheaper */
    MIN_DIRECT_BYTES = 1024
};

/* The shortest span that holds a part on a circle of `size`: all but its widest gap. */
static Span circular_hull(const Cut *cut, int part, int64_t size) {
    const Span *spans = cut_part(cut, part);
    Span best = cut_hull(cut, part);
    for (int i = 1; i < cut->width && !span_is_empty(spans[i]); i++) {
        Span around = {spans[i].lo, spans[i - 1].hi + size};
        best = span_length(around) < span_length(best) ? around : best;
    }
    return best;
}

/* Wrap-around padding wants both ends of an axis, but not what lies between. */
static void close_stored(Context *cx, Buffer *buffer, int axis) {
    const Shape *shape = &buffer->tensor->shape;
    const Cut *cut = buffer->held.stored.along[axis];
    int64_t size = shape->size[axis];
    bool channels = shape->axes[axis] == 'C';
    buffer->held.stored.along[axis] = cut_close_gaps(cx, cut, channels ? VECTOR_WIDTH : 1, size);
    if (cut->width == 1 || channels || size > INT32_MAX / 2)
        return;
    CutBuilder builder = {.cx = cx, .mesh_axis = cut->mesh_axis};
    for (int part = 0; part < cut->parts; part++)
        cut_add_part(&builder, (Span[]){circular_hull(cut, part, size)}, 1);
    const Cut *wrapped = cut_finish(&builder);
    if (cut_longest(wrapped) < cut_longest(buffer->held.stored.along[axis])) {
        buffer->held.stored.along[axis] = wrapped;
        buffer->layout.period[axis] = size;
    }
}

static void order_axes(Buffer *buffer) {
    const Shape *shape = &buffer->tensor->shape;
    bool port = tensor_is_port(buffer->tensor);
    int first = port ? -1 : buffer->stream.axis;
    int last = port ? -1 : shape_find(shape, 'C');
    int count = 0;
    if (first >= 0)
        buffer->layout.order[count++] = first;
    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != first && axis != last)
            buffer->layout.order[count++] = axis;
    if (last >= 0)
        buffer->layout.order[count] = last;
}

/* 0 if it varies by rank or by call. A wheel's length is settled when memory is allocated. */
static int64_t extent(const Plan *plan, const Buffer *buffer, int axis) {
    const Cut *cut = buffer->held.stored.along[axis];
    if (tensor_is_port(buffer->tensor))
        return axis == buffer->stream.axis || cut->mesh_axis != UNCUT ? 0 : cut_longest(cut);
    if (axis == buffer->stream.axis && !buffer->held.kept_from)
        return max64(longest_chunk(plan, buffer->stream.clock), 1);
    int64_t longest = max64(cut_longest(cut), 1);
    return buffer->tensor->shape.axes[axis] == 'C' ? round_up(longest, VECTOR_WIDTH) : longest;
}

/* Kernels index with whole-tensor coordinates, from a pointer that is biased to suit. A stream's
 * axis is always wide, so that its length does not decide which kernel a layer gets. */
static void find_wide_axes(const Plan *plan, Buffer *buffer) {
    double furthest = 0;
    bool wide = plan->options.wide_offsets;
    for (int depth = buffer->tensor->shape.rank - 1; depth >= 0; depth--) {
        int axis = buffer->layout.order[depth];
        int64_t stride = buffer->layout.stride[axis];
        furthest += (double)cut_whole_hull(buffer->held.stored.along[axis]).hi * (double)stride;
        wide |= axis == buffer->stream.axis || !stride || furthest > INT32_MAX;
        buffer->layout.wide[axis] = wide;
    }
}

static void lay_out(Plan *plan, Buffer *buffer) {
    const Tensor *tensor = buffer->tensor;
    for (int axis = 0; axis < tensor->shape.rank && !tensor_is_port(tensor); axis++)
        close_stored(plan->cx, buffer, axis);
    order_axes(buffer);
    int64_t elements = 1;
    for (int i = tensor->shape.rank - 1; i >= 0; i--) {
        buffer->layout.stride[buffer->layout.order[i]] = elements;
        elements *= extent(plan, buffer, buffer->layout.order[i]);
    }
    buffer->layout.bytes = round_up(elements * dtype_bytes(tensor->dtype), BUFFER_ALIGNMENT);
    find_wide_axes(plan, buffer);
}

/* The length of every box along an axis, or 0 if they differ. */
static int64_t common_length(const Move *move, int axis) {
    const Cut *need = move->need.along[axis];
    if (axis == move->to->stream.axis || move->from->place.owned.along[axis]->mesh_axis != UNCUT ||
        need->width > 1)
        return 0;
    int64_t longest = cut_longest(need);
    for (int part = 0; part < need->parts; part++)
        if (!span_is_empty(cut_span(need, part)) && span_length(cut_span(need, part)) != longest)
            return 0;
    return longest;
}

static int64_t longest_box(const Plan *plan, const Move *move, int axis) {
    if (axis == move->to->stream.axis)
        return longest_chunk(plan, move->to->stream.clock);
    return min64(cut_longest(move->need.along[axis]),
                 cut_longest(move->from->place.owned.along[axis]));
}

static bool is_all_gather(const Plan *plan, const Move *move) {
    const Buffer *to = move->to;
    int64_t run = 1;
    bool outermost = false;
    for (int i = to->tensor->shape.rank - 1; i >= 0; i--) {
        int axis = move->route.order[i];
        const Cut *owned = move->from->place.owned.along[axis];
        const Cut *need = move->need.along[axis];
        int64_t length =
            axis == to->stream.axis ? longest_chunk(plan, to->stream.clock) : cut_longest(need);
        if (need->mesh_axis != UNCUT ||
            (length > 1 && (outermost || to->layout.stride[axis] != run)))
            return false;
        if (owned->mesh_axis != UNCUT) {
            if (owned->parts != plan->ranks || length != to->tensor->shape.size[axis] ||
                cut_longest(owned) * owned->parts != length)
                return false;
            outermost = true;
        }
        run *= length;
    }
    return outermost;
}

/* A box needs no packing if it is a few long runs at both ends, such as a halo row in each frame.
 */
static void route(const Plan *plan, Move *move) {
    const Buffer *from = move->from;
    const Buffer *to = move->to;
    int axes = to->tensor->shape.rank;
    int count = 0;
    if (to->stream.axis >= 0)
        move->route.order[count++] = to->stream.axis;
    for (int i = 0; i < axes; i++)
        if (to->layout.order[i] != to->stream.axis)
            move->route.order[count++] = to->layout.order[i];

    int64_t run = 1; /* elements that are contiguous so far; 0 once that varies by box */
    int64_t shortest = dtype_bytes(to->tensor->dtype);
    int looped = axes;
    for (; looped > 0; looped--) {
        int axis = move->route.order[looped - 1];
        if (longest_box(plan, move, axis) <= 1)
            continue;
        if (!run || from->layout.stride[axis] != run || to->layout.stride[axis] != run ||
            (axis == to->stream.axis && (from->held.kept_from || to->held.kept_from)))
            break;
        run *= common_length(move, axis);
        shortest *= max64(common_length(move, axis), 1);
    }
    int64_t messages = 1;
    for (int i = 0; i < looped; i++)
        messages *= longest_box(plan, move, move->route.order[i]);
    move->route.looped_axes = looped;
    move->route.all_gather = is_all_gather(plan, move);
    move->route.direct = move->route.all_gather || !looped ||
                         (messages <= MAX_DIRECT_MESSAGES && shortest >= MIN_DIRECT_BYTES);
}

void lay_out_buffers(Plan *plan) {
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->held.used)
            lay_out(plan, *buffer);
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->held.move)
            route(plan, (*buffer)->held.move);
}
