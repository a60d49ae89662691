/* The planner's passes, in the order that plan.c runs them, and what they share. */
#ifndef SPGEN_PLAN_PASSES_H
#define SPGEN_PLAN_PASSES_H

#include "base/arithmetic.h"
#include "plan/plan.h"

enum { BUFFER_ALIGNMENT = 256 };

/* On whole tensors, so that no result depends on the mesh. */
void import_nodes(Plan *plan);
void choose_plain_products(Plan *plan);
void stage_operands(Plan *plan);
void time_stream(Plan *plan);
void fuse_tasks(Plan *plan);
void settle_stream(Plan *plan);
void copy_fleeting_inputs(Plan *plan);
void pack_weights(Plan *plan);

/* On the mesh. */
void place_tasks(Plan *plan);
void take_moments_early(Plan *plan);
void split_long_sums(Plan *plan);
void derive_moves(Plan *plan);
void find_kept_positions(Plan *plan);
void lay_out_buffers(Plan *plan);
void call_library(Plan *plan);
void tile_tasks(Plan *plan);
void schedule_steps(Plan *plan);
void allocate_memory(Plan *plan);
void verify_plan(Plan *plan);

/* plan.c */
typedef struct {
    int axes;
    int counts[MAX_MESH_AXES];
    char chunk_dims[MAX_MESH_AXES + 1];
} Mesh;

Plan *plan_on_mesh(const Graph *graph, const PlanOptions *options, Mesh mesh);
Buffer *plan_add_buffer(Plan *plan, DType dtype, const Shape *shape, const Origin *origin);
_Noreturn void fail_in(const Plan *plan, const Origin *origin, const char *pattern, ...)
    PRINTF_LIKE(3, 4);

/* A slot that stays with the plan, for a result that many layers share. */
void **plan_memo(Plan *plan, const void *key, size_t size);

/* task.c. Tasks are made outside any list; a pass rebuilds plan->tasks as it goes. */
Task *task_new(Plan *plan, NodeKind kind, const Shape *shape, const Task *like);
Task *task_clone(Plan *plan, const Task *task);
void plan_append(Plan *plan, Task *task);
TaskList plan_take_tasks(Plan *plan);
void drop_dead_tasks(Plan *plan);

/* A task's reads and its buffers' readers and producers follow its node once this is called. */
void task_refresh(Plan *plan, Task *task);
void task_rewrite(Plan *plan, Task *task, LeafRewriter *replace, const void *data);
void task_redirect(Plan *plan, Task *task, const Access *from, const Access *to);
const Access *access_retarget(Context *cx, const Access *access, Tensor *tensor);
const Access *access_identity(Context *cx, Tensor *tensor);

/* A map that stores `value` into a new buffer of its own shape. */
Task *task_new_map(Plan *plan, const Shape *shape, DType dtype, const Expr *value,
                   const Task *like);
Buffer *task_result(const Plan *plan, const Task *task);

/* Adds a free variable after the others, renumbering the summed ones. */
int task_add_free_var(Plan *plan, Task *task, char letter, int64_t size);

/* The variable that moves an index furthest, a free one if it can be; -1 if it uses none. */
int principal_var(const Plan *plan, const Task *task, const Index *index);

/* Whether a variable is still whole, and a mesh axis could cut it. */
bool task_may_cut(const Task *task, int var);

/* The variable that a store's axis takes, and the reverse; -1 if there is none. */
int store_var(const Access *store, int axis);
int store_axis(const Access *store, int var);

/* stream.c */
void inherit_clock(Plan *plan, const Task *task);
int64_t longest_chunk(const Plan *plan, const Clock *clock);
void find_first_needed(const Plan *plan, const Task *task, const Access *read, int64_t *first);

/* library.c: whether a plain task could take the map as its epilogue. */
bool stays_plain_with(const Plan *plan, const Task *producer, const Task *map);

/* need.c: what each rank reads or writes through an access while it works on `work`. */
Region access_region(Plan *plan, const Task *task, const Region *work, const Access *access,
                     bool dense);
Region whole_region(Context *cx, const Shape *shape);

/* ports.c */
void place_input(Plan *plan, Buffer *input);
const Cut *default_cut(Plan *plan, int mesh_axis, int64_t size);

/* The caller may cut channels anywhere, but kernels take them in aligned groups. */
bool has_cut_channels(const Buffer *port);

/* Appends a placed task, and derives from it who owns its results. */
void append_placed(Plan *plan, Task *task);

/* sums.c and ring.c append the task, and what completes it. */
void append_with_partial_sums(Plan *plan, Task *task);
void append_as_ring(Plan *plan, Task *task, int mesh_axis, int key_var);

/* tiling.c and the files beside it */
typedef struct {
    int64_t of[MAX_VARS];
} Extents;

/* The most values that a variable takes on one rank in one call. */
int64_t task_extent(const Plan *plan, const Task *task, int var);
Extents task_extents(const Plan *plan, const Task *task);
int64_t tiling_blocks(const Task *task, const Tiling *tiling, const Extents *extents);

/* Shares `rows` among the variables in `vars`, as powers of two. Returns the least cost. */
typedef double TileCost(const Task *task, const Tiling *tiling, const Extents *extents,
                        const void *data);
double spread_rows(const Task *task, const Extents *extents, Tiling *tiling, uint32_t vars,
                   int rows, TileCost *cost, const void *data);

/* The sums leave through shared memory, 16 rows of each warp at a time. */
void tile_tensor_core_stores(Tiling *tiling, int columns);
void tile_contraction(Plan *plan, Task *task);
void tile_correlation(Plan *plan, Task *task);
void tile_attention(Plan *plan, Task *task);
int64_t correlation_parts(const Plan *plan, const Task *task);

/* transfers.c */
typedef struct {
    int from, to; /* ranks; the same for a copy within one */
    int64_t boxes;
    int64_t elements; /* for each position along a stream */
} Transfer;

typedef void TransferVisitor(const Transfer *transfer, void *data);
void visit_transfers(const Plan *plan, const Move *move, TransferVisitor *visit, void *data);

/* One rank's share of a move. */
typedef struct {
    int64_t sent, received, copied;                   /* elements, as in Transfer */
    int64_t boxes_sent, boxes_received, boxes_copied; /* likewise */
    int sources;
} Traffic;

const Traffic *move_traffic(Plan *plan, const Move *move);

/* core.c: narrows `core` to the whole tiles that read nothing which the exchange brings. False if
 * no rank has any. */
bool find_core(Plan *plan, const Task *task, const Exchange *exchange, Region *core);

/* arena.c and frames.c: each returns the bytes that it used. */
int64_t allocate_arena(Plan *plan, const BufferList *all, int64_t start);
int64_t allocate_caches(Plan *plan, const BufferList *by_birth, int64_t offset);

/* cost.c: adds to each rank's entry. */
void add_step_costs(Plan *plan, const Step *step, Cost *costs);
void cost_add(Cost *total, Cost cost, int64_t times);

#endif
