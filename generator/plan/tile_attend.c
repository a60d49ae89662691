/* Tiles of attention; see sweep.h.
 *
 * The order of a row's sums follows from the tile of tokens and from how many warps share the row,
 * so whole shapes alone decide those. The rest is chosen by a rough model of the busiest rank. */
#include <math.h>

#include "plan/passes.h"
#include "plan/sweep.h"

enum {
    MMA_SIDE = 16,
    MAX_WARPS = 8,
    MAX_STAGES = 4,
    WARP_CHANNELS = 256, /* of results for 16 rows: half of each thread's registers */
    SHARING_WARPS = 4,
    PAIRED_BYTES = 80 * 1024 /* with no more, two blocks of four warps share an SM */
};

/* Cycles of one SM. */
static const double MMA_RATE = 1024; /* multiply-adds */
static const double FMA_RATE = 64;
static const double COPY_RATE = 32; /* bytes */
static const double LDMATRIX_CYCLES = 4;
static const double BARRIER_CYCLES = 100;

static int64_t count_tokens(const Plan *plan, const Task *task, uint32_t vars) {
    int64_t count = 1;
    for (int var = 0; var < task->node.var_count; var++)
        count *= vars >> var & 1U ? task->node.vars[var].size : 1;
    if (count > INT32_MAX / 2)
        fail_in(plan, task->node.origin, "'%s' has too many tokens in one sequence",
                task_label(task));
    return count;
}

/* The size of as few equal parts as stay within `most`. */
static int even_part(int64_t size, int most, int multiple) {
    return (int)round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

/* Few enough that a warp can hold their scores for 32 rows beside the results. */
static int longest_tile(const Plan *plan, const Task *task) {
    int64_t width = task->node.vars[task->lane].size;
    if (task->node.attention.pass != ATTEND_FORWARD || plan->graph.dtype == DTYPE_F32)
        return 32;
    return width > 96 && width <= WARP_CHANNELS / 2 ? 48 : 64;
}

static Tiling fix_order_of_sums(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    bool wide = sweep_result_count(node) * node->vars[task->lane].size > WARP_CHANNELS;
    Tiling tiling = {.blocks_per_sm = 1, .warp_columns = wide ? SHARING_WARPS : 1};
    int64_t tokens = count_tokens(plan, task, sweep_token_vars(node));
    tiling.key_tile = wide ? MMA_SIDE * SHARING_WARPS
                           : (int)min64(longest_tile(plan, task), round_up(tokens, MMA_SIDE));
    tiling.warp_n = tiling.key_tile / 8 / tiling.warp_columns;
    uint32_t rows = sweep_row_vars(node);
    count_tokens(plan, task, rows);
    for (int var = 0; var < node->free_count; var++)
        tiling.tile[var] = rows >> var & 1U ? 0 : 1;
    return tiling;
}

static void cut_head(const Task *task, Tiling *tiling, int widest_slab) {
    const Node *node = &task->node;
    int grain = MMA_SIDE * tiling->warp_columns;
    int most = WARP_CHANNELS * tiling->warp_columns / tiling->warp_m / sweep_result_count(node);
    int columns = even_part(node->vars[task->lane].size, most, grain);
    tiling->score_slab = even_part(node->vars[node->var_count - 1].size, widest_slab, MMA_SIDE);
    tiling->result_slab = even_part(columns, widest_slab, grain);
    tiling->tile[task->lane] = (int)round_up(columns, tiling->result_slab);
}

/* As many stages as fit, but none that would keep a second block off the SM. */
static Sweep add_stages(const Plan *plan, const Task *task, Tiling *tiling) {
    tiling->stages = 2;
    Sweep sweep = sweep_of(task, tiling);
    bool paired = tiling->threads <= 32 * MAX_WARPS / 2 && sweep.bytes <= PAIRED_BYTES;
    int64_t room = (paired ? PAIRED_BYTES : plan->device.shared_bytes) - sweep.bytes;
    tiling->stages = (int)min64(MAX_STAGES, 2 + max64(room, 0) / sweep.stage_bytes);
    sweep = sweep_of(task, tiling);
    tiling->shared_bytes = sweep.bytes;
    return sweep;
}

static double product_cycles(const Plan *plan, const Tiling *tiling, const Product *product) {
    double channels = (double)product->slab * product->slabs;
    double products = channels * tiling->flat_tile * tiling->key_tile;
    double loads_per_square = 1.0 / tiling->warp_m + (product->own < 0 ? 0 : 2.0 / tiling->warp_n);
    double loads = products / (MMA_SIDE * MMA_SIDE * MMA_SIDE) * loads_per_square;
    int rows_copied = (product->copied ? tiling->key_tile : 0) +
                      (product->own >= 0 && !tiling->resident ? tiling->flat_tile : 0);
    int bytes = dtype_bytes(plan->graph.dtype);
    return products / (bytes == 2 ? MMA_RATE : FMA_RATE) + loads * LDMATRIX_CYCLES * bytes / 2 +
           channels * rows_copied * bytes / COPY_RATE;
}

/* Whether the loop needs few registers beside its sums: a forward pass with MMAs on whole slabs,
 * tokens that are not broken up by a cut, and no mask but the plain causal one. */
static bool is_lean(const Plan *plan, const Task *task, const Sweep *sweep) {
    const Node *node = &task->node;
    bool lean = plan->graph.dtype != DTYPE_F32 && node->attention.pass == ATTEND_FORWARD &&
                node->attention.causal_run <= 1;
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++)
        lean &= sweep->products[i].head_size % sweep->products[i].slab == 0;
    uint32_t tokens = sweep_token_vars(node);
    uint32_t inner = tokens & (tokens - 1);
    for (int var = 0; var < node->var_count; var++)
        lean &= !(inner >> var & 1U) || task->work.along[var]->mesh_axis == UNCUT;
    return lean;
}

