/* Tiles of a contraction, chosen by a rough model of the time that the busiest rank takes. */
#include <math.h>

#include "kernels/contract/contract.h"

enum {
    THREADS = 256,
    MAX_STAGES = 4,
    FEW_POSITIONS = 8192 /* below this, any tile may serve; above it, only those on the menu */
};

/* Copying a row of 16 channels to shared memory, against multiplying it by one column: what the
 * L2 cache allows when all multiprocessors ask, and the part that no arithmetic hides. */
static const double COPY_TIME = 130;
static const double COPY_OVERHEAD = 30;

/* A later tile of the menu must be this much faster than an earlier one, or neighbouring shapes
 * would get different kernels for differences that the model cannot tell. */
static const double WORTH_A_KERNEL = 0.85;

typedef struct {
    const Plan *plan;
    const Task *task;
    Extents extents;
    ContractTiles trial, best;
    Tiling best_tiling;
    double least;
} Choice;

double contraction_intensity(const Task *task, DType dtype) {
    const ContractTiles *tiles = task->tiling.detail;
    double weights = (double)patch_tap_count(task) * task->tiling.tile[task->channel];
    return 2 * warps_rows(tiles->warps, THREADS) * weights /
           ((tiles->slots + weights) * dtype_bytes(dtype));
}

static int64_t stage_bytes(const Task *task, const Tiling *tiling, int slots, int planes) {
    int rows = plane_pitch(slots, planes) + patch_tap_count(task) * tiling->tile[task->channel];
    return (int64_t)rows * planes * PLANE_BYTES;
}

static int64_t depth_bytes(const Choice *choice) {
    return choice->extents.of[depth_var(&choice->task->node)] *
           dtype_bytes(choice->task->node.dtype);
}

static int innermost_tile(const Task *task, const Tiling *tiling) {
    FOR_EACH_VAR_OUTWARDS (var, task_row_vars(task))
        if (tiling->tile[var] > 1)
            return tiling->tile[var];
    return 1;
}

static double estimate(const Task *task, const Tiling *tiling, const Extents *extents,
                       const void *data) {
    const Choice *choice = data;
    const Device *device = &choice->plan->device;
    Warps warps = choice->trial.warps;
    int slots = patch_of(task, tiling).slots;
    if (2 * stage_bytes(task, tiling, slots, choice->trial.planes) > device->shared_bytes)
        return INFINITY;
    int taps = patch_tap_count(task);
    double rows = warps_rows(warps, THREADS);
    double columns = tiling->tile[task->channel];
    double loads_per_mma = (warps.m + warps.n / 2.0) / (warps.m * warps.n);
    bool conflicts = taps > 1 && innermost_tile(task, tiling) < 8;
    double products = rows * columns * taps * (1 + loads_per_mma * (conflicts ? 3 : 1));
    double copies = slots + taps * columns;
    double block = fmax(products, COPY_TIME * copies) + COPY_OVERHEAD * copies;
    double waves = (double)tiling_blocks(task, tiling, extents) / device->multiprocessors;
    return block * (ceil(waves) + waves) * exchange_penalty(task, tiling, extents);
}

static bool suits_channels(int columns, int64_t channels, bool whole_rows) {
    if (whole_rows || channels <= 64)
        return columns >= channels && columns < channels + (columns > 64 ? 32 : 16);
    return columns >= 64;
}

static void consider(Choice *choice, const Tiling *tiling, double cost, double margin) {
    if (cost >= margin * choice->least)
        return;
    choice->least = cost;
    choice->best = choice->trial;
    choice->best_tiling = *tiling;
}

/* Short tiles leave a core even in a thin shard, so the menu starts with one that takes its rows
 * from several frames. The others lie in the last two axes. */
