/* The passes that deal the work to the ranks, and find what must then travel between them. */
#ifndef SPGEN_PLACE_PLACE_H
#define SPGEN_PLACE_PLACE_H

#include "kernels/family.h"

void place_tasks(Plan *plan);
void fit_to_readers(Plan *plan);
void take_moments_early(Plan *plan);
/* A new tensor, and where a tiled task stores a moment in it. vars[a] runs along its axis a. */
const Access *moments_by_tile(Plan *plan, const Task *producer, const char *axes, const int *vars);
void split_long_sums(Plan *plan);
void derive_moves(Plan *plan);
void pair_maps(Plan *plan);
void batch_small_layers(Plan *plan);
void place_audits(Plan *plan);
void find_kept_positions(Plan *plan);
void join_transforms(Plan *plan);

/* readers.c: whether the ranks along some mesh axis all do the same work. */
bool is_repeated(const Plan *plan, const Task *task);

/* transfers.c: one rank's share of a move, for each position along a stream. */
typedef struct {
    int64_t sent, received, copied;                   /* elements */
    int64_t boxes_sent, boxes_received, boxes_copied; /* likewise */
    int sources, distant_sources;                     /* the second of those in other nodes */
} Traffic;

/* By rank. That of a ring's move lasts only until the next exchange's are asked for. */
const Traffic *move_traffic(Plan *plan, const Move *move);

/* Of each count, the most that any rank has. */
Traffic most_traffic(Plan *plan, const Move *move);

/* The rest is shared within this folder. ports.c: */
void place_input(Plan *plan, Buffer *input);
const Cut *default_cut(Plan *plan, int mesh_axis, int64_t size);

/* The caller may cut channels anywhere, but kernels take them in aligned vectors. */
bool has_cut_channels(const Buffer *port);

/* Appends a placed task, and derives from it who owns its results. */
void append_placed(Plan *plan, Task *task);

/* joins.c. The cut is NULL unless the plan aligns parts, and one has that size. */
void find_joins(Plan *plan);
const Cut *aligned_cut(Plan *plan, int mesh_axis, int64_t size);

/* lists.c: cuts a task with FOLD_LISTED along the mesh axes that have left it whole. */
void cut_listed_sum(Plan *plan, Task *task);

/* tiled.c. The longest tile along a chunk dim of this size; and the cut of a tiled variable. */
int64_t tile_grain(const Plan *plan, int mesh_axis, int64_t size);
const Cut *cut_between_tiles(Plan *plan, const Task *task, int var, int mesh_axis);

/* shares.c */
Region share_region(Plan *plan, const Shape *shape);
bool is_shared_gradient(const Tensor *tensor);

/* Cuts a task that can run anywhere as its result is shared, if that is a weight's gradient. */
bool work_on_share(Plan *plan, Task *task);

/* The task that must follow this store to bring each rank its share, or NULL. */
Task *deliver_share(Plan *plan, const Task *task, Store *store);

/* reach.c, for attention with a window. Whether cutting `var` leaves a halo that is cheaper than
 * Ulysses; and the cut of the other side's tokens to that halo, if the work is so cut. */
bool has_narrow_halo(const Node *node, int var, int parts);
bool cut_to_reach(Plan *plan, Task *task, int mesh_axis);

/* sums.c. The parts of a sum take an axis for each mesh axis that it crosses. Whether a tensor
 * would still have enough of them if `var` were cut too. */
bool has_room_for_parts(const Plan *plan, const Task *task, int var);

/* strategy.c. A team's ranks share out an attention's heads, and each gets the tokens of all. */
int team_size(const Task *task, int mesh_axis);
const Cut *pool_tokens(Context *cx, const Cut *tokens, int degree);

/* sums.c and ring.c append the task, and what completes it. */
void append_with_partial_sums(Plan *plan, Task *task);
void append_as_ring(Plan *plan, Task *task, int mesh_axis, int key_var);

/* stripes.c: a causal attention on tokens that are dealt out in rounds. */
typedef struct {
    Task *task;                        /* is placed, but not appended */
    const Access *results[MAX_STORES]; /* of that, in the variables of the attention as it was */
} Striped;

bool wants_stripes(Plan *plan, const Task *task, int mesh_axis);

/* Appends the maps that deal out its operands. */
Striped deal_in_stripes(Plan *plan, const Task *task, int mesh_axis);

#endif
