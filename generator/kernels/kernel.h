/* What the families share: searching for tiles, and writing a kernel.
 *
 * A kernel is made in two steps. First it is described, from the plan: whatever follows the size of
 * the job becomes a field of its argument, and all else goes into its signature. Its text is
 * written only if that signature is new. So writing must use nothing that the signature lacks: no
 * size, cut, clock or stride. A family adds to both in its describe().
 *
 * In the text, each loop variable is an int under its Loop's name. Capitals are the spec's axes,
 * constants have longer names in capitals, and templates keep their own locals in lower case. */
#ifndef SPGEN_KERNELS_KERNEL_H
#define SPGEN_KERNELS_KERNEL_H

#include "base/text.h"
#include "kernels/family.h"
#include "render/render.h"

enum {
    WARP = 32,
    PLANE_BYTES = 16,                     /* of a row, in the planes that shared memory holds */
    MAX_POSITIONS = INT32_MAX - (1 << 24) /* coordinates are ints, and tiles overhang the end */
};

/* Costs are in nanoseconds on an H100, fitted to measured steps; see docs/performance.md. */
static const double LAUNCH_TIME = 4000;

/* They were fitted in 16 bits. The tensor cores take as long for a byte of TF32, as do copies and
 * stores, so an element of it costs this many times as much. */
static inline double element_cost(const Task *task) {
    return dtype_bytes(task->node.dtype) / 2.0;
}

/* Likewise for what it stores, which may be f32 although its factors have been narrowed to f16. */
static inline double epilogue_cost(const Task *task) {
    double cost = element_cost(task);
    for (int i = 0; i < task->node.store_count && task->winograd.part != WINOGRAD_NONE; i++)
        cost = task->node.stores[i].access->tensor->dtype == DTYPE_F32 ? 2 : cost;
    return cost;
}

/* The times that an operand passes into or out of shared memory before it is multiplied. */
static inline int shared_passes(const Task *task, int operand) {
    return task->rounding.in_kernel[operand] ? 3 : 1;
}

/* The channels in a plane. */
static inline int plane_width(const Task *task) {
    return PLANE_BYTES / dtype_bytes(task->node.dtype);
}

/* tiles.c */
int64_t tiling_blocks(const Task *task, const Tiling *tiling, const Extents *extents);

/* The first of those that cost least. There must be one. */
const Offer *cheapest_offer(Context *cx, const Offers *offers);

/* How many blocks' times a launch takes, if `at_once` run side by side. A last wave that is not
 * full counts as a full one by the share `whole`, and by its own size for the rest. */
double tiling_waves(int64_t blocks, int at_once, double whole);

/* Shares `rows` among the variables in `vars`, as powers of two. Returns the least cost. */
typedef double TileCost(const Task *task, const Tiling *tiling, const Extents *extents,
                        const void *data);
double spread_rows(const Task *task, const Extents *extents, Tiling *tiling, Vars vars, int rows,
                   TileCost *cost, const void *data);

/* For mma.sync: each warp has m x n tiles of 16 x 8, and `columns` warps lie side by side. */
typedef struct {
    int m, n, columns;
} Warps;

int warps_rows(Warps warps, int threads);

/* The sums leave through shared memory, 16 rows of each warp at a time. */
void tile_tensor_core_stores(Tiling *tiling, Warps warps, int columns);

/* The rows from one plane of shared memory to the next, if `planes` of them are copied at once. */
int plane_pitch(int rows, int planes);

/* How many tensors as large as its result the task's epilogue reads. */
int count_epilogue_loads(const Task *task);

/* For Family.takes_epilogue, where no block has a whole row. */
bool has_no_row_sum(const Plan *plan, const Task *task, const Task *map);

typedef struct {
    const char *name;
    int64_t size; /* 0 if it follows the size of the job */
    bool fixed;   /* every launch has all of [0, size); else its range is an argument */
} Loop;

/* What the variables stand for in some piece of code: a primary expression, or else a number. */
typedef struct {
    const char *names[MAX_VARS];
    int64_t values[MAX_VARS];
} Point;

typedef struct {
    const char *type, *name;
    sp_field source;
} KernelField;

typedef LIST(KernelField) KernelFields;

