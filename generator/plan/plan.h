/* The plan: which rank computes what, in which order, from where, and what it exchanges for that.
 *
 * This folder holds the data and the questions that every pass asks of it; the passes are in
 * lower/, place/ and schedule/. Buffers and tasks have a section for each pass that adds to them.
 * That pass alone writes it, except where a later one makes new buffers and tasks.
 *
 * One schedule serves all ranks and all calls of a stream. What differs by rank is in cuts, and
 * what differs by call is in clocks. */
#ifndef SPGEN_PLAN_PLAN_H
#define SPGEN_PLAN_PLAN_H

#include <spgen/program.h>

#include "base/arithmetic.h"
#include "base/memo.h"
#include "graph/cut.h"
#include "graph/pattern.h"
#include "graph/roles.h"
#include "plan/target.h"
#include "plan/winograd.h"

enum {
    MAX_OPERANDS = 14, /* tensors that a kernel reads and writes */
    BUFFER_ALIGNMENT = 256
};

/* A stream's layer with fewer rows may take several chunks at once: see batch_small_layers(). */
enum {
    FULL_ROWS = 3072, /* of a result: at a few hundred channels, a tile for each multiprocessor */
    MOST_CHUNKS = 4
};

typedef struct Task Task;
typedef struct Buffer Buffer;
typedef struct Family Family;
typedef struct Tuning Tuning;
typedef struct KnownTraffic KnownTraffic;

/* How many positions of a streamed tensor are known before each call, and after the last. Calls
 * past the table repeat its cycle, `advance` positions further on each time. Interned. */
typedef struct {
    int64_t advance;
    const int64_t *ends; /* its length, if the stream were finished there; never below `known` */
    int64_t known[];
} Clock;

typedef enum {
    MOVE_HALO,
    MOVE_GATHER,
    MOVE_ALL_TO_ALL,
    MOVE_PARTIAL_SUMS,
    MOVE_RING,
    MOVE_REDISTRIBUTE,
    MOVE_WEIGHT
} MoveKind;

/* Fills `need` of one buffer from the owners of another, or of the same one. It may travel as
 * pieces, which are moves with a part of its need, or with a part of its source. */
typedef struct {
    MoveKind kind;
    Buffer *from, *to;
    Region need;
    const Region *part; /* of what `from` owns; NULL: all of that */

    struct { /* route_moves() */
        sp_route kind;
        int order[MAX_AXES]; /* of the elements as they travel, outermost axis first */
        int looped_axes;     /* if direct, how many of the outermost are cut into messages */
        bool to_self;        /* a rank's own part is a message too, and takes no launch */
    } route;
} Move;

typedef LIST(Move *) MoveList;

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

    struct {                /* time_stream() */
        int axis;           /* -1: none */
        const Clock *clock; /* NULL: computed anew in each call. With no axis, it goes 0 to 1. */
        bool endless;       /* it grows for as long as the stream does */
    } stream;

    struct {             /* pack_weights(); for what is audited, transform_convolutions() */
        bool whole_rows; /* a rank that touches any of a row of channels touches all of it */
    } packing;

    struct {                      /* place_tasks() */
        int home[MAX_MESH_AXES];  /* the axis that stands for each chunk dim, or -1 */
        int split[MAX_MESH_AXES]; /* the axis along which its readers should split, or -1 */
        bool on_demand; /* each rank loads or computes all that it reads, as derive_moves() finds */
        bool partial;   /* it holds the terms of a sum, one from each rank */
        Region owned;   /* what each rank's producer writes */
    } place;

    struct { /* derive_moves() and find_kept_positions(); for ports, place_tasks() */
        bool used;
        Region stored;      /* with room for halos; a span that wraps may pass the axis's end */
        Move *move;         /* what fills the part that is not owned */
        int64_t *kept_from; /* for each call, the first position still needed; NULL: none is kept */
    } held;

    struct { /* lay_out_buffers(); allocate_memory() sizes a stream's wheel, which several share */
        int order[MAX_AXES];      /* axes, outermost first */
        int64_t stride[MAX_AXES]; /* in elements; 0 where a port's differs by rank or by call */
        int64_t period[MAX_AXES]; /* not 0: the axis is a wheel, on which positions wrap around */
        bool wide[MAX_AXES];      /* offsets along the axis need 64 bits */
        int64_t bytes;
        Buffer *within; /* join_in_place(): it is a part of that one, and has its memory */
    } layout;

    struct { /* allocate_memory() */
        Storage storage;
        int birth, death; /* steps */
        Buffer *reuses;   /* it overwrites that one, element by element */
        int64_t offset;
        int64_t turn; /* the slot of position 0 on a stream's wheel */
    } memory;
};

