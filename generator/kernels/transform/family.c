#include <math.h>

#include "kernels/transform/transform.h"

enum {
    THREADS = 256,
    BLOCKS_PER_SM = 2,        /* so that one loads while the other waits at a barrier */
    MAX_ROW_VECTORS = 4,      /* of a thread, as in a map, whose sums must keep their order */
    MAX_GATHERED_VECTORS = 3, /* four, with a residual and two results, would spill */
    MAX_COLUMNS = 512,        /* unless a row is summed */
    MAX_RAW_BYTES = 96 << 10, /* every architecture has them */
    MAX_SHARED_BETWEEN = 112 << 10
};

static bool applies(const Plan *plan, const Task *task) {
    (void)plan;
    return task->node.kind == NODE_WINDOW && task->winograd.axes.count;
}

int transform_run_var(const Task *task) {
    return last_var(task_row_vars(task) & ~var_set(node_find_var(&task->node, 'g')));
}

/* A sum over a row must not depend on the mesh, so the shape comes from the whole row. */
static Tiling shape_rows(const Task *task, bool summed) {
    int64_t channels = task->node.vars[task->channel].size;
    int64_t parts = summed ? 1 : ceil_div(channels, MAX_COLUMNS);
    int64_t vectors = ceil_div(channels, parts * VECTOR_WIDTH);
    Tiling tiling = {.blocks_per_sm = BLOCKS_PER_SM};
    int most = gathers(task) ? MAX_GATHERED_VECTORS : MAX_ROW_VECTORS;
    tiling.row_threads = (int)min64(power_of_two_above(ceil_div(vectors, most)), WARP);
    tiling.row_vectors = (int)ceil_div(vectors, tiling.row_threads);
    tiling.tile[task->channel] = tiling.row_threads * tiling.row_vectors * VECTOR_WIDTH;
    return tiling;
}

static int64_t tile_elements(const Task *task, const Tiling *tiling) {
    return (int64_t)tile_positions(&task->winograd.axes) * tiling->tile[task->channel];
}

static bool takes_epilogue(const Plan *plan, const Task *task, const Task *map) {
    Tiling summed = shape_rows(task, true);
    return task->winograd.part == WINOGRAD_OUTPUT &&
           (has_no_row_sum(plan, task, map) ||
            tile_elements(task, &summed) * (int64_t)sizeof(float) <= MAX_RAW_BYTES);
}

static TransformTiles tiles_for(const Task *task, const Tiling *tiling, bool between) {
    int var = transform_run_var(task);
    const TiledAxis *tiled = tiled_along(&task->winograd.axes, var);
    return (TransformTiles){.var = var,
                            .step = tiled && has_rows(task) ? tiled->outputs : 1,
                            .at_once = (int)max64(2 * THREADS / tiling->tile[task->channel], 1),
                            .margin = between && tiled};
}

static int64_t shared_bytes(const Task *task, const Tiling *tiling, TransformTiles tiles,
                            int activation_bytes) {
    return tile_elements(task, tiling) *
           ((gathers(task) ? tiles.at_once * (int64_t)sizeof(float) : 0) +
            (tiles.at_once + 2 * (int64_t)tiles.margin) * activation_bytes);
}

bool fits_between(Plan *plan, const Task *first, const TiledAxes *axes, DType activations) {
    bool summed = task_has_row_sum(plan->cx, first);
    Task task = *first;
    if (!task.family->tile(plan, &task))
        return false;
    Tiling tiling = shape_rows(first, summed);
    task.winograd.axes = *axes;
    return (!summed || tiling.row_threads == task.tiling.row_threads) &&
           shared_bytes(&task, &tiling, tiles_for(&task, &tiling, true),
                        dtype_bytes(activations)) <=
               min64(plan->target.arch.shared_bytes, MAX_SHARED_BETWEEN);
}

/* A long walk has less margin to compute, and a short one leaves more blocks to fill the GPU. */
static int choose_walk(const Plan *plan, const Task *task, Tiling tiling, TransformTiles tiles) {
    Extents extents = task_extents(plan, task);
    double least = INFINITY;
    int best = 0;
    for (int computed = 32; computed >= 8; computed /= 2) {
        int length = (int)round_up(computed, tiles.at_once) - 2 * tiles.margin;
        tiling.tile[tiles.var] = length * tiles.step;
        double time = (length + 2 * tiles.margin) *
                      tiling_waves(tiling_blocks(task, &tiling, &extents),
                                   BLOCKS_PER_SM * plan->target.card.multiprocessors, 0.5);
        best = time < least ? length : best;
        least = fmin(least, time);
    }
    return best;
}

/* A block takes whole tiles, from where its launch starts. */
static bool is_cut_between_tiles(const Task *task) {
    const TiledAxes *axes = &task->winograd.axes;
    for (const TiledAxis *axis = axes->along; axis < axes->along + axes->count; axis++) {
        const Cut *cut = task->place.work.along[axis->var];
        for (int part = 0; part < cut->parts && has_rows(task); part++)
            if (cut_span(cut, part).lo && (cut_span(cut, part).lo + axis->offset) % axis->outputs)
                return false;
    }
    return task_takes_whole(task, transform_group_var(task));
}

static bool tile(Plan *plan, Task *task) {
    ENSURE(plan->cx, is_cut_between_tiles(task));
    const Task *next = task->winograd.halves[1];
    Tiling tiling = shape_rows(task, task_has_row_sum(plan->cx, task));
    TransformTiles *tiles = NEW(plan->cx, TransformTiles);
    *tiles = tiles_for(task, &tiling, next);
    FOR_EACH_VAR (var, task_row_vars(task)) {
        const TiledAxis *tiled = has_rows(task) ? tiled_along(&task->winograd.axes, var) : NULL;
        Var whole = task->node.vars[var];
        tiling.tile[var] = tiled ? tiled->outputs : whole.letter == 'g' ? (int)whole.size : 1;
    }
    tiling.tile[tiles->var] =
        tiles->step * (tiles->margin ? choose_walk(plan, task, tiling, *tiles) : tiles->at_once);
    int pairs = tiles->at_once * tiling.tile[task->channel] / 2;
    tiling.threads = (int)min64(round_up(pairs, WARP), THREADS);
    if (has_rows(task))
        tiling.shared_bytes = shared_bytes(
            task, &tiling, *tiles, next ? dtype_bytes(next->reads.items[0]->tensor->dtype) : 0);
    tiling.detail = tiles;
    task->tiling = tiling;
    return true;
}

/* It has not been timed, and is taken to go as a norm's pass does. About half of a tile's bytes are
 * read again for a margin, and they count as if no cache held them. */
static Assessment assess(const Plan *plan, const Task *task) {
    const TransformTiles *tiles = task->tiling.detail;
    int length = task->tiling.tile[tiles->var] / tiles->step;
    return (Assessment){.tiles = format(plan->cx, "%d tiles x %d channels", length,
                                        task->tiling.tile[task->channel]),
                        .memory_share = 0.9 * length / (length + tiles->margin)};
}

extern const Family map_family;

const Family transform_family = {.name = "transform",
                                 .reference = &map_family,
                                 .applies = applies,
                                 .takes_epilogue = takes_epilogue,
                                 .tile = tile,
                                 .assess = assess,
                                 .describe = describe_transform,
                                 .write = write_transform};
