/* The tables in which a program states its plan. Only generated code and spgen should use this. */
#ifndef SPGEN_PROGRAM_H
#define SPGEN_PROGRAM_H

#include <spgen/arguments.h>
#include <spgen/interface.h>
#include <spgen/signature.h>

enum { SP_MAX_VARS = 16, SP_MAX_OPERANDS = 16, SP_NONE = -1 };
enum { SP_MAX_MESH_AXES = 3, SP_UNCUT = -1, SP_ALL_RANKS = -2 };
enum { SP_MAX_ARGUMENT_BYTES = 4096 };

typedef struct {
    int64_t lo, hi;
} sp_interval;

/* The positions of one axis that each rank has: `width` spans for each coordinate along a mesh
 * axis; if SP_ALL_RANKS, for each rank; or, if SP_UNCUT, for all ranks alike. */
typedef struct {
    int mesh_axis, width;
    const sp_interval *spans;
    int shift; /* coordinate i has the spans of coordinate i - shift, round the mesh axis */
} sp_cut;

/* The positions of a stream that are known before each call, and after the last. Past the table
 * its cycle repeats, `advance` further on each time. */
typedef struct {
    int advance;
    const int *known;
    const int *ends; /* likewise its length if the stream is finished there; NULL: as known */
} sp_clock;

typedef struct sp_buffer {
    /* Borrowed weights are numbered after the ports. SP_NONE: it lies in the model's memory. */
    int port;
    int64_t offset; /* in bytes */
    sp_dtype dtype;
    int dims;
    const sp_cut *stored[SP_MAX_DIMS];
    int64_t stride[SP_MAX_DIMS]; /* in elements; a port is dense */
    int period[SP_MAX_DIMS];     /* not 0: positions wrap around */
    const sp_clock *clock;
    int stream_dim; /* if it has a clock; may be SP_NONE */
    int turn;       /* the slot of position 0 in a stream's wheel */
} sp_buffer;

typedef enum {
    SP_PACKED,        /* through the packing buffer, in one message for each peer */
    SP_DIRECT,        /* a message for each index of the first `looped` dims of a box */
    SP_ALL_GATHER,    /* equal parts that lie end to end */
    SP_PACKED_GATHER, /* parts that are packed and padded to lie so, at the start of the packing
                         buffer */
    SP_INTO_PLACE,    /* a message for each box, which is packed, and is one run where it arrives */
    SP_FROM_PLACE,    /* likewise one run where it starts, and is unpacked */
    SP_EACH_AS_IT_LIES /* likewise packed at whichever end it is not one run; for collectives */
} sp_route;

/* Each rank gets what it needs of `to` from the ranks that own it in `from`. */
typedef struct {
    const sp_buffer *from, *to;
    const sp_cut *owned[SP_MAX_DIMS], *need[SP_MAX_DIMS];
    int order[SP_MAX_DIMS]; /* of the dims as they travel, outermost first */
    sp_route route;
    int looped;
    int to_self; /* not 0: a rank's own part is a message like the others */
} sp_move;

typedef struct {
    int move_count;
    const sp_move *moves;
} sp_exchange;

/* What a field of a kernel's argument holds, and its type. */
typedef enum {
    SP_LOOP,        /* sp_loop: the range of variable `of` */
    SP_FLAT_TILES,  /* sp_divisor: how many tiles the flattened variables make */
    SP_POINTER,     /* to operand `of`; biased, so that whole-tensor coordinates index it */
    SP_STRIDE,      /* int: of operand `of` along `dim`, in elements */
    SP_WIDE_STRIDE, /* int64_t: likewise */
    SP_WHEEL,       /* sp_wheel: how operand `of` wraps around along `dim` */
    SP_SIZE,        /* int: the step's sizes[of] */
    SP_DIVISOR,     /* sp_divisor: likewise */
    SP_FLOAT,       /* float: likewise */
    SP_DOUBLE,      /* double: likewise */
    SP_ACCUMULATE,  /* int: whether weight gradients are added to what the caller holds */
    SP_TILES, /* int: how many there are. Such a kernel gets a block for each multiprocessor. */

    /* A tensor map of the 16-bit operand whose pointer came last follows the fields that give its
     * dims, fastest first. Each of those is an int: the position along `dim` at which the map
     * starts. */
    SP_MAP_HELD,   /* a dim for all that this rank holds */
    SP_MAP_LOOP,   /* the second dim spans the range of variable `of`; several are flattened */
    SP_TENSOR_MAP, /* sp_tensor_map: a box has `of` swizzled rows of 128 bytes */

    SP_END,   /* int: the length of the program's ends[sizes[of]], once the stream is finished */
    SP_ALARM, /* sp_alarm_word: where a failed check is noted */

    /* One more dim of a tensor map, which numbers the runs of `of` positions along the first. That
     * then spans one run, such as a head, so a box that is wider ends in zeros. */
    SP_MAP_RUNS
} sp_field_kind;

