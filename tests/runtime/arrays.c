#include "arrays.h"

enum { MAX_UPLOADS = 32, UNTOUCHED = 0x5a };

static struct {
    char *device, *data;
    size_t bytes;
} uploads[MAX_UPLOADS];
static int upload_count;

int64_t array_count(const Array *array) {
    return array->shape[0] * array->shape[1] * array->shape[2] * array->shape[3];
}

Array array_indexed(const int64_t *shape) {
    Array array;
    memcpy(array.shape, shape, sizeof array.shape);
    require(array_count(&array) <= MAX_VALUES, "the array is too large");
    for (int64_t i = 0; i < array_count(&array); i++)
        array.values[i] = (double)i + 1;
    return array;
}

Array array_random(const Array *like, uint64_t seed, int64_t bound, double step) {
    Array array = *like;
    for (int64_t i = 0; i < array_count(&array); i++)
        array.values[i] = step * (double)(draw(&seed, 2 * bound + 1) - bound);
    return array;
}

Array array_window(const Array *array, int dim, sp_span span, bool periodic, double pad) {
    dim = (dim + DIMS) % DIMS;
    int64_t shape[DIMS], length = array->shape[dim], inner = 1;
    memcpy(shape, array->shape, sizeof shape);
    shape[dim] = span.size + span.padding;
    for (int d = dim + 1; d < DIMS; d++)
        inner *= shape[d];
    Array window = array_indexed(shape);
    for (int64_t i = 0; i < array_count(&window); i++) {
        int64_t outer = i / inner / shape[dim], index = i / inner % shape[dim];
        int64_t position = span.offset + index;
        if (periodic)
            position = (position % length + length) % length;
        bool inside = index < span.size && position >= 0 && position < length;
        window.values[i] =
            inside ? array->values[(outer * length + position) * inner + i % inner] : pad;
    }
    return window;
}

/* Integer types are taken to be signed, and the host to be little-endian. */
static void encode(void *to, sp_dtype dtype, double value) {
    if (sp_dtype_is_float(dtype))
        assert_ok(sp_convert(to, dtype, &value, SP_F64, 1));
    else
        memcpy(to, &(int64_t){(int64_t)value}, sp_dtype_bytes(dtype));
}

static double decode(const void *from, sp_dtype dtype) {
    double value;
    int64_t whole = ((const char *)from)[sp_dtype_bytes(dtype) - 1] & 0x80 ? -1 : 0;
    memcpy(&whole, from, sp_dtype_bytes(dtype));
    if (!sp_dtype_is_float(dtype))
        return (double)whole;
    assert_ok(sp_convert(&value, SP_F64, from, dtype, 1));
    return value;
}

Array array_rounded(const Array *array, sp_dtype dtype) {
    Array rounded = *array;
    for (int64_t i = 0; i < array_count(array); i++) {
        char element[sizeof(double)];
        encode(element, dtype, array->values[i]);
        rounded.values[i] = decode(element, dtype);
    }
    return rounded;
}

double array_dot(const Array *a, const Array *b) {
    double sum = 0;
    assert_memory_equal(a->shape, b->shape, sizeof a->shape);
    for (int64_t i = 0; i < array_count(a); i++)
        sum += a->values[i] * b->values[i];
    return sum;
}

void assert_arrays_equal(const Array *actual, const Array *expected) {
    assert_memory_equal(actual->shape, expected->shape, sizeof actual->shape);
    for (int64_t i = 0; i < array_count(actual); i++)
        require(actual->values[i] == expected->values[i], "element %d is %g, not %g", (int)i,
                actual->values[i], expected->values[i]);
}

/* In bytes. */
static size_t place_of(const sp_view *view, int64_t element) {
    int64_t offset = 0;
    for (int d = DIMS - 1; d >= 0; element /= view->shape[d--])
        offset += element % view->shape[d] * view->stride[d];
    return (size_t)offset * sp_dtype_bytes(view->dtype);
}

/* Returns how many elements the view then spans. */
static int64_t scramble_strides(sp_view *view) {
    static const int fastest_first[DIMS] = {1, 3, 0, 2};
    int64_t stride = 1;
    for (int i = 0; i < DIMS; i++) {
        view->stride[fastest_first[i]] = stride;
        stride *= view->shape[fastest_first[i]] + i % 2;
    }
    return stride;
}

static sp_view place(const Array *array, sp_dtype dtype, bool strided, bool with_values) {
    sp_view view = sp_dense_view(NULL, dtype, DIMS, array->shape);
    size_t start = strided ? sp_dtype_bytes(dtype) : 0;
    size_t bytes = (size_t)((strided ? scramble_strides(&view) : array_count(array)) + 2) *
                   sp_dtype_bytes(dtype);
    char *host = malloc(bytes), *device;
    require(host && upload_count < MAX_UPLOADS, "no room for another upload");
    memset(host, UNTOUCHED, bytes);
    for (int64_t i = 0; with_values && i < array_count(array); i++)
        encode(host + start + place_of(&view, i), dtype, array->values[i]);
    assert_cuda(cudaMalloc((void **)&device, bytes));
    assert_cuda(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    free(host);
    view.data = uploads[upload_count].data = device + start;
    uploads[upload_count].device = device;
    uploads[upload_count++].bytes = bytes;
    return view;
}

sp_view upload(const Array *array, sp_dtype dtype, bool strided) {
    return place(array, dtype, strided, true);
}

sp_view blank(const Array *like, sp_dtype dtype, bool strided) {
    return place(like, dtype, strided, false);
}

Array download(const sp_view *view) {
    int u = 0;
    while (uploads[u].data != view->data)
        u++;
    char *host = malloc(uploads[u].bytes);
    require(host, "out of memory");
    assert_cuda(cudaMemcpy(host, uploads[u].device, uploads[u].bytes, cudaMemcpyDeviceToHost));
    Array array = array_indexed(view->shape);
    for (int64_t i = 0; i < array_count(&array); i++) {
        char *element = host + (uploads[u].data - uploads[u].device) + place_of(view, i);
        array.values[i] = decode(element, view->dtype);
        memset(element, UNTOUCHED, sp_dtype_bytes(view->dtype));
    }
    for (size_t i = 0; i < uploads[u].bytes; i++)
        require(host[i] == UNTOUCHED, "byte %zu, outside the view, was written", i);
    free(host);
    return array;
}

void free_uploads(void) {
    while (upload_count > 0)
        assert_cuda(cudaFree(uploads[--upload_count].device));
}
