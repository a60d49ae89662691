/* A window that slides over a tensor x to give a tensor y: convolutions and pools.
 *
 * Along each axis, y[v] reads x[stride * v + dilation * tap - before]. */
#ifndef SPGEN_OPS_COMMON_WINDOW_H
#define SPGEN_OPS_COMMON_WINDOW_H

#include "graph/roles.h"
#include "ops/common/padding.h"

enum { MAX_WINDOW_AXES = 3 };

#define KERNEL_SIZE_FIELD                                                                          \
    { "kernel_size", FIELD_NUMBERS, .required = true, .help = "the window's size, or one per axis" }

typedef struct {
    char letter;
    int64_t kernel, stride, dilation;
    Padding padding;
} Slide;

typedef struct {
    int count;
    Slide along[MAX_WINDOW_AXES];
} Window;

/* Reads kernel_size, stride and dilation, but no padding. The stride may default to the kernel. */
Window window_read(const Layer *layer, const char *over, bool tiles);

/* Reads `padding`, as numbers or as [before, after]. */
void window_read_padding(const Layer *layer, const char *over, Window *window, bool allow_pairs);

/* The distance from the first tap to the last. */
int64_t slide_reach(const Slide *slide);

/* The shape of y, with x's channels. */
Shape window_result(const Layer *layer, const Window *window);

/* A summed variable for `count` taps along an axis; 0 if there is one. */
const Index *add_taps(Graph *graph, Node *node, int axis, int64_t count);

/* Moves a place in y to the place in x that these taps read. */
void window_move(const Window *window, const Shape *x, const Index *const *taps, Place *place);

/* The other way round. Which taps reach x[p] depends only on p's phase, and each phase is a window
 * of stride 1 over y. With stride 2 and kernel 3:
 *
 *     p         0    1    2    3    4
 *     phase     0    1    0    1    0
 *     row       0    0    1    1    2      x[p] meets y[row] and y[row - 1]
 *     taps     0,2   1   0,2   1   0,2
 */
typedef struct {
    int64_t gap;              /* only every gap-th position is reached at all */
    int64_t stride, dilation; /* the slide's, divided by gap: they share no factor */
    int64_t count;            /* the phases that some tap reaches */
    int64_t steps;            /* the taps of a phase, at most */
    const Index *phase, *row; /* of the position asked about; phase >= count if nothing reaches */
    int64_t first_row, last_row;
} Phases;

Phases phases_of(Context *cx, const Slide *slide, int64_t x_size, const Index *position);

/* The phase, guarded against those that no tap reaches. */
const Index *phases_reached(Context *cx, const Phases *phases);

/* The tap, which may lie past the kernel's end, and the guarded position in y, at one step. */
const Index *phases_tap(Context *cx, const Phases *phases, const Index *phase, const Index *step);
const Index *phases_source(Context *cx, const Phases *phases, int64_t y_size, const Index *row,
                           const Index *step);

#endif