/* How a contraction's tap moves its input: stride * var + dilation * tap. */
typedef struct {
    int var; /* -1: not in that form */
    int64_t stride, dilation;
    int64_t trimmed; /* values of the tap that trim_taps() has dropped */
} Slide;

/* A block takes tile[v] values of each free variable v. Those with 0 are flattened into one. */
typedef struct {
    int threads, blocks_per_sm;
    int tile[MAX_VARS];
    int flat_tile;
    int64_t shared_bytes;

    /* The stores: `row_threads` share the channels of one position, `row_vectors` each. */
    int row_threads, row_vectors;

    const void *detail; /* its family's own */
} Tiling;

typedef LIST(const Access *) AccessList;

/* A node as the planner rewrites it: one launch. */
struct Task {
    Node node;
    AccessList reads;
    LIST(const Origin *) layers; /* all that were fused into it */
    int position;

    int channel; /* the free variable that threads take a vector at a time, or -1 */
    int operand_channel[MAX_MAIN_OPERANDS]; /* the variable along which it is copied, or -1 */
    Slide slides[MAX_VARS];                 /* by tap */

    const Family *family;    /* NULL until choose_family() */
    const char *tuning_name; /* given with its family, if it multiplies */

    struct {         /* spread_narrow_convolutions() */
        bool spread; /* its taps along one axis have become columns */
    } narrow;

    struct {     /* time_stream() */
        int var; /* -1: none */
        const Clock *clock;
        const int64_t *pace; /* interned: the positions that it knows after each one of the input */
    } stream;

    struct {                  /* transform_convolutions() */
        const Rivals *rivals; /* of its layer, or NULL */
        WinogradPart part;
        Scheme scheme;
        TiledAxes axes;
        Task *audit;       /* of a product; it joins the others in place_audits() */
        int check;         /* of an audit: its number among the graph's */
        double least_peak; /* likewise: what a tile must reach, unless it is all 0 */
        TiledAxes watched; /* likewise: its product's, if it watches for drowned outputs */

        /* join_transforms(). A pass between two products does what its halves would, one after the
         * other. Its own node only says what it reads and writes. */
        const Task *halves[2];
        const Access *window; /* of the activations: what a tile reads */
        bool keeps_frames;    /* of those, in a tensor that its last term and store name */
    } winograd;

    struct { /* pack_weights() */
        bool done;
        bool prepares_weight; /* it only lays a weight out, or converts it */
        bool finds_scale;     /* for Winograd's method; it prepares a weight too */
        const Expr *weight;   /* what is to be packed in the weight's place, or NULL */
        Vars patch_taps;      /* those that one tile of the input in shared memory serves */
    } packing;

    struct {                               /* round_operands() */
        bool in_kernel[MAX_MAIN_OPERANDS]; /* the operand has yet to be rounded to TF32 */
    } rounding;

    struct {                     /* place_tasks() */
        int home[MAX_MESH_AXES]; /* variables, as in Buffer */
        Region work;
        bool in_ring; /* it attends to one block of the keys that pass round the ranks */
    } place;

    /* take_moments_early(). If `vars` is not 0, the last two stores are, for each tile of those
     * variables, the sum of that store's values and of their squares. */
    struct {
        Vars vars;
        int store;
    } moments;

    struct {     /* split_long_sums() */
        int var; /* numbers the blocks that share one sum, or -1 */
    } parts;

    bool is_idle; /* join_in_place(): its result lies ready, so it launches nothing */

    Tiling tiling; /* tile_tasks() */

    struct {             /* order_tasks() */
        bool deferrable; /* it completes weight gradients, and nothing else */
    } schedule;

    struct {                /* skip_padded_taps() */
        const Index *guard; /* the padding that the tap meets; NULL: each launch takes all taps */
        int tap;
        bool apart; /* positions with different taps get different launches */
    } skipping;

    struct {       /* group_heads() */
        Vars vars; /* of which each launch takes only some values */
        int count; /* of launches; 0 if it is not taken in groups */
    } groups;
};

typedef struct {
    int id;
    MoveList moves;
    const Task *consumer; /* NULL if it completes outputs, or brings weights */
} Exchange;

typedef enum { STEP_LAUNCH, STEP_EXCHANGE, STEP_WAIT } StepKind;

typedef struct {
    StepKind kind;
    Phase phase;
    Exchange *exchange; /* of a launch: it follows that exchange, on the exchanges' CUDA stream */
    Task *task;
    Region box;
    int group;    /* of a task that is taken in groups */
    int hole_var; /* along which `hole` is left out of the box, or -1 */
    const Cut *hole;
    bool trailing; /* a wait that only the caller needs, so the next chunk may start before it */
    int spared; /* multiprocessors that a launch leaves to exchanges, if it loops over its tiles */
} Step;

typedef LIST(Exchange *) ExchangeList;
typedef LIST(Step) StepList;
typedef LIST(Task *) TaskList;
typedef LIST(Buffer *) BufferList;
typedef MEMO(Task *) TaskMemo;