typedef struct {
    sp_field_kind kind;
    int of, dim;
} sp_field;

/* A block takes tile[v] values of each free variable; those with 0 are flattened into one. */
typedef struct {
    const void *entry;
    int threads, shared_bytes;
    int free_count, var_count, operand_count;
    int tile[SP_MAX_VARS], flat_tile;
    double flops_per_point;
    int field_count; /* of its one argument, a struct */
    const sp_field *fields;
} sp_kernel;

/* The index along each dim of a buffer is a variable (or SP_NONE) plus an offset. */
typedef struct {
    int var[SP_MAX_DIMS], offset[SP_MAX_DIMS];
} sp_matrix;

enum { SP_GEMM_INPUT, SP_GEMM_WEIGHT, SP_GEMM_RESULT, SP_GEMM_BIAS, SP_GEMM_OPERANDS };

/* A batch of matrix products for cuBLASLt, with or without a bias. The last variable is summed, and
 * those that are neither rows nor columns number the batch. */
typedef struct {
    int var_count, column_var;
    unsigned row_vars;      /* a bit for each */
    int row_var, batch_var; /* the fastest of each, which gives the stride; or SP_NONE */
    int gelu;               /* not 0: GELU in its tanh form follows the bias */
    sp_matrix matrices[SP_GEMM_OPERANDS];

    /* Not 0 for a weight's gradient, which sums over these variables instead. Its input then lies
     * along the rows, and its "weight" along the columns. */
    unsigned summed_vars;
    int summed_var; /* the fastest of them, or SP_NONE */

    int transposed; /* not 0: the weight lies along the columns, not along the sum */
} sp_gemm;

/* A contraction meets only padding unless lo <= stride * var + dilation * tap < hi. A launch leaves
 * out the taps at both ends of the window that do so at all its positions, but keeps one. */
typedef struct {
    int var, stride, tap, dilation; /* a dilation of 0: no tap is left out */
    int lo, hi;
    bool apart; /* positions with different taps get different launches */
} sp_skipping;

typedef enum {
    SP_LAUNCH,
    SP_GEMM,
    SP_START,         /* an exchange, on the second CUDA stream */
    SP_LAUNCH_BEHIND, /* on the second CUDA stream, after that exchange */
    SP_WAIT,
    SP_WAIT_LAST, /* only the caller waits for it, so a pass goes on with its next chunk */
    SP_IDLE       /* its result has been written in place */
} sp_action;

/* Generated files name these fields in this order, as C++ demands. */
typedef struct {
    sp_action action;
    const char *label;
    int exchange;
    const sp_kernel *kernel;
    const sp_gemm *gemm;
    const sp_cut *box[SP_MAX_VARS];
    const sp_buffer *operands[SP_MAX_OPERANDS];
    int spared; /* multiprocessors that a kernel with SP_TILES leaves to exchanges */
    const sp_clock *clock;
    int stream_var; /* if it has a clock; may be SP_NONE */
    const sp_cut *hole;
    int hole_var;
    sp_skipping skipping;
    int64_t bytes;       /* that it reads and writes on the first rank in one pass, for profiles */
    const double *sizes; /* the numbers that its kernel takes from this layer's shape */
    double flops_per_point; /* not 0: in place of the kernel's */
} sp_step;

typedef struct {
    const sp_buffer *buffer;
    int64_t size;
    const double *values;
} sp_constant;

typedef enum {
    SP_CHECK_WHOLE, /* a whole number is below `limit` in size, and so exact */
    SP_CHECK_INDEX, /* an index is below `limit`, a table's entries */
    SP_CHECK_DIGITS /* a layer's input is not too small for the f16 in which it is multiplied */
} sp_check_kind;

/* A check of the data, which some kernel makes. */
typedef struct {
    const char *layer;
    sp_check_kind kind;
    int64_t limit;
} sp_check;

struct sp_program {
    int interface; /* stays first */
    uint64_t fingerprint;
    sp_signature signature;
    int mesh[SP_MAX_MESH_AXES]; /* the last axis is the fastest; those not in use have 1 */
    int rows, cycle;            /* the calls in a clock's table, and how many of the last repeat */

    /* Memory holds weights, a stream's caches, the arena and the packing buffer, in this order. */
    int64_t memory_bytes, weight_bytes, cache_bytes, packing_offset;
    int64_t workspace_bytes; /* cuBLASLt's, just before the packing buffer */

    int constant_count;
    const sp_constant *constants;
    int exchange_count;
    const sp_exchange *exchanges;
    int forward_step, backward_step, step_count; /* the steps before forward repack weights */
    const sp_step *steps;

    int least_calls; /* before a stream can be finished */
    int end_count;
    const sp_clock *const *ends; /* of the tensors that are padded at the stream's end */
    int pass_row;                /* where the clocks' table for a pass over the whole clip starts */

    int check_count;
    const sp_check *checks;
};

#endif
