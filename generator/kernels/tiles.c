/* How a task's points are dealt to blocks and threads. */
#include <math.h>

#include "kernels/kernel.h"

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

const Offer *cheapest_offer(Context *cx, const Offers *offers) {
    ENSURE(cx, offers->count);
    const Offer *best = offers->items;
    FOR_EACH (offer, *offers)
        best = offer->cost < best->cost ? offer : best;
    return best;
}

double tiling_waves(int64_t blocks, int at_once, double whole) {
    double waves = (double)blocks / at_once;
    return whole * ceil(waves) + (1 - whole) * waves;
}

typedef struct {
    const Task *task;
    const Extents *extents;
    Vars vars;
    TileCost *cost;
    const void *data;
    Tiling candidate, best;
    double least;
} Search;

/* Outer variables take as little as they can first, so on a tie the inner ones are long. They
 * take more than they have only while nothing else has fitted. */
static void search_from(Search *search, int var, int rows) {
    var = first_var(search->vars & ~vars_before(var));
    if (var == last_var(search->vars)) {
        search->candidate.tile[var] = rows;
        double cost = search->cost(search->task, &search->candidate, search->extents, search->data);
        if (cost < search->least) {
            search->least = cost;
            search->best = search->candidate;
        }
        return;
    }
    for (int tile = 1; tile <= rows; tile *= 2) {
        if (tile >= 2 * search->extents->of[var] && search->least < INFINITY)
            break;
        search->candidate.tile[var] = tile;
        search_from(search, var + 1, rows / tile);
    }
}

double spread_rows(const Task *task, const Extents *extents, Tiling *tiling, Vars vars, int rows,
                   TileCost *cost, const void *data) {
    for (int var = 0; var < task->node.free_count; var++)
        tiling->tile[var] = var == task->channel ? tiling->tile[var] : 1;
    Search search = {task, extents, vars, cost, data, *tiling, *tiling, INFINITY};
    if (!vars)
        return cost(task, tiling, extents, data);
    search_from(&search, 0, rows);
    *tiling = search.best;
    return search.least;
}

int warps_rows(Warps warps, int threads) {
    return 16 * warps.m * threads / WARP / warps.columns;
}

void tile_tensor_core_stores(Tiling *tiling, Warps warps, int columns) {
    int rows_at_once = warps_rows(warps, tiling->threads) / warps.m;
    tiling->shared_bytes = max64(tiling->shared_bytes, (int64_t)rows_at_once * (columns + 8) * 4);
    tiling->row_threads = tiling->threads / rows_at_once;
    tiling->row_vectors = columns / VECTOR_WIDTH / tiling->row_threads;
}

/* Eight threads copy 8 / planes rows of each plane; this pitch spreads them over the banks. */
int plane_pitch(int rows, int planes) {
    return rows + (int)floor_mod(8 / planes - rows, 8);
}

/* As a first frame is, which the other positions do not load. */
static bool is_guarded_to_one_position(const Node *node, const Access *read) {
    Span vars[MAX_VARS];
    node_ranges(node, vars);
    for (int axis = 0; axis < read->tensor->shape.rank; axis++) {
        const Index *index = read->index[axis];
        if (index->guarded && count_values(node, index->vars) > 1 &&
            span_length(index_range(index, vars)) == 1)
            return true;
    }
    return false;
}

int count_epilogue_loads(const Task *task) {
    int loads = 0;
    FOR_EACH (read, task->reads) {
        bool multiplied = *read == task->node.operands[0] || *read == task->node.operands[1];
        Vars vars = access_vars(*read);
        loads += !multiplied && has_var(vars, task->channel) &&
                 has_var(vars, last_var(task_row_vars(task))) &&
                 !is_guarded_to_one_position(&task->node, *read);
    }
    return loads;
}

bool has_no_row_sum(const Plan *plan, const Task *task, const Task *map) {
    (void)task;
    return !task_has_row_sum(plan->cx, map);
}
