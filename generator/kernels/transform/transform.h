/* Winograd's transforms, as passes over memory. One kernel has up to three phases:
 *
 *     gather    a thread takes two channels of a tile's products, and leaves its outputs in shared
 *               memory
 *     rows      a few threads take each position's channels through the epilogue
 *     spread    a thread takes two channels of a tile's inputs, and stores them transformed
 *
 * An output transform has the first two, and an input transform the last. A pass between two
 * products has all three, or the last two after a norm, and its activations stay in shared memory.
 * Its blocks walk along the last axis. If that is tiled, the last phase is a tile behind the
 * others, which also compute a tile past each end of the block's own. */
#ifndef SPGEN_KERNELS_TRANSFORM_H
#define SPGEN_KERNELS_TRANSFORM_H

#include "kernels/kernel.h"

typedef struct {
    int var;     /* the last axis, along which a block's tiles lie */
    int step;    /* of that variable, from one tile to the next */
    int at_once; /* tiles in one round of the phases */
    int margin;  /* tiles past each end */
} TransformTiles;

extern const Family transform_family;

static inline bool has_rows(const Task *task) {
    return task->winograd.part != WINOGRAD_INPUT;
}

static inline bool gathers(const Task *task) {
    const Task *first = task->winograd.halves[0] ? task->winograd.halves[0] : task;
    return first->winograd.part == WINOGRAD_OUTPUT;
}

static inline int transform_group_var(const Task *task) {
    return has_rows(task) ? task->node.free_count : task->node.free_count - 1;
}

/* family.c. The last axis of a transform's positions. */
int transform_run_var(const Task *task);

/* Whether a pass that starts with this task has the shared memory, and sums rows as that would. */
bool fits_between(Plan *plan, const Task *first, const TiledAxes *axes, DType activations);

/* text.c */
const char *spell_matrix(Context *cx, const TransformMatrix *matrix);
void describe_transform(Kernel *kernel, const Plan *plan);
const char *write_transform(Kernel *kernel);

#endif