typedef struct {
    Buffer *buffer;
    const char *name;
    bool written;
    KernelFields fields;                              /* its pointer first */
    const char *strides[MAX_AXES], *wheels[MAX_AXES]; /* their spellings, once they are used */
} Operand;

/* A number of the layer's that its kernel takes as an argument. */
typedef struct {
    const void *of; /* with `which`, tells it from others that happen to be equal */
    int which;
    double value;
    const char *text;
} Size;

struct Kernel {
    Context *cx;
    const Task *task;
    DType dtype;
    Loop loops[MAX_VARS];
    Point point;   /* each variable under its name; one that is always 0 is that number */
    Point origins; /* where the block's tile starts */
    Vars steady;   /* of which a block has one value, under the variable's own name */

    LIST(Operand) operands;
    LIST(Size) sizes;
    KernelFields loop_fields, size_fields;
    Constants constants;
    Text signature;
    bool described;

    /* Optional: the code that takes the place of the epilogue's `code` for one store. */
    const char *(*redirect_store)(Kernel *kernel, int store, const char *result, const char *code);

    bool all_live; /* loads need not ask whether their row is `live` */

    /* For templates: T (the dtype), element_bytes, factors (the type that it is multiplied as),
     * on_tensor_cores, threads, row_threads, vector_width, origins, and the traits. A family's
     * write() renders the kernel's body, and should bind `about`. */
    Bindings bindings;
};

/* describe.c. A trait is a number that goes into the signature, and that templates see. A fact goes
 * into the signature alone, for what write() reads from the task. */
void kernel_trait(Kernel *kernel, const char *name, int64_t value);
void kernel_fact(Kernel *kernel, const char *pattern, ...) PRINTF_LIKE(2, 3);

/* Makes a number an argument, and spells it. `kind` is SP_SIZE, SP_DIVISOR, SP_FLOAT or SP_DOUBLE.
 * Only describe() may add one; write() finds it again by `of` and `which`. */
const char *kernel_size(Kernel *kernel, sp_field_kind kind, const char *name, Size size);
const char *kernel_find_size(const Kernel *kernel, const void *of, int which);

/* The same for the number of a check, which also gives the kernel `args.alarm`. */
const char *kernel_check(Kernel *kernel, const void *of, int number);

/* Declares a constant, whose name is `name` in capitals, and returns that. */
const char *kernel_constant(const Kernel *kernel, const char *name, int64_t value);

Operand *kernel_operand(const Kernel *kernel, const Tensor *tensor);

/* names.c */
void name_loops(Kernel *kernel);
void name_operands(Kernel *kernel, const Plan *plan);
const char *axis_name(Context *cx, char letter);
const char *expr_noun(Context *cx, ExprKind kind);

/* "raw", "second_raw", "third_raw" */
const char *ordinal(Context *cx, int number, const char *noun);

/* loops.c. The bounds of a variable in this launch: constants where all launches agree. */
const char *kernel_lo(const Kernel *kernel, int var);
const char *kernel_hi(const Kernel *kernel, int var);
const char *kernel_length(const Kernel *kernel, int var);
const char *kernel_count(const Kernel *kernel, Vars vars, bool wide);

/* Its extent in a tile; and its place in the tile for `row`, which counts through the tile's rows.
 */
const char *kernel_tile(const Kernel *kernel, int var);
const char *kernel_row_offset(const Kernel *kernel, int var);

/* Those of `vars` that are not always 0. */
Vars kernel_moving(const Kernel *kernel, Vars vars);

/* Declares the origins of tile number `block`, and `row_tile`, its number among the flattened
 * variables if there are any. Tiles follow each other along `first` before the rest. */
const char *kernel_origins(const Kernel *kernel, const char *block, Vars first);

/* Declares the variables of `row` of the block's tile, and `live`: whether it is in the launch. */
const char *kernel_row(const Kernel *kernel);

/* The same for the row at `offsets` in the tile. One that is not live gets the variables of the
 * tile's first row, so that loads need no condition. Binds `overhangs`, if there may be such. */
const char *kernel_safe_row(Kernel *kernel, const Point *offsets);

/* Declares `vars` for point number `flat` of their ranges, the last variable fastest. */
const char *kernel_unflatten(const Kernel *kernel, Vars vars, const char *flat, bool wide);

