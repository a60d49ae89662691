/* What a method costs on an H100, before anything is placed or tiled.
 *
 * Products go at the rates that are fitted to wgmma, for its largest tile, and no faster than
 * memory. Weights count as borrowed, and so as packed in each pass. */
#include "kernels/wgmma.h"
#include "lower/winograd/winograd.h"
#include "plan/taps.h"

enum { MULTIPROCESSORS = 132, TILE_ROWS = 256, TILE_COLUMNS = 192, STEP_BYTES = 32 };

/* Bytes a nanosecond: of a copy, and of a norm's pass, as timed. */
static const double MEMORY_RATE = 3000, PASS_RATE = 2700;

/* A guess, since packing reads scattered elements; and as timed for a sum without vectors. */
static const double PACKING_RATE = 1000, SUMMING_RATE = 300;

/* For each column of a product in 16 bits, of which the other consumer hides about a third. */
static const double STORE_TIME = 2.5;

/* A launch that has next to nothing to do. */
static const double AUDIT_TIME = 3000;

/* The latency of a halo over NVLink. */
static const double HALO_TIME = 10000;

/* Of a pass between two products: a usual cost of its margins, and the tile that it has room for.
 */
static const double WITH_MARGINS = 1.07;
enum { MAX_JOINED_ELEMENTS = 8192 };

/* One rank's part of a launch. */
typedef struct {
    double rows, padded_rows, groups, taps, patch_taps;
    double positions, columns, depth;
    int chunks;
} Sizes;

/* Ranks usually split the outermost axis of a picture. */
static int split_var(const Task *task) {
    Vars vars = task_row_vars(task) & ~var_set(task->stream.var);
    int second = last_var(vars & ~var_set(last_var(vars)));
    return second >= 0 && task->node.vars[second].letter != 'N' ? second : last_var(vars);
}

/* A product covers 8 x 8 rows of the last two axes, or 64 of the last. */
static double padding_factor(int64_t down, int64_t across) {
    int64_t covered =
        min64(round_up(down, 8) * round_up(across, 8), down * round_up(across, PRODUCT_ROWS));
    return (double)covered / (double)(down * across);
}

static int64_t chunk_size(const Plan *plan, const Task *task, int var) {
    return var == task->stream.var ? max64(longest_chunk(plan, task->stream.clock), 1)
                                   : task->node.vars[var].size;
}

/* How many a launch takes, if batch_small_layers() has the layer run ahead. */
static int chunks_at_once(const Plan *plan, const Task *task, int ranks) {
    double rows = 1.0 / ranks;
    FOR_EACH_VAR (var, task_row_vars(task))
        rows *= (double)chunk_size(plan, task, var);
    int chunks = 1;
    while (task->stream.var >= 0 && chunks < min64(MOST_CHUNKS, plan->calls) &&
           chunks * rows < FULL_ROWS)
        chunks *= 2;
    return chunks;
}

static Sizes sizes_of(const Plan *plan, const Task *task, const TiledAxes *axes, int ranks) {
    const Node *node = &task->node;
    Sizes sizes = {.rows = 1,
                   .groups = tile_products(axes),
                   .taps = 1,
                   .patch_taps = 1,
                   .columns = (double)node->vars[task->channel].size,
                   .depth = (double)node->vars[depth_var(node)].size};
    int64_t chunks = sizes.chunks = chunks_at_once(plan, task, ranks);
    int64_t down = 1;
    int64_t across = 1;
    FOR_EACH_VAR (var, task_row_vars(task)) {
        int64_t size = chunk_size(plan, task, var) * (var == task->stream.var ? chunks : 1);
        const TiledAxis *tiled = tiled_along(axes, var);
        down = across;
        across = ceil_div(ceil_div(size, tiled ? tiled->outputs : 1),
                          var == split_var(task) ? ranks : 1);
        sizes.rows *= (double)across;
    }
    FOR_EACH_VAR (tap, tap_vars(node)) {
        int var = task->slides[tap].var;
        double taps = tiled_along(axes, var) ? 1 : (double)node->vars[tap].size;
        sizes.taps *= taps;
        sizes.patch_taps *= var >= split_var(task) ? taps : 1;
    }
    sizes.padded_rows = sizes.rows * padding_factor(down, across);
    sizes.positions = sizes.rows * tile_positions(axes);
    return sizes;
}

