/* Where the products of a sweep find their operands in shared memory. */
#include "kernels/attend/attend.h"

typedef struct {
    int score_count;
    int own[2], scored[2], weighted[2];
} Roles;

static const Roles roles_by_pass[] = {
    [ATTEND_FORWARD] = {1, {ATTEND_QUERY}, {ATTEND_KEY}, {ATTEND_VALUE}},
    [ATTEND_QUERY_GRADIENT] = {2,
                               {ATTEND_QUERY, ATTEND_GRADIENT},
                               {ATTEND_KEY, ATTEND_VALUE},
                               {ATTEND_KEY}},
    [ATTEND_KEY_GRADIENT] = {2,
                             {ATTEND_KEY, ATTEND_VALUE},
                             {ATTEND_QUERY, ATTEND_GRADIENT},
                             {ATTEND_QUERY, ATTEND_GRADIENT}},
};

int sweep_result_count(const Node *node) {
    return node->attention.pass == ATTEND_KEY_GRADIENT ? node->store_count : 1;
}

static int64_t tile_bytes(const Node *node, int pitch, int64_t channels) {
    return pitch * channels * dtype_bytes(node->operands[ATTEND_QUERY]->tensor->dtype);
}

/* A gradient weights the same tokens that it scores. If a slab is their whole head, one stage holds
 * both operands and serves all the products. */
static bool fits_one_stage(const Task *task, const AttendTiles *tiles) {
    const Node *node = &task->node;
    return node->attention.pass != ATTEND_FORWARD && tiles->resident &&
           tiles->score_slab >= node->vars[task->channel].size &&
           tiles->result_slab == tiles->score_slab && tiles->warps.columns == 1;
}

static void list_products(Sweep *sweep, const Task *task, const AttendTiles *tiles) {
    const Node *node = &task->node;
    const Roles *roles = &roles_by_pass[node->attention.pass];
    int depth = (int)node->vars[depth_var(node)].size;
    sweep->score_count = roles->score_count;
    sweep->result_count = sweep_result_count(node);
    for (int i = 0; i < sweep->score_count; i++)
        sweep->products[i] = (Product){.operand = roles->scored[i],
                                       .own = roles->own[i],
                                       .number = i,
                                       .head_size = depth,
                                       .slab = tiles->score_slab,
                                       .slabs = (int)ceil_div(depth, tiles->score_slab)};
    for (int i = 0; i < sweep->result_count; i++)
        sweep->products[sweep->score_count + i] =
            (Product){.operand = roles->weighted[i],
                      .own = -1,
                      .number = i,
                      .head_size = (int)node->vars[task->channel].size,
                      .slab = tiles->result_slab,
                      .slabs = tiles->columns / tiles->result_slab};
}

static void place_products(Sweep *sweep, const Task *task, const AttendTiles *tiles) {
    bool together = fits_one_stage(task, tiles);
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++) {
        Product *product = &sweep->products[i];
        int64_t end = tile_bytes(&task->node, tiles->tokens + COPY_PADDING, product->slab);
        int64_t own = tile_bytes(&task->node, tiles->rows + COPY_PADDING, product->slab);
        product->copied = !together || product->own >= 0;
        product->first_step = together ? 0 : sweep->steps;
        product->offset = together ? (int)end * product->number : 0;
        end += product->offset;
        if (product->own >= 0 && tiles->resident) {
            product->own_offset = sweep->stages_offset;
            sweep->stages_offset += own * product->slabs;
        } else if (product->own >= 0) {
            product->own_offset = end;
            end += own;
        }
        sweep->steps = product->first_step + product->slabs;
        sweep->stage_bytes = max64(sweep->stage_bytes, end);
    }
}

/* Forward: a float for each warp that shares a row. Key gradient: two for each token of two tiles.
 */
static int note_count(const Node *node, const AttendTiles *tiles) {
    if (node->attention.pass == ATTEND_KEY_GRADIENT)
        return 4 * tiles->tokens;
    bool shared_rows = node->attention.pass == ATTEND_FORWARD && tiles->warps.columns > 1;
    return shared_rows ? tiles->rows * tiles->warps.columns : 0;
}

/* The first and last tiles may overhang. Rounding lets lengths that are alike share a kernel. */
static int64_t seen_bytes(const Task *task, const AttendTiles *tiles) {
    int64_t keys = 1;
    FOR_EACH_VAR (var, other_token_vars(&task->node))
        keys *= cut_longest(task->place.work.along[var]);
    return round_up(ceil_div(keys + 2 * tiles->tokens, 8), 256);
}

Sweep sweep_of(const Task *task, const AttendTiles *tiles) {
    const Node *node = &task->node;
    Sweep sweep = {.exchanges = tiles->warps.columns > 1 ||
                                node->operands[ATTEND_QUERY]->tensor->dtype == DTYPE_F32};
    list_products(&sweep, task, tiles);
    place_products(&sweep, task, tiles);
    sweep.weights_offset = sweep.stages_offset + tiles->stages * sweep.stage_bytes;
    if (sweep.exchanges)
        sweep.weights_bytes = tile_bytes(node, tiles->rows + WEIGHT_PADDING, tiles->tokens);
    sweep.notes_offset = sweep.weights_offset + sweep.result_count * sweep.weights_bytes;
    sweep.seen_offset = sweep.notes_offset + note_count(node, tiles) * (int64_t)sizeof(float);
    sweep.bytes = sweep.seen_offset + (keeps_seen_keys(node) ? seen_bytes(task, tiles) : 0);
    return sweep;
}
