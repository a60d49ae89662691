/* The plan: which rank computes what, in which order, from where, and what it exchanges for that.
 *
 * One schedule serves all ranks and all calls of a stream. What differs by rank is in cuts, and
 * what differs by call is in clocks. */
#ifndef SPGEN_PLAN_PLAN_H
#define SPGEN_PLAN_PLAN_H

#include "base/table.h"
#include "plan/cut.h"
#include "plan/summary.h"

enum {
    LANES = 8,        /* channels that a thread handles at once */
    MAX_OPERANDS = 14 /* tensors that a kernel reads and writes */
};

typedef struct {
    int arch; /* 80 for sm_80; 0: any */
    bool wide_offsets;
    bool generated_gemm;
} PlanOptions;

typedef struct Task Task;
typedef struct Buffer Buffer;

/* How many positions of a streamed tensor are known before each call, and after the last. Calls
 * past the table repeat its cycle, `advance` positions further on each time. Interned. */
typedef struct {
    int64_t advance;
    int64_t known[];
} Clock;

typedef enum {
    MOVE_HALO,
    MOVE_GATHER,
    MOVE_ALL_TO_ALL,
    MOVE_PARTIAL_SUMS,
    MOVE_RING,
    MOVE_REDISTRIBUTE
} MoveKind;

/* Fills `need` of one buffer from the owners of another, or of the same one. */
typedef struct {
    MoveKind kind;
    Buffer *from, *to;
    Region need;
    int order[MAX_AXES]; /* of the elements as they travel, outermost axis first */
    int looped_axes;     /* how many of the outermost axes are cut into separate messages */
    bool direct;         /* the rest is contiguous at both ends, so nothing is packed */
    bool all_gather;     /* equal parts lie end to end in `to`, so NCCL has a collective for it */
    bool scheduled;
} Move;

typedef enum {
    STORAGE_NONE,
    STORAGE_PORT,   /* the caller's */
    STORAGE_WEIGHT, /* for the model's life */
    STORAGE_CACHE,  /* kept between the calls of a stream */
    STORAGE_ARENA,  /* shared by liveness */
    STORAGE_SCRATCH /* a weight on its way to being repacked */
} Storage;

/* What the planner knows of a tensor. */
struct Buffer {
    Tensor *tensor;
    Task *producer;
    int readers; /* accesses to it by tasks */
    bool used;

    int stream_axis;    /* -1: none */
    const Clock *clock; /* NULL: computed anew in each call. With no axis, it goes from 0 to 1. */
    bool endless;       /* it grows for as long as the stream does */
    int64_t *kept_from; /* for each call, the first position still needed; NULL: none is kept */

    int home[MAX_MESH_AXES];  /* the axis that stands for each chunk dim, or -1 */
    int split[MAX_MESH_AXES]; /* the axis along which its readers should split, or -1 */
    bool on_demand;           /* each rank loads or computes all that it reads of it */
    bool partial;             /* it holds the terms of a sum, one from each rank */
    Region owned;             /* what each rank's producer writes */
    Region stored;            /* with room for halos; a wrapping span may pass the axis's end */
    Move *move;               /* what fills the rest */

    int order[MAX_AXES];      /* axes, outermost first */
    int64_t stride[MAX_AXES]; /* in elements; 0 where a port's is known only at run time */
    int64_t period[MAX_AXES]; /* not 0: positions wrap around */
    int64_t turn;             /* where position 0 lies in a stream's ring */
    bool wide;                /* offsets need 64 bits */

    Storage storage;
    int birth, death; /* steps */
    Buffer *reuses;   /* it overwrites that one, element by element */
    int64_t offset, bytes;
};

/* How a contraction's tap moves its input: stride * var + dilation * tap. */
typedef struct {
    int var; /* -1: not in that form */
    int64_t stride, dilation;
    bool in_patch; /* one tile in shared memory serves all its values */
} Slide;

/* A block takes tile[v] values of each free variable v. Those with 0 are flattened into one. */
typedef struct {
    int threads, blocks_per_sm;
    int tile[MAX_VARS];
    int flat_tile;
    int64_t shared_bytes;

    /* The stores: `row_threads` share the channels of one position, `row_vectors` each. */
    int row_threads, row_vectors;

    /* Tensor cores: each warp has warp_m x warp_n tiles of 16 x 8. */
    int warp_m, warp_n, warp_columns;
    int stages;
    int planes;      /* 16-byte columns of the summed channels in a stage */
    int patch_slots; /* input positions in a stage */

    /* Attention: see plan/sweep.h. */
    int key_tile;                /* the other side's tokens in a stage */
    int score_slab, result_slab; /* the channels of a head in a stage */
    bool resident;               /* the block's own rows stay in shared memory */
} Tiling;

/* The index along each axis of a buffer is a variable (or -1 for none) plus an offset. */
typedef struct {
    const Buffer *buffer; /* NULL: there is no such operand */
    int var[MAX_AXES];
    int64_t offset[MAX_AXES];
} Matrix;

enum { MATRIX_INPUT, MATRIX_WEIGHT, MATRIX_RESULT, MATRIX_BIAS, MATRIX_COUNT };

