/* Tiles of a contraction, chosen by a rough model of the time that the busiest rank takes.
 *
 * A block multiplies a tile of positions by a tile of output channels. Each stage of its pipeline
 * holds the patch of input that those positions read, once for all the taps in the patch, and the
 * weights of those taps. Both lie in planes of 16 bytes a row, so that any eight neighbouring rows
 * are contiguous, and ldmatrix meets no bank conflict under any tap. */
#include <math.h>

#include "plan/passes.h"

enum { WARPS = 8, MAX_STAGES = 4, PLANE_BYTES = 16 };

/* Copying a row of 16 channels to shared memory, against multiplying it by one column: what the
 * L2 cache allows when all multiprocessors ask, and the part that no arithmetic hides. */
static const double COPY_TIME = 130;
static const double COPY_OVERHEAD = 30;

/* What a layer loses by waiting for its halo with nothing to do. */
static const double EXPOSED_EXCHANGE = 1.3;

int patch_rows(const Task *task, const Tiling *tiling, int var, int *phases) {
    const Node *node = &task->node;
    *phases = 1;
    for (int tap = node->free_count; tap < node->var_count - 1; tap++) {
        const Slide *slide = &task->slides[tap];
        if (!slide->in_patch || slide->var != var)
            continue;
        *phases = (int)slide->stride;
        int64_t reach = max64(slide->dilation, -slide->dilation) * (node->vars[tap].size - 1);
        return tiling->tile[var] + (int)(reach / slide->stride);
    }
    return tiling->tile[var];
}

int patch_taps(const Task *task) {
    int64_t taps = 1;
    for (int tap = task->node.free_count; tap < task->node.var_count - 1; tap++)
        taps *= task->slides[tap].in_patch ? task->node.vars[tap].size : 1;
    return (int)taps;
}

static int count_slots(const Task *task, const Tiling *tiling) {
    int slots = 1;
    for (int var = 0, phases = 1; var < task->node.free_count; var++)
        if (var != task->lane) {
            slots *= patch_rows(task, tiling, var, &phases);
            slots *= phases;
        }
    return slots;
}

/* Eight threads copy 8 / planes rows of each plane at once; this pitch spreads them over the banks.
 */
int patch_pitch(int slots, int planes) {
    return slots + (int)floor_mod(8 / planes - slots, 8);
}

static double tile_rows(const Tiling *tiling) {
    return 16.0 * tiling->warp_m * WARPS / tiling->warp_columns;
}

double contraction_intensity(const Plan *plan, const Task *task) {
    double weights = (double)patch_taps(task) * task->tiling.tile[task->lane];
    return 2 * tile_rows(&task->tiling) * weights /
           ((task->tiling.patch_slots + weights) * dtype_bytes(plan->graph.dtype));
}

static int64_t stage_bytes(const Task *task, const Tiling *tiling) {
    int rows = patch_pitch(count_slots(task, tiling), tiling->planes) +
               patch_taps(task) * tiling->tile[task->lane];
    return (int64_t)rows * tiling->planes * PLANE_BYTES;
}

/* Enough steps of the tensor cores between two barriers, but none on channels that are not there.
 */
static int choose_planes(const Plan *plan, const Task *task, const Extents *extents) {
    int taps = patch_taps(task);
    int64_t pairs = ceil_div(extents->of[task->node.var_count - 1] * dtype_bytes(plan->graph.dtype),
                             2 * (int64_t)PLANE_BYTES);
    int planes = taps > 4 ? 2 : taps > 1 ? 4 : 8;
    while (planes > 2 && pairs < 16 && pairs % (planes / 2))
        planes /= 2;
    return planes;
}

static int innermost_tile(const Task *task, const Tiling *tiling) {
    for (int var = task->node.free_count - 1; var >= 0; var--)
        if (var != task->lane && tiling->tile[var] > 1)
            return tiling->tile[var];
    return 1;
}

/* Whether some tile needs no halo, and so can run while that is on its way. */
static bool has_core(const Task *task, const Tiling *tiling, const Extents *extents) {
    for (int tap = task->node.free_count; tap < task->node.var_count - 1; tap++) {
        int var = task->slides[tap].var;
        if (var >= 0 && (!task->moments.vars || (task->moments.vars >> var & 1U)) &&
            task->work.along[var]->mesh_axis != UNCUT &&
            extents->of[var] <= 2 * (int64_t)tiling->tile[var])
            return false;
    }
    return true;
}