static bool fits_registers(const Plan *plan, const Task *task, const Tiling *tiling,
                           const Sweep *sweep) {
    int per_row =
        sweep->score_count * tiling->key_tile + sweep->result_count * tiling->tile[task->lane];
    return tiling->flat_tile * per_row / tiling->threads <=
           (is_lean(plan, task, sweep) ? 192 : 160);
}

static double estimate(const Plan *plan, const Task *task, const Tiling *tiling,
                       const Sweep *sweep) {
    if (sweep->bytes > plan->device.shared_bytes || !fits_registers(plan, task, tiling, sweep))
        return INFINITY;
    double tile = BARRIER_CYCLES * sweep->steps;
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++)
        tile += product_cycles(plan, tiling, &sweep->products[i]);
    Extents extents = task_extents(plan, task);
    double waves = (double)tiling_blocks(task, tiling, &extents) / plan->device.multiprocessors;

    /* An SM needs four warps to use all its cores, and eight to hide their waits. */
    bool paired = sweep->bytes <= PAIRED_BYTES && waves > 1;
    int warps = tiling->threads / 32 * (paired ? 2 : 1);
    double idling = warps >= MAX_WARPS ? 1 : 1.3 * 4 / (double)min64(warps, 4);
    return tile * idling * (ceil(waves) + waves);
}

/* Tries the ways to pass the head through shared memory, and keeps the best so far in the task. */
static void try_slabs(const Plan *plan, Task *task, Tiling tiling, double *least) {
    for (int slab = 128; slab >= MMA_SIDE * tiling.warp_columns; slab /= 2)
        for (int resident = 1; resident >= 0; resident--) {
            tiling.resident = resident;
            cut_head(task, &tiling, slab);
            Sweep sweep = add_stages(plan, task, &tiling);
            double cost = estimate(plan, task, &tiling, &sweep);
            if (cost < *least) {
                *least = cost;
                task->tiling = tiling;
            }
        }
}

void tile_attention(Plan *plan, Task *task) {
    Tiling tiling = fix_order_of_sums(plan, task);
    double least = INFINITY;
    for (tiling.warp_m = 1; tiling.warp_m <= 2; tiling.warp_m++)
        for (int warps = tiling.warp_columns; warps <= MAX_WARPS; warps *= 2) {
            tiling.threads = 32 * warps;
            tiling.flat_tile = MMA_SIDE * tiling.warp_m * warps / tiling.warp_columns;
            if (tiling.flat_tile <= 128)
                try_slabs(plan, task, tiling, &least);
        }
    ENSURE(plan->cx, least < INFINITY);
}
