#include "plan/sweep.h"

#include "base/arithmetic.h"

enum { QUERY, KEY, VALUE, GRADIENT };

typedef struct {
    int score_count;
    int own[2], scored[2], weighted[2];
} Roles;

static const Roles roles_by_pass[] = {
    [ATTEND_FORWARD] = {1, {QUERY}, {KEY}, {VALUE}},
    [ATTEND_QUERY_GRADIENT] = {2, {QUERY, GRADIENT}, {KEY, VALUE}, {KEY}},
    [ATTEND_KEY_GRADIENT] = {2, {KEY, VALUE}, {QUERY, GRADIENT}, {QUERY, GRADIENT}},
};

int sweep_result_count(const Node *node) {
    return node->attention.pass == ATTEND_KEY_GRADIENT ? node->store_count : 1;
}

/* Partial sums add free variables only after these, so their numbers hold. */
uint32_t sweep_row_vars(const Node *node) {
    uint32_t vars = 0;
    for (int i = 0; i < node->attention.sequence_count; i++)
        vars |= 1U << node->attention.sequence[i];
    return vars;
}

uint32_t sweep_token_vars(const Node *node) {
    int first = node->free_count + (node->attention.pass == ATTEND_KEY_GRADIENT);
    return (1U << (node->var_count - 1)) - (1U << first);
}

static int64_t tile_bytes(const Node *node, int pitch, int64_t channels) {
    return pitch * channels * dtype_bytes(node->operands[QUERY]->tensor->dtype);
}

/* A gradient weights the same tokens that it scores. If a slab is their whole head, one stage holds
 * both operands and serves all the products. */
static bool fits_one_stage(const Task *task, const Tiling *tiling) {
    const Node *node = &task->node;
    return node->attention.pass != ATTEND_FORWARD && tiling->resident &&
           tiling->score_slab >= node->vars[task->lane].size &&
           tiling->result_slab == tiling->score_slab && tiling->warp_columns == 1;
}

static void list_products(Sweep *sweep, const Task *task, const Tiling *tiling) {
    const Node *node = &task->node;
    const Roles *roles = &roles_by_pass[node->attention.pass];
    int depth = (int)node->vars[node->var_count - 1].size;
    sweep->score_count = roles->score_count;
    sweep->result_count = sweep_result_count(node);
    for (int i = 0; i < sweep->score_count; i++)
        sweep->products[i] = (Product){.operand = roles->scored[i],
                                       .own = roles->own[i],
                                       .number = i,
                                       .head_size = depth,
                                       .slab = tiling->score_slab,
                                       .slabs = (int)ceil_div(depth, tiling->score_slab)};
    for (int i = 0; i < sweep->result_count; i++)
        sweep->products[sweep->score_count + i] =
            (Product){.operand = roles->weighted[i],
                      .own = -1,
                      .number = i,
                      .head_size = (int)node->vars[task->lane].size,
                      .slab = tiling->result_slab,
                      .slabs = tiling->tile[task->lane] / tiling->result_slab};
}

static void place_products(Sweep *sweep, const Task *task, const Tiling *tiling) {
    bool together = fits_one_stage(task, tiling);
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++) {
        Product *product = &sweep->products[i];
        int64_t end = tile_bytes(&task->node, tiling->key_tile + COPY_PADDING, product->slab);
        int64_t own = tile_bytes(&task->node, tiling->flat_tile + COPY_PADDING, product->slab);
        product->copied = !together || product->own >= 0;
        product->first_step = together ? 0 : sweep->steps;
        product->offset = together ? (int)end * product->number : 0;
        end += product->offset;
        if (product->own >= 0 && tiling->resident) {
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
static int note_count(const Node *node, const Tiling *tiling) {
    if (node->attention.pass == ATTEND_KEY_GRADIENT)
        return 4 * tiling->key_tile;
    bool shared_rows = node->attention.pass == ATTEND_FORWARD && tiling->warp_columns > 1;
    return shared_rows ? tiling->flat_tile * tiling->warp_columns : 0;
}

Sweep sweep_of(const Task *task, const Tiling *tiling) {
    const Node *node = &task->node;
    Sweep sweep = {.exchanges = tiling->warp_columns > 1 ||
                                node->operands[QUERY]->tensor->dtype == DTYPE_F32};
    list_products(&sweep, task, tiling);
    place_products(&sweep, task, tiling);
    sweep.weights_offset = sweep.stages_offset + tiling->stages * sweep.stage_bytes;
    if (sweep.exchanges)
        sweep.weights_bytes =
            tile_bytes(node, tiling->flat_tile + WEIGHT_PADDING, tiling->key_tile);
    sweep.notes_offset = sweep.weights_offset + sweep.result_count * sweep.weights_bytes;
    sweep.bytes = sweep.notes_offset + note_count(node, tiling) * (int64_t)sizeof(float);
    return sweep;
}