static double estimate(const Task *task, const Tiling *tiling, const Extents *extents,
                       const void *data) {
    const Device *device = data;
    if (2 * stage_bytes(task, tiling) > device->shared_bytes)
        return INFINITY;
    int taps = patch_taps(task);
    double rows = tile_rows(tiling);
    double columns = tiling->tile[task->lane];
    double loads_per_mma =
        (tiling->warp_m + tiling->warp_n / 2.0) / (tiling->warp_m * tiling->warp_n);
    bool conflicts = taps > 1 && innermost_tile(task, tiling) < 8;
    double products = rows * columns * taps * (1 + loads_per_mma * (conflicts ? 3 : 1));
    double copies = count_slots(task, tiling) + taps * columns;
    double block = fmax(products, COPY_TIME * copies) + COPY_OVERHEAD * copies;
    double waves = (double)tiling_blocks(task, tiling, extents) / device->multiprocessors;
    return block * (ceil(waves) + waves) * (has_core(task, tiling, extents) ? 1 : EXPOSED_EXCHANGE);
}

/* A weight that differs along a variable (a group) cannot serve two of its values at once. */
static uint32_t position_vars(const Task *task) {
    uint32_t vars = task->moments.vars ? task->moments.vars : (1U << task->node.free_count) - 1;
    return vars & ~access_vars(task->node.operands[1]);
}

static bool suits_channels(int columns, int64_t channels, bool whole_rows) {
    if (whole_rows || channels <= 64)
        return columns >= channels && columns < channels + (columns > 64 ? 32 : 16);
    return columns >= 64;
}

void tile_tensor_core_stores(Tiling *tiling, int columns) {
    int rows_at_once = 16 * tiling->threads / 32 / tiling->warp_columns;
    tiling->shared_bytes = max64(tiling->shared_bytes, (int64_t)rows_at_once * (columns + 8) * 4);
    tiling->row_threads = tiling->threads / rows_at_once;
    tiling->row_vectors = columns / LANES / tiling->row_threads;
}

static void finish(const Plan *plan, Task *task, const Extents *extents) {
    Tiling *tiling = &task->tiling;
    const Node *node = &task->node;
    int64_t stage = stage_bytes(task, tiling);
    int64_t steps = ceil_div(extents->of[node->var_count - 1] * dtype_bytes(plan->graph.dtype),
                             (int64_t)tiling->planes * PLANE_BYTES);
    for (int tap = node->free_count; tap < node->var_count - 1; tap++)
        steps *= task->slides[tap].in_patch ? 1 : node->vars[tap].size;
    tiling->patch_slots = count_slots(task, tiling);
    tiling->stages =
        (int)max64(2, min64(min64(MAX_STAGES, steps), plan->device.shared_bytes / stage));
    tiling->shared_bytes = tiling->stages * stage;
    tile_tensor_core_stores(tiling, tiling->tile[task->lane]);
}

void tile_contraction(Plan *plan, Task *task) {
    static const int widths[] = {128, 96, 64, 48, 32, 16};
    Extents extents = task_extents(plan, task);
    /* Tiles shape the sum of moments, which must not depend on how other axes are cut. */
    for (int var = 0; var < task->node.free_count && task->moments.vars; var++)
        if (!(task->moments.vars >> var & 1U))
            extents.of[var] = task->node.vars[var].size;
    bool whole_rows = task_has_row_sum(plan->cx, task);
    double least = INFINITY;
    for (int i = 0; i < COUNT_OF(widths); i++) {
        if (!suits_channels(widths[i], extents.of[task->lane], whole_rows))
            continue;
        for (int warp_m = 4; warp_m >= 1; warp_m /= 2) {
            Tiling tiling = {.threads = 32 * WARPS,
                             .blocks_per_sm = 1,
                             .warp_m = warp_m,
                             .warp_columns = widths[i] >= 64 ? 2 : 1,
                             .planes = choose_planes(plan, task, &extents)};
            tiling.warp_n = widths[i] / 8 / tiling.warp_columns;
            tiling.tile[task->lane] = widths[i];
            double cost =
                spread_rows(task, &extents, &tiling, position_vars(task),
                            16 * warp_m * WARPS / tiling.warp_columns, estimate, &plan->device);
            if (cost < least) {
                least = cost;
                task->tiling = tiling;
            }
        }
    }
    ENSURE(plan->cx, least < INFINITY);
    finish(plan, task, &extents);
}