/* What many layers ask alike. Each belongs to the one function that is named. */
typedef struct {
    MEMO(const Cut *) images;       /* access_region() */
    MEMO(const Cut *) default_cuts; /* default_cut() */
    MEMO(Region) strategies;        /* recall_fastest_work() */
    MEMO(int64_t *) owners;         /* move_traffic() */
    MEMO(KnownTraffic *) tallies;   /* likewise */
    KnownTraffic *ring_tallies;     /* likewise */
    MEMO(int) namesakes;            /* name_for_tuning() */
} Answers;

typedef struct {
    TargetOptions target;
    bool wide_offsets;
    bool generated_gemm;
    ConvOptions conv;
    int chunks_at_once;   /* through small layers; 0: as many as are worth it */
    const Tuning *tuning; /* may be NULL */
} PlanOptions;

/* Ways of cutting that suit only some models, so the choice of a mesh tries them. */
typedef struct {
    bool cuts_all_inputs; /* those without a chunk dim too, along their longest axis */
    bool aligns_parts;    /* of a joint sequence: they are cut where that is */
} Manner;

typedef struct {
    char letter;
    TiledAxis axis;
} NamedTiles;

/* Ranks are numbered with the last axis fastest. */
typedef struct {
    int axes;
    int counts[MAX_MESH_AXES];
    char chunk_dims[MAX_MESH_AXES + 1];
    Manner manner;
} Mesh;

/* A sequence that is a part of a longer one. */
typedef struct {
    int64_t length, offset, joint;
} Segment;

typedef LIST(Segment) SegmentList;

typedef struct {
    Context *cx;
    Graph graph; /* a copy, which gains the planner's own tensors */
    PlanOptions options;
    Target target;

    int ranks, mesh_axes;
    int mesh[MAX_MESH_AXES]; /* 1 past the last axis */
    char chunk_dims[MAX_MESH_AXES + 1];
    Manner manner;
    SegmentList segments; /* find_joins() */
    LIST(const char *) notes;
    const char *warning; /* a note that the user should see unasked, or NULL */

    /* Clocks describe `rows` calls, of which the last `cycle` repeat. All are 0 with no stream. */
    int calls, rows, cycle;

    /* Where outputs lag behind their ends, a stream is finished by going on through the clocks with
     * each chunk cut off at its tensor's end, in as many rounds as the outputs take. */
    struct {
        int rounds;      /* after the declared calls; 0: no output ever lags */
        int least_calls; /* a shorter stream cannot be finished */
    } finish;

    /* batch_small_layers(). From `row` on, the clocks' `known` has a second table, in which a pass
     * over the whole clip takes `chunks` at once through some layers. Both are 0 if there is none.
     */
    struct {
        int row, chunks;
    } pass;
    BufferList ends; /* those that are padded at the stream's end, as INDEX_END numbers them */

    LIST(NamedTiles) tiled_axes; /* transform_convolutions(), like the next */
    LIST(const Rivals *) rivals;

    BufferList buffers; /* by tensor id */
    TaskList tasks;
    StepList steps;
    int exchange_count;

    int64_t weight_bytes, cache_bytes, arena_bytes, packing_bytes; /* in this order in memory */
    int64_t workspace_bytes; /* a library's, at the end of the arena */
    Answers answers;
} Plan;

/* plan.c. A new plan has the graph's tensors, and no task yet. */
Plan *plan_start(const Graph *graph, const PlanOptions *options, Mesh mesh);
Buffer *plan_add_buffer(Plan *plan, DType dtype, const Shape *shape, const Origin *origin);
void plan_add_move(const Plan *plan, MoveKind kind, Buffer *from, Buffer *to, Region need);
Buffer *buffer_of(const Plan *plan, const Tensor *tensor);
int64_t plan_memory_bytes(const Plan *plan);
Mesh plan_mesh(const Plan *plan);
int mesh_ranks(Mesh mesh);
Coordinates plan_coordinates(const Plan *plan, int rank);

/* Makes a note of each kind of caveat that the plan's graph has. */
void note_caveats(Plan *plan);

/* Whether a step is part of the calls, and not of creating the model. */
bool runs_in_calls(const Plan *plan, const Step *step);

/* task.c. Tasks are made outside any list; a pass rebuilds plan->tasks as it goes. */
Task *task_from_node(Plan *plan, const Node *node);
Task *task_new(Plan *plan, NodeKind kind, const Shape *shape, const Task *like);
Task *task_clone(Plan *plan, const Task *task, NodeKind kind);
void plan_append(Plan *plan, Task *task);
TaskList plan_take_tasks(Plan *plan);
void drop_dead_tasks(Plan *plan);

