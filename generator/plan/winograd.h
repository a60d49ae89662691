/* Winograd's transforms: m outputs of a 3-tap filter from m + 2 products, in place of 3 m.
 *
 *     outputs = A (G filter * B inputs)         where * is element by element
 *
 * A convolution so becomes three tasks: a window that applies B to each tile of its input, a
 * contraction with a group for each of the products, and a window that applies A. */
#ifndef SPGEN_PLAN_WINOGRAD_H
#define SPGEN_PLAN_WINOGRAD_H

#include "base/arithmetic.h"
#include "graph/graph.h"

enum {
    FILTER_TAPS = 3,
    KEPT_FRAMES = FILTER_TAPS - 1, /* that a tile along a stream reads of the one before */
    MAX_TILE_OUTPUTS = 4,
    MAX_TILE_INPUTS = MAX_TILE_OUTPUTS + FILTER_TAPS - 1,
    MAX_TILED_AXES = 2, /* with a third, the errors pass those of bf16 */
    MAX_SCHEME_AXES = 3
};

/* Scaled values stay below this, which leaves f16 a factor of two for rounding errors. */
static const double SCALED_LIMIT = 0x1p15;

/* The outputs of a tile along each axis of a window, outermost first. 1 leaves an axis direct. */
typedef struct {
    int count;
    int outputs[MAX_SCHEME_AXES];
} Scheme;

/* "4x1x4". The second gives a count of 0 for any other text. */
const char *scheme_name(Context *cx, Scheme scheme);
Scheme scheme_named(const char *name);

typedef enum { CONV_AUTO, CONV_DIRECT, CONV_WINOGRAD } ConvMethod;

typedef struct {
    ConvMethod method;
    Scheme scheme; /* with CONV_WINOGRAD: the only one to use, unless its count is 0 */
} ConvOptions;

enum { MAX_RIVALS = 3 };

/* A convolution that has several methods: "direct", "f16" or a scheme. The first is its own, and
 * the others are for `spgen tune` to try. */
typedef struct {
    const char *layer; /* as tuning tables know it while it is direct */
    int count;
    const char *methods[MAX_RIVALS];
} Rivals;

/* Tile t has the outputs from t * outputs - offset on. */
typedef struct {
    int var; /* it counts positions in the output transform, and tiles in the other two tasks */
    int outputs, offset;
    int64_t size; /* in positions */
} TiledAxis;

typedef struct {
    int count;
    TiledAxis along[MAX_TILED_AXES];
} TiledAxes;

typedef enum {
    WINOGRAD_NONE,
    WINOGRAD_NARROWED, /* a direct convolution in f32, on scaled operands in f16 */
    WINOGRAD_INPUT,
    WINOGRAD_PRODUCT,
    WINOGRAD_OUTPUT,
    WINOGRAD_BETWEEN, /* an output transform or a map, and the input transform after it */
    WINOGRAD_AUDIT    /* a check of what a product is about to multiply; it stores nothing */
} WinogradPart;

/* An audit's reads, in this order. It has the last two only if it watches for drowned outputs. */
enum { AUDIT_INPUT, AUDIT_SHARE, AUDIT_LEAST, AUDIT_STRENGTH, AUDIT_AFLOAT, AUDIT_TAP_STRENGTH };

enum {
    AUDIT_GLANCE = 8,              /* the rows of each line that usually suffice */
    MAX_AUDITED_CHANNELS = 1 << 14 /* each has a float in shared memory */
};

static inline int tile_inputs(TiledAxis axis) {
    return axis.outputs + FILTER_TAPS - 1;
}

static inline int64_t tile_count(TiledAxis axis) {
    return ceil_div(axis.size + axis.offset, axis.outputs);
}

int tile_products(const TiledAxes *axes);
int tile_positions(const TiledAxes *axes);

/* NULL if the variable is not tiled. */
const TiledAxis *tiled_along(const TiledAxes *axes, int var);

typedef struct {
    int rows, columns;
    double entries[MAX_TILE_INPUTS * MAX_TILE_INPUTS]; /* row by row */
} TransformMatrix;

/* No row of B adds up to more than 1 in size, and no entry of G is larger than 1. So a bound on the
 * direct sum also holds for each transformed one. */
typedef struct {
    TransformMatrix input, filter, output; /* B, G and A */
} Transforms;

Transforms transforms_for(int outputs);

/* The inverse of B. */
TransformMatrix input_recovery(int outputs);

/* In the p-norm: what a transform does at most to a bound (p = 1), or to noise (p = 2). */
double longest_row(TransformMatrix matrix, double p);

/* The entry at a row and a column that follow loop variables. */
const Expr *transform_entry(Context *cx, const TransformMatrix *matrix, const Index *row,
                            const Index *column);

#endif
