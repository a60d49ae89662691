#include "ops/common/window.h"

#include <string.h>

#include "base/arithmetic.h"

Window window_read(const Layer *layer, const char *over, bool tiles) {
    Window window = {.count = (int)strlen(over)};
    int64_t kernel[] = {NO_DEFAULT, NO_DEFAULT, NO_DEFAULT};
    int64_t stride[] = {1, 1, 1};
    int64_t dilation[] = {1, 1, 1};
    layer_sizes(layer, "kernel_size", over, kernel);
    if (tiles)
        memcpy(stride, kernel, sizeof stride);
    layer_sizes(layer, "stride", over, stride);
    layer_sizes(layer, "dilation", over, dilation);
    for (int i = 0; i < window.count; i++)
        window.along[i] = (Slide){over[i], kernel[i], stride[i], dilation[i], {0}};
    return window;
}

void window_read_padding(const Layer *layer, const char *over, Window *window, bool allow_pairs) {
    Value values[MAX_WINDOW_AXES];
    field_per_axis(layer->fields, "padding", over, values);
    for (int i = 0; i < window->count; i++) {
        if (values[i].kind == VALUE_LIST && !allow_pairs)
            field_fail(layer->fields, "padding", "%s pads both ends alike, by one number per axis",
                       layer->op->name);
        window->along[i].padding = padding_read(layer, values[i], 0);
    }
}

int64_t slide_reach(const Slide *slide) {
    return slide->dilation * (slide->kernel - 1);
}

Shape window_result(const Layer *layer, const Window *window) {
    Shape shape = layer->x->shape;
    for (const Slide *slide = window->along; slide < window->along + window->count; slide++) {
        int64_t *size = &shape.size[shape_find(&shape, slide->letter)];
        int64_t padded = slide->padding.before + *size + slide->padding.after;
        if (padded <= slide_reach(slide))
            field_fail(layer->fields, "kernel_size",
                       "the kernel spans %" PRId64 " positions along %c, but the input has %" PRId64
                       " (%" PRId64 " with its padding); pad it more, or use a smaller kernel",
                       slide_reach(slide) + 1, slide->letter, *size, padded);
        *size = (padded - slide_reach(slide) - 1) / slide->stride + 1;
    }
    return shape;
}

const Index *add_taps(Graph *graph, Node *node, int axis, int64_t count) {
    return count == 1 ? index_const(graph->cx, 0)
                      : node_add_var(graph, node, tap_letter(axis), count);
}

void window_move(const Window *window, const Shape *x, const Index *const *taps, Place *place) {
    for (int i = 0; i < window->count; i++) {
        const Slide *slide = &window->along[i];
        const Index *position = index_combine(
            place->cx, slide->stride, place_get(place, slide->letter), slide->dilation, taps[i]);
        place_set(place, slide->letter,
                  padding_index(place->cx, position, size_of(x, slide->letter), slide->padding));
    }
}

/* The x with a * x = 1 modulo m, for a and m that share no factor. */
static int64_t modular_inverse(int64_t a, int64_t m) {
    a %= m;
    return a <= 1 ? 1 : m - (modular_inverse(m, a) * m - 1) / a;
}

/* With tap = stride * n + phase, the position (p + before) / gap is
 * stride * (v + dilation * n) + dilation * phase, and its row is v + dilation * n. */
Phases phases_of(Context *cx, const Slide *slide, int64_t x_size, const Index *position) {
    int64_t gap = gcd64(slide->stride, slide->dilation);
    int64_t stride = slide->stride / gap;
    int64_t dilation = slide->dilation / gap;
    int64_t before = slide->padding.before;
    const Index *padded = index_affine(cx, position, 1, before);
    const Index *reached = index_div(cx, padded, gap);
    const Index *phase =
        index_mod(cx, index_affine(cx, reached, modular_inverse(dilation, stride), 0), stride);
    const Index *start = dilation == 1 ? reached : index_combine(cx, 1, reached, -dilation, phase);
    return (Phases){.gap = gap,
                    .stride = stride,
                    .dilation = dilation,
                    .count = min64(stride, slide->kernel),
                    .steps = ceil_div(slide->kernel, stride),
                    .phase = index_combine(cx, 1, phase, stride, index_mod(cx, padded, gap)),
                    .row = index_div(cx, start, stride),
                    .first_row = ceil_div(before / gap - dilation * (stride - 1), stride),
                    .last_row = (x_size - 1 + before) / gap / stride};
}

const Index *phases_reached(Context *cx, const Phases *phases) {
    bool all = phases->count == phases->stride * phases->gap;
    return index_within(cx, phases->phase, -UNBOUNDED, all ? UNBOUNDED : phases->count);
}

/* The steps run backwards through the taps, and so forwards through y. */
const Index *phases_tap(Context *cx, const Phases *phases, const Index *phase, const Index *step) {
    return index_combine(cx, 1, phase, phases->stride,
                         index_affine(cx, step, -1, phases->steps - 1));
}

const Index *phases_source(Context *cx, const Phases *phases, int64_t y_size, const Index *row,
                           const Index *step) {
    int64_t reach = phases->dilation * (phases->steps - 1);
    const Index *source =
        index_combine(cx, 1, index_affine(cx, row, 1, -reach), phases->dilation, step);
    int64_t overhang = phases->last_row + 1 - y_size;
    source = index_within(cx, source, phases->first_row < reach ? 0 : -UNBOUNDED,
                          overhang > 0 ? y_size : UNBOUNDED);
    return index_padded(cx, source, overhang);
}