static double weight_count(Sizes sizes) {
    return sizes.groups * sizes.taps * sizes.depth * sizes.columns;
}

static double contraction_time(Sizes sizes, int factor_bytes, int result_bytes) {
    double steps = sizes.taps * ceil(sizes.depth * factor_bytes / STEP_BYTES);
    double copied = STEP_BYTES * (1.0 / TILE_COLUMNS / sizes.patch_taps + 1.0 / TILE_ROWS);
    double step = product_time(TILE_COLUMNS) / TILE_COLUMNS + copy_time(PRODUCT_ROWS * copied);
    double columns =
        sizes.groups * sizes.padded_rows / PRODUCT_ROWS * 32 * ceil(sizes.columns / 32);
    double arithmetic = columns * (steps * step + STORE_TIME * result_bytes / 2) / MULTIPROCESSORS;
    double bytes =
        sizes.groups * sizes.rows * (sizes.depth * factor_bytes + sizes.columns * result_bytes) +
        weight_count(sizes) * factor_bytes;
    return WGMMA_LAUNCH_TIME + fmax(arithmetic, bytes / MEMORY_RATE);
}

/* Of the products that full chunks would take, which matters in a short clip. A stream's first tile
 * may be mostly empty. Taps that meet padding in time are skipped unless they are in the patch,
 * but among many ranks frames seldom get the launches of their own that this takes. */
static double share_made(const Plan *plan, const Task *task, const TiledAxes *axes, int ranks) {
    const TiledAxis *streamed = tiled_along(axes, task->stream.var);
    if (streamed)
        return (double)(tile_count(*streamed) * streamed->outputs) / (double)streamed->size;
    Vars taps = tap_vars(&task->node);
    bool skips = axes->count != 1 && ranks == 1 && __builtin_popcount(taps) == 3;
    int var = skips ? task->slides[first_var(taps)].var : -1;
    if (var < 0 || tiled_along(axes, var))
        return 1;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    int64_t frames = task->node.vars[var].size;
    int64_t window = span_length(vars[first_var(taps)]);
    int64_t made = frames * window;
    for (int64_t frame = 0; frame < min64(frames, window); frame++) {
        vars[var] = (Span){frame, frame + 1};
        made -= window - span_length(live_taps(task, first_var(taps), vars));
    }
    return (double)made / (double)(frames * window);
}

static double pass_time(double bytes) {
    return WGMMA_LAUNCH_TIME + bytes / PASS_RATE;
}

/* Five tasks find the scales, and two of them read the weights, one in vectors. A stream packs its
 * weights once for all its calls. */
static double preparing_time(const Plan *plan, const Task *task, Sizes sizes, DType factors) {
    const Tensor *weight = task->node.operands[CONTRACT_WEIGHT]->tensor;
    double stored = (double)shape_elements(&weight->shape) * dtype_bytes(weight->dtype);
    double more = weight_count(sizes) * dtype_bytes(factors) - stored;
    return (5 * WGMMA_LAUNCH_TIME + stored / SUMMING_RATE + stored / PASS_RATE +
            fmax(more, 0) / PACKING_RATE) *
           sizes.chunks / (double)max64(plan->calls, 1);
}

static bool reads_result(const Expr *expr, const Task *task) {
    return expr->access ? node_find_store(&task->node, expr->access->tensor) >= 0
                        : expr->args[0] && reads_result(expr->args[0], task);
}