/* An expression for the next digit of the unsigned variable `digits`, counted from the range's
 * start. */
const char *kernel_next_digit(const Kernel *kernel, int var, const char *digits, bool wide);

/* sums.c. For a long sum, which blocks may share: binds `counter`, the type that numbers its
 * points, and summed_range, which declares `first` and `end`, the block's share of them. Returns
 * whether that type has 64 bits. */
void describe_summed_range(Kernel *kernel, const Plan *plan);
bool bind_summed_range(Kernel *kernel);

/* The same for a sum that the kernel takes in `count` pieces of its own. */
void bind_share_of(Kernel *kernel, const char *count, bool wide);

/* Binds `fold`, which adds the terms at one point to the arrays named after `noun`; `real`, their
 * type; and `raws`, a list with the `prefix` and `number` of each. */
void bind_fold(Kernel *kernel, const char *noun);

/* address.c */
typedef struct {
    const char *address; /* a pointer to the element */
    const char *inside;  /* the conditions of its guards; empty if it has none */
    const char *dtype;
} Reference;

Reference kernel_reference(Kernel *kernel, const Access *access, const Point *point);
const char *kernel_index(Kernel *kernel, const Index *index, const Point *point);

/* Where an index points along an axis, whether or not a tensor is read there. It has no dtype. */
Reference kernel_position(Kernel *kernel, const Index *index, const Point *point, char axis);

/* "a && b", without whichever is empty. */
const char *both(Context *cx, const char *a, const char *b);

/* values.c: code that computes expressions at one position, for the vector of channels from C on.
 */
typedef struct {
    const Expr *expr;
    const char *text;
} Known;

typedef struct {
    Kernel *kernel;
    bool wide;                /* in f64 */
    LIST(Known) known;        /* what enclosing code has computed */
    LIST(Known) vectors;      /* the values among that which lie in arrays, with the array's name */
    LIST(const char *) names; /* the names that it has taken */
} Scope;

/* Wraps the statements that `use` gives for the values, which are C expressions for element i. */
typedef const char *Use(const Scope *scope, const char *const *values, const void *data);
const char *scope_elements(const Scope *scope, const Expr *const *exprs, int count, Use *use,
                           const void *data);

/* Computes, where `live` allows, a value that is the same for the whole row; later code uses it. */
const char *scope_define(Scope *scope, const Expr *expr);
const char *scope_fresh_name(Scope *scope, const char *noun);
bool scope_varies(const Scope *scope, const Expr *expr);

/* "C + i < 3" if the last vector of a row is partial, else empty. */
const char *element_guard(const Kernel *kernel);

/* Like access_pattern() along the kernel's channel, but it knows how weights are laid out. */
VectorPattern load_pattern(Kernel *kernel, const Access *access);

/* The variables as element i sees them. */
Point element_point(const Kernel *kernel);

/* epilogue.c: the stores of one row, by the tiling's row_threads. It wants the row's variables, C0
 * and `live` declared. `raw` is code that, given C, declares the arrays raw and second_raw. */
const char *kernel_epilogue(Kernel *kernel, const char *raw);

/* What that needs at the start of `shared`, if several warps share a row. */
int64_t row_fold_bytes(Context *cx, const Task *task);

/* The stores after kernel_safe_row(), for raw values in registers. `element` spells element i of
 * vector j, and is overwritten; if the task takes moments, it ends up with the value that they are
 * of. With `trunk_apart` it may set visits_twice. A loop must then run the code twice for each row:
 * with `first_visit` it only adds its loads to the raw values, and continues. */
const char *kernel_epilogue_in_place(Kernel *kernel, const char *element, bool trunk_apart);

/* Those that take a value for each element, and not a tile's moments or frames to keep. */
int element_stores(const Task *task);

/* tile_stores.c: the traits m, n, warp_columns and columns; and the code that stores `acc`. */
void describe_warps(Kernel *kernel, Warps warps);
const char *kernel_tile_stores(Kernel *kernel);

/* Binds measured_dtype, column_end, and for channel C, sum_address and squares_address. */
void bind_tile_moment_stores(Kernel *kernel);

#endif