static void try_menu(Choice *choice, Tiling tiling, int rows) {
    static const struct {
        int width, most_height;
    } menu[] = {{32, 4}, {32, INT32_MAX}, {16, INT32_MAX}, {64, INT32_MAX}, {INT32_MAX, 1}};
    const Task *task = choice->task;
    Vars vars = contraction_position_vars(task);
    int across = last_var(vars);
    int down = last_var(vars & ~var_set(across));
    int frame = last_var(vars & ~var_set(across) & ~var_set(down));
    int64_t frames =
        frame < 0 || task->node.vars[frame].letter == 'N' ? 1 : choice->extents.of[frame];
    for (int i = 0; i < COUNT_OF(menu) && across >= 0; i++) {
        int width = (int)min64(menu[i].width, rows);
        int height = (int)min64(menu[i].most_height, rows / width);
        int depth = rows / width / height;
        if (depth > frames || (height > 1 && down < 0))
            continue;
        FOR_EACH_VAR (var, task_row_vars(task))
            tiling.tile[var] = var == across  ? width
                               : var == down  ? height
                               : var == frame ? depth
                                              : 1;
        consider(choice, &tiling, estimate(task, &tiling, &choice->extents, choice),
                 WORTH_A_KERNEL);
    }
}

/* Large tiles come first. */
static void try_tiles(Choice *choice, bool from_menu) {
    static const int widths[] = {128, 96, 64, 48, 32, 16};
    const Task *task = choice->task;
    bool whole_rows = task_has_row_sum(choice->plan->cx, task);
    for (int i = 0; i < COUNT_OF(widths); i++) {
        if (!suits_channels(widths[i], choice->extents.of[task->channel], whole_rows))
            continue;
        for (int m = 4; m >= 1; m /= 2) {
            int side_by_side = widths[i] >= 64 ? 2 : 1;
            choice->trial.warps = (Warps){m, widths[i] / 8 / side_by_side, side_by_side};
            Tiling tiling = {.threads = THREADS, .blocks_per_sm = 1};
            tiling.tile[task->channel] = widths[i];
            int rows = warps_rows(choice->trial.warps, THREADS);
            if (from_menu) {
                try_menu(choice, tiling, rows);
                continue;
            }
            double cost = spread_rows(task, &choice->extents, &tiling,
                                      contraction_position_vars(task), rows, estimate, choice);
            consider(choice, &tiling, cost, 1);
        }
    }
}

static void finish(const Choice *choice, Task *task) {
    const Node *node = &task->node;
    ContractTiles *tiles = NEW(choice->plan->cx, ContractTiles);
    *tiles = choice->best;
    task->tiling = choice->best_tiling;
    tiles->slots = patch_of(task, &task->tiling).slots;
    int64_t stage = stage_bytes(task, &task->tiling, tiles->slots, tiles->planes);
    int64_t steps = ceil_div(depth_bytes(choice), (int64_t)tiles->planes * PLANE_BYTES);
    FOR_EACH_VAR (tap, tap_vars(node) & ~task->packing.patch_taps)
        steps *= node->vars[tap].size;
    tiles->stages =
        (int)max64(2, min64(min64(MAX_STAGES, steps), choice->plan->device.shared_bytes / stage));
    task->tiling.shared_bytes = tiles->stages * stage;
    task->tiling.detail = tiles;
    tile_tensor_core_stores(&task->tiling, tiles->warps, task->tiling.tile[task->channel]);
}

static bool has_few_positions(const Task *task) {
    double positions = 1;
    FOR_EACH_VAR (var, contraction_position_vars(task))
        positions *= (double)task->node.vars[var].size;
    return positions < FEW_POSITIONS;
}

bool tile_contraction(Plan *plan, Task *task) {
    Choice choice = {
        .plan = plan, .task = task, .extents = contraction_extents(plan, task), .least = INFINITY};
    choice.trial.planes = contraction_planes(patch_tap_count(task), depth_bytes(&choice));
    try_tiles(&choice, false);
    if (!has_few_positions(task)) {
        Choice menu = choice;
        menu.least = INFINITY;
        try_tiles(&menu, true);
        /* A shape that the menu suits badly, such as a tall and narrow one, keeps its own tile. */
        if (menu.least * WORTH_A_KERNEL * WORTH_A_KERNEL < choice.least)
            choice = menu;
    }
    ENSURE(plan->cx, choice.least < INFINITY);
    finish(&choice, task);
    return true;
}