Sequel sequel_of(const Plan *plan, const Task *task) {
    FOR_EACH (entry, plan->graph.nodes) {
        const Node *node = *entry;
        if (node->fold == FOLD_MOMENTS && reads_result(node->terms[0], task))
            return SEQUEL_MOMENTS;
        if (node->normalised.value && !task_has_row_sum(plan->cx, task) &&
            reads_result(node->normalised.value, task))
            return SEQUEL_NORM_PASS;
    }
    return SEQUEL_OTHER;
}

/* Whether join_transforms() would take two such layers in a row, on one GPU. */
static bool may_join(const Plan *plan, const Task *task, const TiledAxes *axes) {
    for (const TiledAxis *axis = axes->along; axis < axes->along + axes->count; axis++)
        if (axis->var == task->stream.var ? longest_chunk(plan, task->stream.clock) > axis->outputs
                                          : axis->var != last_var(task_row_vars(task)))
            return false;
    return tile_positions(axes) * task->node.vars[task->channel].size <= MAX_JOINED_ELEMENTS;
}

static double transforms_time(const Plan *plan, const Task *task, const Method *method,
                              Setting setting, Sizes sizes) {
    bool moments = setting.sequel == SEQUEL_MOMENTS;
    const TiledAxis *streamed = tiled_along(&method->axes, task->stream.var);
    double kept = streamed ? (double)KEPT_FRAMES / streamed->outputs : 0;
    double input = sizes.positions * sizes.depth * dtype_bytes(method->input);
    double result = sizes.positions * sizes.columns * dtype_bytes(task->node.dtype);
    double bytes = sizes.groups * sizes.rows *
                       (sizes.depth * dtype_bytes(method->factors) +
                        sizes.columns * dtype_bytes(method->products)) +
                   result * (task->node.store_count + count_epilogue_loads(task) + moments);
    if (setting.among_its_like && !moments && may_join(plan, task, &method->axes))
        return pass_time(WITH_MARGINS * (bytes + (2 * kept - 1) * input));
    return WGMMA_LAUNCH_TIME + pass_time(bytes + (1 + kept) * input);
}

/* The scaled input takes the input's place, unless others read that too. */
static double scaling_time(const Plan *plan, const Task *task, const Method *method, Sizes sizes) {
    const Tensor *input = task->node.operands[CONTRACT_INPUT]->tensor;
    int spared = buffer_of(plan, input)->readers > 1 ? 0 : dtype_bytes(input->dtype);
    return sizes.positions * sizes.depth * (dtype_bytes(method->input) - spared) / PASS_RATE;
}

/* A contraction hides its halo behind its core, if it has tiles besides those at its two edges. An
 * input transform has no core. An audit runs while a product waits. */
static double waiting_time(const Task *task, const Method *method, int ranks) {
    int var = split_var(task);
    double audit = method ? AUDIT_TIME : 0;
    if (ranks == 1 || var < 0)
        return audit;
    if (method && tiled_along(&method->axes, var))
        return HALO_TIME + audit;
    bool has_core = ceil_div(task->node.vars[var].size, ranks) > 2 * 8;
    return has_core ? audit : HALO_TIME;
}

double method_time(const Plan *plan, const Task *task, const Method *method, Setting setting) {
    int bytes = dtype_bytes(task->node.dtype);
    const TiledAxes *axes = method ? &method->axes : &(TiledAxes){0};
    Sizes sizes = sizes_of(plan, task, axes, setting.ranks);
    double after = axes->count ? transforms_time(plan, task, method, setting, sizes)
                   : setting.sequel == SEQUEL_NORM_PASS
                       ? pass_time(2 * sizes.positions * sizes.columns * bytes)
                       : 0;
    double time = (setting.steady ? 1 : share_made(plan, task, axes, setting.ranks)) *
                  contraction_time(sizes, method ? dtype_bytes(method->factors) : bytes,
                                   method ? dtype_bytes(method->products) : bytes);
    if (method)
        time += scaling_time(plan, task, method, sizes) +
                preparing_time(plan, task, sizes, method->factors);
    return (time + after + waiting_time(task, method, setting.ranks)) / sizes.chunks;
}
