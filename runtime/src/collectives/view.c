#include "collectives/view.h"
#include "device/launch.h"

#include <string.h>

sp_view sp_dense_view(void *data, sp_dtype dtype, int dims, const int64_t *shape) {
    sp_view view = {.data = data, .dtype = dtype, .dims = dims};
    if (dims > SP_MAX_DIMS)
        return view; /* which any call refuses */
    uint64_t stride = 1;
    for (int d = dims - 1; d >= 0; d--) {
        view.shape[d] = shape[d];
        view.stride[d] = (int64_t)stride;
        stride *= (uint64_t)shape[d];
    }
    return view;
}

sp_status sp_view_check(const sp_view *view) {
    if (!view)
        return sp_fail(SP_ERROR_ARGUMENT, "a view is NULL");
    size_t bytes = sp_dtype_bytes(view->dtype);
    if (view->dims < 0 || view->dims > SP_MAX_DIMS)
        return sp_fail(SP_ERROR_ARGUMENT, "a view has 0 to %d dims, not %d", SP_MAX_DIMS,
                       view->dims);
    if (sp_view_elements(view) < 0)
        return sp_fail(SP_ERROR_ARGUMENT, "a view cannot have the shape %s",
                       sp_format_shape(view->dims, view->shape).text);
    if (bytes == 0)
        return sp_fail(SP_ERROR_ARGUMENT, "a view has no valid dtype");
    if (sp_view_elements(view) > 0 && (!view->data || (uintptr_t)view->data % bytes != 0))
        return sp_fail(SP_ERROR_ARGUMENT, "a view's data is NULL or not aligned for %s",
                       sp_dtype_name(view->dtype));
    return SP_OK;
}

sp_status sp_view_check_summable(const sp_view *view) {
    if (view->dtype != SP_F32 && view->dtype != SP_F16 && view->dtype != SP_BF16)
        return sp_fail(SP_ERROR_ARGUMENT, "only f32, f16 and bf16 can be summed or scaled, not %s",
                       sp_dtype_name(view->dtype));
    return SP_OK;
}

typedef struct {
    uintptr_t start, end;
} Hull;

/* Of a view that is not empty. */
static Hull hull_of(const sp_view *view) {
    uintptr_t bytes = sp_dtype_bytes(view->dtype);
    Hull hull = {(uintptr_t)view->data, (uintptr_t)view->data + bytes};
    for (int d = 0; d < view->dims; d++)
        *(view->stride[d] < 0 ? &hull.start : &hull.end) +=
            (uintptr_t)(view->shape[d] - 1) * (uintptr_t)view->stride[d] * bytes;
    return hull;
}

sp_status sp_view_check_writable(const sp_view *view) {
    if (sp_view_elements(view) == 0)
        return SP_OK;
    Hull hull = hull_of(view);
    bool crowded = sp_view_bytes(view) > hull.end - hull.start;
    for (int d = 0; d < view->dims; d++)
        crowded |= view->shape[d] > 1 && view->stride[d] == 0;
    if (crowded)
        return sp_fail(SP_ERROR_ARGUMENT, "an output with the strides %s overlaps itself",
                       sp_format_shape(view->dims, view->stride).text);
    return SP_OK;
}

bool sp_views_may_overlap(const sp_view *a, const sp_view *b) {
    if (sp_view_elements(a) == 0 || sp_view_elements(b) == 0)
        return false;
    Hull first = hull_of(a), second = hull_of(b);
    return first.start < second.end && second.start < first.end;
}

int64_t sp_view_elements(const sp_view *view) {
    return sp_shape_elements(view->dims, view->shape);
}

size_t sp_view_bytes(const sp_view *view) {
    return (size_t)sp_view_elements(view) * sp_dtype_bytes(view->dtype);
}

bool sp_view_is_dense(const sp_view *view) {
    sp_view dense = sp_view_packed(view, NULL);
    for (int d = 0; d < view->dims; d++)
        if (view->shape[d] > 1 && view->stride[d] != dense.stride[d])
            return false;
    return true;
}

sp_view sp_view_slice(const sp_view *view, int dim, int64_t first, int64_t size) {
    sp_view slice = *view;
    slice.shape[dim] = size;
    if (sp_view_elements(&slice) > 0)
        slice.data =
            (char *)view->data + first * view->stride[dim] * (int64_t)sp_dtype_bytes(view->dtype);
    return slice;
}

sp_view sp_view_packed(const sp_view *view, void *data) {
    return sp_dense_view(data, view->dtype, view->dims, view->shape);
}

sp_copy sp_copy_between(const sp_view *from, const sp_view *to) {
    sp_copy copy = {.dims = to->dims,
                    .element_bytes = (int)sp_dtype_bytes(to->dtype),
                    .from.data = from->data,
                    .to.data = to->data};
    memcpy(copy.size, to->shape, sizeof copy.size);
    memcpy(copy.from.stride, from->stride, sizeof copy.from.stride);
    memcpy(copy.to.stride, to->stride, sizeof copy.to.stride);
    return copy;
}

sp_status sp_view_copy(const sp_view *from, const sp_view *to, cudaStream_t stream) {
    sp_copy copy = sp_copy_between(from, to);
    return sp_copy_boxes(&copy, sp_view_elements(to) > 0, stream);
}

/* The bytes of one element that holds `value`, in the low end of a word. */
static sp_status encode(double value, sp_dtype dtype, uint64_t *word) {
    *word = 0;
    if (sp_dtype_is_float(dtype))
        return sp_convert(word, dtype, &value, SP_F64, 1);
    if (!(value >= -0x1p63 && value < 0x1p63) || (double)(int64_t)value != value)
        return sp_fail(SP_ERROR_ARGUMENT, "%s cannot be padded with %g", sp_dtype_name(dtype),
                       value);
    *word = dtype == SP_BOOL ? value != 0 : (uint64_t)(int64_t)value;
    return SP_OK;
}

sp_status sp_view_check_filler(const sp_view *view, double value) {
    uint64_t word;
    return encode(value, view->dtype, &word);
}

sp_status sp_view_fill(const sp_view *view, double value, cudaStream_t stream) {
    char *scratch;
    sp_store_args store;
    SP_TRY(encode(value, view->dtype, &store.word));
    if (sp_view_elements(view) == 0)
        return SP_OK;
    SP_TRY(sp_scratch_acquire(&scratch, sizeof store.word, stream));
    store.to = (uint64_t *)scratch;
    sp_status status = sp_launch(sp_store_kernel(), 1, &store, stream);
    if (status == SP_OK)
        status = sp_view_copy(&(sp_view){.data = scratch}, view, stream); /* its strides are 0 */
    return sp_scratch_release(scratch, status, stream);
}
