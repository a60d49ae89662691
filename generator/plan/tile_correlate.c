/* Tiles of a weight gradient, and the parts that its sum is cut into.
 *
 * A block multiplies a tile of filters by a tile of input channels, for one tap, with two by two
 * warps. A stage of its pipeline holds both operands at a run of positions, in planes of 16 bytes a
 * row as in a contraction. Each thread copies from one position, so it forms two addresses a stage.
 */
#include "plan/passes.h"

enum {
    THREADS = 128,
    BLOCKS_PER_SM = 2,
    TILE_UNIT = 32, /* channels that the threads of one position copy at once */
    MAX_TILE = 128,
    MAX_STAGES = 4,
    PLANE_BYTES = 16,
    RESERVED_SHARED_BYTES = 1024, /* that CUDA takes for each block */
    MAX_WAVES = 2,                /* of blocks, once a sum is cut; this bounds the parts' memory */
    PART_COST = 512 /* of storing a tile and reading it back, in positions that could be summed */
};

/* The least padding, where a tile also costs a fixed amount for reading the other operand again. */
static int choose_tile(int64_t channels) {
    int best = MAX_TILE;
    for (int tile = MAX_TILE - TILE_UNIT; tile > 0; tile -= TILE_UNIT)
        if (ceil_div(channels, tile) * (tile + 2 * TILE_UNIT) <
            ceil_div(channels, best) * (best + 2 * TILE_UNIT))
            best = tile;
    return best;
}

static Tiling shape_tiles(const Task *task, const Extents *extents) {
    int filter = task->operand_lane[0];
    Tiling tiling = {.threads = THREADS, .blocks_per_sm = BLOCKS_PER_SM, .warp_columns = 2};
    for (int var = 0; var < task->node.free_count; var++)
        tiling.tile[var] = var == filter || var == task->lane ? choose_tile(extents->of[var]) : 1;
    tiling.warp_m = tiling.tile[filter] / 2 / 16;
    tiling.warp_n = tiling.tile[task->lane] / 2 / 8;
    return tiling;
}

int64_t correlation_parts(const Plan *plan, const Task *task) {
    Extents extents = task_extents(plan, task);
    Tiling tiling = shape_tiles(task, &extents);
    int64_t tiles = tiling_blocks(task, &tiling, &extents);
    int64_t wave = (int64_t)plan->device.multiprocessors * BLOCKS_PER_SM;
    double positions = 1;
    for (int var = task->node.free_count; var < task->node.var_count; var++)
        positions *= (double)extents.of[var];

    int64_t best = 1;
    double least = (double)ceil_div(tiles, wave) * positions;
    for (int64_t parts = 2; parts * tiles <= MAX_WAVES * wave; parts++) {
        double each = positions / (double)parts;
        double cost = (double)ceil_div(parts * tiles, wave) * (each + PART_COST);
        if (each >= PART_COST && cost < least) {
            least = cost;
            best = parts;
        }
    }
    return best;
}

void tile_correlation(Plan *plan, Task *task) {
    Extents extents = task_extents(plan, task);
    Tiling *tiling = &task->tiling;
    *tiling = shape_tiles(task, &extents);
    int columns = tiling->tile[task->lane];
    int element_bytes = dtype_bytes(plan->graph.dtype);
    int planes_at_once = TILE_UNIT * element_bytes / PLANE_BYTES;
    tiling->patch_slots = THREADS / planes_at_once;

    int64_t stage = (int64_t)(tiling->tile[task->operand_lane[0]] + columns) * element_bytes *
                    patch_pitch(tiling->patch_slots, planes_at_once);
    int64_t room =
        (plan->device.shared_bytes + RESERVED_SHARED_BYTES) / BLOCKS_PER_SM - RESERVED_SHARED_BYTES;
    /* A deep pipeline is worth more than a second block. */
    tiling->stages = room / stage == MAX_STAGES - 1 ? MAX_STAGES - 1 : MAX_STAGES;
    tiling->shared_bytes = tiling->stages * stage;
    tile_tensor_core_stores(tiling, columns);
}
