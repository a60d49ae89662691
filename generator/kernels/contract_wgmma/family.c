#include "kernels/contract_wgmma/contract_wgmma.h"

/* With very few output channels, most of a product would be padding. A spread layer's sums are
 * short and stored in f32, so it gains even so, once mma.sync would need a second tile. */
static bool fills_products(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    int too_few = task->narrow.spread ? VECTOR_WIDTH : COLUMN_BLOCK / 2;
    return node->kind == NODE_CONTRACT && takes_wgmma(plan, task) &&
           node->vars[task->channel].size > too_few &&
           (task_row_vars(task) & ~access_vars(node->operands[CONTRACT_WEIGHT]));
}

/* A hint cuts channels where it likes, and blocks of weights cannot be cut. A task that the library
 * has given up keeps the library's packing. */
static bool applies_to_blocks(const Plan *plan, const Task *task) {
    return fills_products(plan, task) && task->node.hint.kind == HINT_NONE && !task->packing.done;
}

static bool applies_to_matrix(const Plan *plan, const Task *task) {
    return fills_products(plan, task) && task->node.linear &&
           (!task->packing.done || reads_matrix(task));
}

static const char *obstacle(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    if (node->kind != NODE_CONTRACT || !plan->target.arch.wgmma || fills_products(plan, task))
        return NULL;
    if (takes_wgmma(plan, task))
        return "its tiles would be mostly padding";
    bool large = count_points(node, all_vars(node)) >= 1e9;
    return large ? "without tf32, products in f32 do without the tensor cores" : NULL;
}

static bool takes_epilogue(const Plan *plan, const Task *task, const Task *map) {
    return task->node.vars[task->channel].size <= MAX_COLUMNS || has_no_row_sum(plan, task, map);
}

static Assessment assess(const Plan *plan, const Task *task) {
    const WgmmaTiles *tiles = task->tiling.detail;
    int rows = PRODUCT_ROWS * tiles->products * (tiles->shared < 0 ? 1 : CONSUMERS);
    int columns = task->tiling.tile[task->channel];
    double weights = (double)patch_tap_count(task) * columns;
    return (Assessment){.tiles = format(plan->cx, "%d x %d tile %s, %d stages", rows, columns,
                                        tiles->shared < 0 ? "in turns" : "shared", tiles->stages),
                        .flops_per_byte = rows * weights / element_cost(task) /
                                          (patch_of(task, &task->tiling).slots + weights),
                        .seconds = 1e-9 * wgmma_contraction_time(plan, task)};
}

const Family contract_wgmma_family = {.name = "contract_wgmma",
                                      .header = "spgen/hopper.h",
                                      .reference = &contract_family,
                                      .sums_as_reference = true,
                                      .applies = applies_to_blocks,
                                      .obstacle = obstacle,
                                      .takes_epilogue = takes_epilogue,
                                      .pack = pack_for_wgmma,
                                      .channel_grain = COLUMN_BLOCK,
                                      .takes_moments = true,
                                      .takes_holes = true,
                                      .loops_over_tiles = true,
                                      .tile = tile_on_wgmma,
                                      .offer = offer_on_wgmma,
                                      .assess = assess,
                                      .describe = describe_on_wgmma,
                                      .write = write_on_wgmma};

/* The same kernels, whose producer's threads gather a stage's weights from a matrix. */
const Family linear_wgmma_family = {.name = "contract_wgmma",
                                    .header = "spgen/hopper.h",
                                    .reference = &contract_family,
                                    .sums_as_reference = true,
                                    .applies = applies_to_matrix,
                                    .takes_epilogue = takes_epilogue,
                                    .pack = pack_as_matrix,
                                    .loops_over_tiles = true,
                                    .tile = tile_on_wgmma,
                                    .offer = offer_on_wgmma,
                                    .assess = assess,
                                    .describe = describe_on_wgmma,
                                    .write = write_on_wgmma};