/* A task's reads and its buffers' readers and producers follow its node once this is called. */
void task_refresh(Plan *plan, Task *task);
void task_rewrite(Plan *plan, Task *task, LeafRewriter *replace, const void *data);
void task_retire(Plan *plan, Task *task); /* others have taken over its work */
void task_redirect(Plan *plan, Task *task, const Access *from, const Access *to);
const Access *access_retarget(Context *cx, const Access *access, Tensor *tensor);
const Access *access_identity(Context *cx, Tensor *tensor);

/* A map that stores `value` into a new buffer of its own shape. */
Task *task_new_map(Plan *plan, const Shape *shape, DType dtype, const Expr *value,
                   const Task *like);

/* The first buffer that it stores; or for an audit, the one that it checks. */
Buffer *task_result(const Plan *plan, const Task *task);

/* A new tensor with an axis for each of some free variables, from `outermost` on and round. */
const Access *task_add_tensor(Plan *plan, const Task *task, Vars vars, int outermost, DType dtype,
                              const char *noun);

/* What a contraction that has yet to be packed multiplies its input by. */
const Expr *task_weight(Context *cx, const Task *task);

/* Adds a free variable after the others, renumbering the summed ones. */
int task_add_free_var(Plan *plan, Task *task, char letter, int64_t size);

/* inspect.c. A task's label is its first layer's path, or its op. */
const char *origin_label(const Origin *origin);
const char *task_label(const Task *task);
const char *task_ops(Context *cx, const Task *task);
const char *buffer_label(const Buffer *buffer);
const char *move_kind_name(MoveKind kind);
const Region *move_source(const Move *move); /* what each rank has to give */
bool brings_weights(const Exchange *exchange);
double task_flops_per_point(const Task *task);

bool is_audit(const Task *task);

/* The move that must have arrived before the task makes this read, or NULL. */
Move *move_before(const Plan *plan, const Task *task, const Access *read);

bool task_has_row_sum(Context *cx, const Task *task);
bool task_is_f64(const Task *task);

/* The free variables but the channel. Each of their points is a row of the result. */
Vars task_row_vars(const Task *task);

/* The values that each variable takes on any rank and in any call. */
void task_ranges(const Plan *plan, const Task *task, Span *vars);

/* The most values that a variable takes on one rank in one call. */
typedef struct {
    int64_t of[MAX_VARS];
} Extents;

int64_t task_extent(const Plan *plan, const Task *task, int var);
Extents task_extents(const Plan *plan, const Task *task);
double task_points(const Plan *plan, const Task *task, Vars vars); /* their extents' product */
double task_launch_flops(const Plan *plan, const Task *task);      /* on those extents */

/* Whether it takes all its values in every launch. */
bool task_takes_whole(const Task *task, int var);

/* The variable that moves an index furthest, a free one if it can be; -1 if it uses none. */
int principal_var(const Plan *plan, const Task *task, const Index *index);

/* Whether a variable is still whole, and a mesh axis could cut it. */
bool task_may_cut(const Task *task, int var);

/* The variable that a store's axis takes, and the reverse; -1 if there is none. */
int store_var(const Access *store, int axis);
int store_axis(const Access *store, int var);

/* clock.c */
void inherit_clock(Plan *plan, const Task *task);
void keep_time_with(Plan *plan, Task *task,
                    const Buffer *source); /* whose axes are its variables */
int clock_entries(const Plan *plan); /* of `known`. From one table to the next, a chunk is empty. */
const Clock *clock_times(const Plan *plan, const Clock *clock, int64_t factor);

/* Before batch_small_layers(): it counts the steps that have begun, the first at -offset. */
const Clock *clock_in_steps(const Plan *plan, const Clock *clock, int64_t step, int64_t offset);
const Clock *clock_of_first_call(const Plan *plan);
int64_t longest_chunk(const Plan *plan, const Clock *clock);

/* The positions that are known after any number of calls, and the length if those are all. */
int64_t known_after(const Plan *plan, const Clock *clock, int64_t calls);
int64_t length_after(const Plan *plan, const Clock *clock, int64_t calls);

/* The declared input goes through the schedule in rounds: call by call, or in one `pass`. Those
 * with chunks of equal lengths may be one kind. With no clock, the chunk is [0, 1). */
typedef struct {
    int kind;
    bool pass;
} Round;

int round_kinds(const Plan *plan, bool pass);
int64_t rounds_like(const Plan *plan, Round round);
Span chunk_in(const Plan *plan, const Clock *clock, Round round);

/* For each call, the first position that the task has yet to read, or INT64_MAX. */
void find_first_needed(const Plan *plan, const Task *task, const Access *read, int64_t *first);

/* need.c: what each rank reads or writes through an access while it works on `work`. */
Region access_region(Plan *plan, const Task *task, const Region *work, const Access *access,
                     bool dense);
Region whole_region(Context *cx, const Shape *shape);

#endif