/* A contraction as a batch of matrix products, over the free variables that are not rows. */
typedef struct {
    Matrix matrices[MATRIX_COUNT];
    uint32_t row_vars;
    int row_var, batch_var; /* the fastest of each; -1 if there is only one row or matrix */
} Gemm;

typedef LIST(const Access *) AccessList;

/* A node as the planner rewrites it: one kernel. */
struct Task {
    Node node;
    AccessList reads;
    LIST(const Origin *) layers; /* all that were fused into it */
    int position;

    int lane;       /* the free variable that threads take LANES at a time, or -1 */
    int stream_var; /* -1: none */
    const Clock *clock;
    const int64_t *pace; /* interned: the positions that it knows after each one of the input */
    int operand_lane[MAX_CORE_OPERANDS]; /* the variable along which it is copied, or -1 */
    Slide slides[MAX_VARS];              /* by tap */
    int part_var;                        /* numbers the blocks that share one sum, or -1 */
    bool deferrable;                     /* it completes weight gradients, and nothing else */
    bool plain;                          /* kept to what cuBLASLt can do */
    const Gemm *library;                 /* not NULL: cuBLASLt computes it */

    /* If `vars` is not 0, the last two stores are, for each tile of those variables, the sum of
     * that store's values and of their squares. */
    struct {
        uint32_t vars;
        int store;
    } moments;

    int home[MAX_MESH_AXES]; /* variables, as in Buffer */
    Region work;
    Tiling tiling;
};

typedef struct {
    int id;
    LIST(Move *) moves;
    const Task *consumer; /* NULL if it completes outputs */
} Exchange;

typedef enum { STEP_LAUNCH, STEP_EXCHANGE, STEP_WAIT } StepKind;

typedef struct {
    StepKind kind;
    Phase phase;
    Exchange *exchange; /* of a launch: it follows that exchange, on the exchanges' stream */
    Task *task;
    Region box;
    int hole_var; /* along which `hole` is left out of the box, or -1 */
    const Cut *hole;
    bool trailing; /* a wait that only the caller needs, so the next chunk may start before it */
} Step;

typedef LIST(Task *) TaskList;
typedef LIST(Buffer *) BufferList;

typedef struct {
    int64_t shared_bytes; /* for one block */
    int multiprocessors;
} Device;

struct Plan {
    Context *cx;
    Graph graph; /* a copy, which gains the planner's own tensors */
    PlanOptions options;
    Device device;

    int ranks, mesh_axes;
    int mesh[MAX_MESH_AXES];
    char chunk_dims[MAX_MESH_AXES + 1];
    LIST(const char *) notes;

    /* Clocks describe `rows` calls, of which the last `cycle` repeat. All are 0 with no stream. */
    int calls, rows, cycle;

    BufferList buffers; /* by tensor id */
    TaskList tasks;
    LIST(Step) steps;
    int exchange_count;

    int64_t weight_bytes, cache_bytes, arena_bytes, staging_bytes; /* in this order in memory */
    int64_t workspace_bytes; /* cuBLASLt's, at the end of the arena */
    Table memo;
};

Plan *plan_build(Graph *graph, const PlanOptions *options);

Buffer *buffer_of(const Plan *plan, const Tensor *tensor);
int64_t plan_memory_bytes(const Plan *plan);
Coordinates plan_coordinates(const Plan *plan, int rank);
bool tensor_is_port(const Tensor *tensor);

/* A weight's gradient, which the caller may have added to what it holds. */
bool tensor_accumulates(const Tensor *tensor);

/* What the step reads and writes on the first rank, over one pass. */
int64_t step_bytes_moved(const Plan *plan, const Step *step);

/* The first layer's path, or its op. */
const char *task_label(const Task *task);
const char *task_ops(Context *cx, const Task *task);
const char *buffer_label(const Buffer *buffer);
const char *primitive_name(NodeKind kind);
const char *move_kind_name(MoveKind kind);
double task_flops_per_point(const Task *task);

/* Its terms and stored values, with each subexpression once. */
ExprList task_exprs(Context *cx, const Task *task);
bool task_has_row_sum(Context *cx, const Task *task);
bool task_is_f64(const Task *task);

/* The values that each variable takes on any rank and in any call. */
void task_ranges(const Plan *plan, const Task *task, Span *vars);

/* A contraction's patch: its taps, its rows along a free variable in each phase of the stride, and
 * the rows from one of its planes to the next. */
int patch_taps(const Task *task);
int patch_rows(const Task *task, const Tiling *tiling, int var, int *phases);
int patch_pitch(int slots, int planes);

/* Arithmetic for each byte that a full tile copies to shared memory. */
double contraction_intensity(const Plan *plan, const Task *task);

/* How an access moves while `var` runs over an aligned group of LANES values. */
typedef enum { LANES_UNIFORM, LANES_CONTIGUOUS, LANES_SCATTERED } LanePattern;
LanePattern access_pattern(const Access *access, int var);
LanePattern index_pattern(const Index *index, int var);

#endif
