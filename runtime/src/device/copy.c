/* Reducing a strided copy to the fewest dims of the widest words. */
#include "device/launch.h"

#include <stdlib.h>

enum { WIDEST_WORD = 16 };

_Static_assert(sizeof(sp_copy_args) <= 4096, "too large for a kernel's parameters");

/* Strides are in bytes. */
typedef struct {
    int64_t size, from, to;
} Dim;

static Dim dim_of(const sp_copy *copy, int d) {
    return (Dim){copy->size[d], copy->from.stride[d] * copy->element_bytes,
                 copy->to.stride[d] * copy->element_bytes};
}

/* A wheel that this copy does not go round is just an offset. */
static sp_box_side box_side(const sp_copy *copy, const sp_copy_side *side) {
    if (copy->dims == 0 || side->period == 0)
        return (sp_box_side){.data = side->data};
    int64_t turn = (side->turn % side->period + side->period) % side->period;
    if (turn + copy->size[0] > side->period)
        return (sp_box_side){.data = side->data, .turn = turn, .period = side->period};
    return (sp_box_side){.data = (char *)side->data + turn * side->stride[0] * copy->element_bytes};
}

/* The dims from `first` on that count, in the order in which they lie in the destination. */
static int sorted_dims(const sp_copy *copy, int first, Dim *dims) {
    int count = 0;
    for (int d = first; d < copy->dims; d++) {
        Dim dim = dim_of(copy, d);
        if (dim.size == 1)
            continue;
        int at = count++;
        for (; at > 0 && llabs(dims[at - 1].to) > llabs(dim.to); at--)
            dims[at] = dims[at - 1];
        dims[at] = dim;
    }
    return count;
}

static int merge_dims(Dim *dims, int count) {
    int kept = 0;
    for (int d = 0; d < count; d++) {
        Dim *inner = kept ? &dims[kept - 1] : NULL;
        if (inner && dims[d].from == inner->from * inner->size &&
            dims[d].to == inner->to * inner->size)
            inner->size *= dims[d].size;
        else
            dims[kept++] = dims[d];
    }
    return kept;
}

/* If the first dim is contiguous on both sides, recounts it in the widest words that keep every
 * access aligned. */
static void widen(sp_box *box) {
    if (box->from.stride[0] != box->width || box->to.stride[0] != box->width)
        return;
    int64_t bytes = box->size[0] * box->width;
    uint64_t offsets = WIDEST_WORD | (uint64_t)bytes;
    offsets |= (uintptr_t)box->from.data | (uintptr_t)box->to.data;
    for (int d = 1; d < box->dims; d++)
        offsets |= (uint64_t)(box->from.stride[d] | box->to.stride[d]);
    box->width = (uint16_t)(offsets & -offsets);
    box->size[0] = bytes / box->width;
    box->from.stride[0] = box->to.stride[0] = box->width;
}

static void add_dim(sp_box *box, Dim dim) {
    box->size[box->dims] = dim.size;
    box->from.stride[box->dims] = dim.from;
    box->to.stride[box->dims++] = dim.to;
}

static sp_box make_box(const sp_copy *copy) {
    sp_box box = {.from = box_side(copy, &copy->from),
                  .to = box_side(copy, &copy->to),
                  .width = (uint16_t)copy->element_bytes};
    bool wheel = box.from.period || box.to.period;
    Dim dims[SP_MAX_DIMS];
    int count = merge_dims(dims, sorted_dims(copy, wheel ? 1 : 0, dims));
    for (int d = 0; d < count; d++)
        add_dim(&box, dims[d]);
    if (count == 0)
        add_dim(&box, (Dim){.size = 1});
    if (wheel)
        add_dim(&box, dim_of(copy, 0));
    widen(&box);
    return box;
}

static bool is_valid(const sp_copy *copy) {
    int bytes = copy->element_bytes;
    return bytes > 0 && WIDEST_WORD % bytes == 0 && copy->dims >= 0 && copy->dims <= SP_MAX_DIMS &&
           sp_shape_elements(copy->dims, copy->size) >= 0 && copy->from.period >= 0 &&
           copy->to.period >= 0;
}

static sp_status launch_copies(const sp_copy *copies, int count, cudaStream_t stream) {
    sp_copy_args args = {.count = 0};
    uint32_t blocks = 0;
    for (int i = 0; i < count; i++) {
        if (!is_valid(&copies[i]))
            return sp_fail(SP_ERROR_ARGUMENT, "a copy has no valid shape or element size");
        if (sp_shape_elements(copies[i].dims, copies[i].size) == 0)
            continue;
        sp_box box = make_box(&copies[i]);
        blocks += sp_blocks_for(sp_shape_elements(box.dims, box.size));
        box.end_block = blocks;
        args.boxes[args.count++] = box;
    }
    return sp_launch(sp_copy_kernel(), blocks, &args, stream);
}

sp_status sp_copy_boxes(const sp_copy *copies, int count, cudaStream_t stream) {
    for (int done = 0; done < count; done += SP_COPIES_PER_LAUNCH)
        SP_TRY(
            launch_copies(copies + done, (int)sp_min(count - done, SP_COPIES_PER_LAUNCH), stream));
    return SP_OK;
}
