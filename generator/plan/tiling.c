/* How a task's points are dealt to blocks and threads. */
#include <math.h>

#include "plan/passes.h"

enum {
    THREADS = 256,
    WARP = 32,
    MAX_POSITIONS = INT32_MAX - (1 << 24), /* coordinates are ints, and tiles overhang the end */
    MAX_ROW_VECTORS = 4                    /* that a thread keeps in flight */
};

int64_t task_extent(const Plan *plan, const Task *task, int var) {
    return var == task->stream_var ? max64(longest_chunk(plan, task->clock), 1)
                                   : max64(cut_longest(task->work.along[var]), 1);
}

Extents task_extents(const Plan *plan, const Task *task) {
    Extents extents = {0};
    for (int var = 0; var < task->node.var_count; var++)
        extents.of[var] = task_extent(plan, task, var);
    return extents;
}

int64_t tiling_blocks(const Task *task, const Tiling *tiling, const Extents *extents) {
    int64_t blocks = 1;
    int64_t flattened = 1;
    for (int var = 0; var < task->node.free_count; var++) {
        if (tiling->tile[var])
            blocks *= ceil_div(extents->of[var], tiling->tile[var]);
        else
            flattened *= extents->of[var];
    }
    return blocks * (tiling->flat_tile ? ceil_div(flattened, tiling->flat_tile) : 1);
}

typedef struct {
    const Task *task;
    const Extents *extents;
    uint32_t vars;
    TileCost *cost;
    const void *data;
    Tiling trial, best;
    double least;
} Search;

/* Outer variables take as little as they can first, so on a tie the inner ones are long. They
 * take more than they have only while nothing else has fitted. */
static void search_from(Search *search, int var, int rows) {
    while (!(search->vars >> var & 1U))
        var++;
    if (search->vars >> var == 1) {
        search->trial.tile[var] = rows;
        double cost = search->cost(search->task, &search->trial, search->extents, search->data);
        if (cost < search->least) {
            search->least = cost;
            search->best = search->trial;
        }
        return;
    }
    for (int tile = 1; tile <= rows; tile *= 2) {
        if (tile >= 2 * search->extents->of[var] && search->least < INFINITY)
            break;
        search->trial.tile[var] = tile;
        search_from(search, var + 1, rows / tile);
    }
}

double spread_rows(const Task *task, const Extents *extents, Tiling *tiling, uint32_t vars,
                   int rows, TileCost *cost, const void *data) {
    for (int var = 0; var < task->node.free_count; var++)
        tiling->tile[var] = var == task->lane ? tiling->tile[var] : 1;
    Search search = {task, extents, vars, cost, data, *tiling, *tiling, INFINITY};
    if (!vars)
        return cost(task, tiling, extents, data);
    search_from(&search, 0, rows);
    *tiling = search.best;
    return search.least;
}

/* The fewest idle lanes, with at least a full sector for each row where it has one. */
static void shape_rows(Tiling *tiling, int64_t vectors, int most_vectors) {
    int64_t least = INT64_MAX;
    for (int threads = vectors < 4 ? 1 : 4; threads <= WARP; threads *= 2) {
        int64_t each = min64(ceil_div(vectors, threads), most_vectors);
        int64_t slots = round_up(vectors, threads * each);
        if (slots < least || (slots == least && each > 1)) {
            least = slots;
            tiling->row_threads = threads;
            tiling->row_vectors = (int)each;
        }
    }
}

/* A sum over a row must not depend on the mesh, so its shape comes from the whole row. */
static void shape_summed_rows(Tiling *tiling, int64_t vectors) {
    tiling->row_threads = (int)min64(power_of_two_above(ceil_div(vectors, MAX_ROW_VECTORS)), WARP);
    tiling->row_vectors = (int)ceil_div(vectors, tiling->row_threads);
}

static double count_blocks(const Task *task, const Tiling *tiling, const Extents *extents,
                           const void *data) {
    (void)data;
    return (double)tiling_blocks(task, tiling, extents);
}

/* Repacking runs once, so there short code counts for more than loads in flight. */
static bool unrolls(const Task *task) {
    return task->node.kind == NODE_MAP && task->node.phase != PHASE_SETUP;
}

static void tile_pointwise(Plan *plan, Task *task) {
    Tiling *tiling = &task->tiling;
    Extents extents = task_extents(plan, task);
    *tiling = (Tiling){.threads = THREADS, .blocks_per_sm = 1, .row_threads = 1, .row_vectors = 1};
    uint32_t vars = (1U << task->node.free_count) - 1;
    if (task->lane >= 0) {
        int64_t vectors = ceil_div(extents.of[task->lane], LANES);
        if (task_has_row_sum(plan->cx, task))
            shape_summed_rows(tiling, vectors);
        else
            shape_rows(tiling, vectors, unrolls(task) ? MAX_ROW_VECTORS : 1);
        tiling->tile[task->lane] = tiling->row_threads * tiling->row_vectors * LANES;
        vars &= ~(1U << task->lane);
    }
    spread_rows(task, &extents, tiling, vars, THREADS / tiling->row_threads, count_blocks, NULL);
}

/* A block sums one row of channels. Its tree comes from the whole row, whatever is cut. */
static void tile_reduction(Task *task) {
    Tiling *tiling = &task->tiling;
    int lanes = task->lane < 0 ? 1 : LANES;
    int64_t vectors = task->lane < 0 ? 1 : ceil_div(task->node.vars[task->lane].size, LANES);
    *tiling = (Tiling){.threads = THREADS,
                       .blocks_per_sm = 1,
                       .row_threads = (int)min64(power_of_two_above(vectors), WARP),
                       .row_vectors = 1,
                       .shared_bytes = (int64_t)THREADS * 2 * lanes * (int64_t)sizeof(double)};
    for (int var = 0; var < task->node.free_count; var++)
        tiling->tile[var] = var == task->lane ? tiling->row_threads * LANES : 1;
}

static void tile_task(Plan *plan, Task *task) {
    switch (task->node.kind) {
    case NODE_MAP:
    case NODE_WINDOW: tile_pointwise(plan, task); break;
    case NODE_REDUCE: tile_reduction(task); break;
    case NODE_CONTRACT: tile_contraction(plan, task); break;
    case NODE_CORRELATE: tile_correlation(plan, task); break;
    case NODE_ATTEND: tile_attention(plan, task); break;
    }
    Extents extents = task_extents(plan, task);
    for (int var = 0; var < task->node.var_count; var++)
        if (task->node.vars[var].size > MAX_POSITIONS)
            fail_in(plan, task->node.origin, "'%s' has more than %d positions along one axis",
                    task_label(task), MAX_POSITIONS);
    if (tiling_blocks(task, &task->tiling, &extents) > INT32_MAX)
        fail_in(plan, task->node.origin, "'%s' is too large for one launch; use more ranks",
                task_label(task));
}

void tile_tasks(Plan *plan) {
    FOR_EACH (task, plan->tasks)
        tile_task(plan, *task);
}
