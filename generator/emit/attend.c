/* Attention and its gradients. plan/sweep.h describes the loop. */
#include "emit/attend.h"

#include <inttypes.h>
#include <math.h>

enum { LOG_SUM = 4, DELTA = 5 }; /* operands of the gradients */

static const Node *node_of(const Kernel *kernel) {
    return &kernel->task->node;
}

/* Where each step of the tensor cores starts in a slab, in bytes. */
static const char *step_offsets(const Kernel *kernel, int lines) {
    int planes = kernel->task->tiling.score_slab * dtype_bytes(kernel->plan->graph.dtype) / 16;
    int64_t *offsets = NEW_ARRAY(kernel->cx, int64_t, planes / 2);
    for (int step = 0; step < planes / 2; step++)
        offsets[step] = (int64_t)step * 2 * (lines + COPY_PADDING) * 16;
    return spell_numbers(kernel->cx, offsets, planes / 2);
}

static const char *product_text(Kernel *kernel, const Sweep *sweep, const Product *product) {
    Bindings *bindings = &kernel->bindings;
    bool opens_stage = product->copied && (product == sweep->products || product->first_step);
    int first = product->first_step + kernel->task->tiling.stages - 1;
    bind_text(bindings, "fetch",
              attend_fetch(kernel, sweep, (Span){first, first + product->slabs}));
    bind_number(bindings, "number", product->number);
    bind_number(bindings, "slab", product->slab);
    bind_number(bindings, "slabs", product->slabs);
    bind_number(bindings, "first_step", product->first_step);
    bind_number(bindings, "offset", product->offset);
    bind_number(bindings, "own_offset", product->own_offset);
    bind_text(bindings, "advance", opens_stage ? render("attend_advance.cu.in", bindings) : "");
    if (product->own >= 0)
        return render("attend_score.cu.in", bindings);
    bind_text(bindings, "weigh_mma", render("attend_weigh_mma.cu.in", bindings));
    return render("attend_weigh.cu.in", bindings);
}

static const char *products_text(Kernel *kernel, const Sweep *sweep, int first, int count) {
    Text code = {.cx = kernel->cx};
    for (int i = first; i < first + count; i++)
        text_join(&code, "\n", product_text(kernel, sweep, &sweep->products[i]));
    return text_string(&code);
}

/* A row's place in the whole sequence. */
static const char *row_position(const Kernel *kernel) {
    const Attention *attention = &node_of(kernel)->attention;
    Context *cx = kernel->cx;
    const Index *position = index_const(cx, 0);
    for (int i = 0; i < attention->sequence_count; i++) {
        int var = attention->sequence[i];
        position =
            index_combine(cx, node_of(kernel)->vars[var].size, position, 1, index_var(cx, var));
    }
    return kernel_index(kernel, position, kernel->names);
}

/* How many of this launch's tokens come before `limit` in the whole sequence. */
static const char *tokens_before_limit(const Kernel *kernel) {
    const Node *node = node_of(kernel);
    Context *cx = kernel->cx;
    uint32_t vars = sweep_token_vars(node);
    const char *before = "0";
    uint32_t faster = 0;
    int64_t unit = 1;
    bool whole = true;
    for (int var = node->var_count - 1; var >= 0; var--) {
        if (!(vars >> var & 1U))
            continue;
        int64_t size = node->vars[var].size;
        const char *digit = unit > 1 ? format(cx, "limit / %" PRId64, unit) : "limit";
        if (vars & ((1U << var) - 1))
            digit = format(cx, "%s %% %" PRId64, digit, size);
        before = format(cx, "sp_points_before(%s, %s, %s, %s, %s)", digit, kernel_lo(kernel, var),
                        kernel_hi(kernel, var), kernel_count(kernel, faster, false), before);
        whole &= kernel_is_fixed(kernel, var) && kernel->ranges[var].hi == size;
        faster |= 1U << var;
        unit *= size;
    }
    return whole ? "sp_least(limit, token_count)" : before;
}

static void bind_mask(Kernel *kernel) {
    const Node *node = node_of(kernel);
    Bindings *bindings = &kernel->bindings;
    uint32_t vars = sweep_token_vars(node);
    int64_t tokens = 1;
    bool fixed = true;
    for (int var = 0; var < node->var_count; var++)
        if (vars >> var & 1U) {
            tokens *= kernel->task->work.along[var]->spans[0].hi;
            fixed &= kernel_is_fixed(kernel, var);
        }
    bind_number(bindings, "whole_tiles", fixed && tokens % kernel->task->tiling.key_tile == 0);
    bind_number(bindings, "run", node->attention.causal_run);
    bind_text(bindings, "row_position", row_position(kernel));
    bind_text(bindings, "tokens_before_limit", tokens_before_limit(kernel));
}

/* A positive scale keeps the order of the scores, so it can wait for the exponential. */
static void bind_scale(Kernel *kernel) {
    double scale = node_of(kernel)->attention.scale;
    bool deferred = scale > 0x1p-100;
    const char *text = spell_real(kernel->cx, scale, false);
    bind_text(&kernel->bindings, "scale", text);
    bind_text(&kernel->bindings, "early_scale", deferred ? "" : text);
    bind_text(&kernel->bindings, "to_base2",
              spell_real(kernel->cx, (deferred ? scale : 1) * M_LOG2E, false));
}

static void bind_reference(Kernel *kernel, const char *name, const Access *access) {
    Reference reference = kernel_reference(kernel, access, kernel->names);
    ENSURE(kernel->cx, !reference.inside[0]);
    bind_text(&kernel->bindings, name, reference.address);
    bind_text(&kernel->bindings, format(kernel->cx, "%s_type", name), reference.dtype);
}

static void bind_rows(Kernel *kernel) {
    const Node *node = node_of(kernel);
    Bindings *bindings = &kernel->bindings;
    uint32_t rows = sweep_row_vars(node);
    uint32_t batch = ((1U << node->free_count) - 1) & ~rows & ~(1U << kernel->task->lane);
    bind_text(bindings, "batch_vars", kernel_unflatten(kernel, batch, "batch"));
    bind_text(bindings, "row_count", kernel_count(kernel, rows, false));
    bind_text(bindings, "row_vars", kernel_unflatten(kernel, rows, "row"));
    bind_text(bindings, "token_count", kernel_count(kernel, sweep_token_vars(node), false));
    bind_text(bindings, "noted_vars", kernel_unflatten(kernel, sweep_token_vars(node), "token"));
    bind_text(bindings, "member", kernel->names[node->free_count]);
    bind_text(bindings, "member_lo", kernel_lo(kernel, node->free_count));
    bind_text(bindings, "member_hi", kernel_hi(kernel, node->free_count));
    bind_text(bindings, "second_out", "");
    for (int i = 0; i < node->store_count; i++)
        bind_reference(kernel, i ? "second_out" : "out", node->stores[i].access);
    if (node->attention.pass != ATTEND_FORWARD) {
        bind_reference(kernel, "log_sum", node->operands[LOG_SUM]);
        bind_reference(kernel, "delta", node->operands[DELTA]);
    }
}

static void bind_tiling(Kernel *kernel, const Sweep *sweep) {
    const Task *task = kernel->task;
    const Tiling *tiling = &task->tiling;
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {
        {"forward", task->node.attention.pass == ATTEND_FORWARD},
        {"of_keys", task->node.attention.pass == ATTEND_KEY_GRADIENT},
        {"m", tiling->warp_m},
        {"n", tiling->warp_n},
        {"warp_columns", tiling->warp_columns},
        {"rows", tiling->flat_tile},
        {"tokens", tiling->key_tile},
        {"columns", tiling->tile[task->lane]},
        {"result_size", task->node.vars[task->lane].size},
        {"result_slab", tiling->result_slab},
        {"resident", tiling->resident},
        {"stages", tiling->stages},
        {"padding", COPY_PADDING},
        {"weight_pitch", tiling->flat_tile + WEIGHT_PADDING},
        {"score_count", sweep->score_count},
        {"result_count", sweep->result_count},
        {"steps", sweep->steps},
        {"exchanges", sweep->exchanges},
        {"stages_offset", sweep->stages_offset},
        {"stage_bytes", sweep->stage_bytes},
        {"weights_offset", sweep->weights_offset},
        {"weights_bytes", sweep->weights_bytes},
        {"notes_offset", sweep->notes_offset},
    };
    for (int i = 0; i < COUNT_OF(numbers); i++)
        bind_number(&kernel->bindings, numbers[i].name, numbers[i].value);
    bind_text(&kernel->bindings, "row_offsets", step_offsets(kernel, tiling->flat_tile));
    bind_text(&kernel->bindings, "token_offsets", step_offsets(kernel, tiling->key_tile));
}

static const char *describe(const Kernel *kernel, const Sweep *sweep) {
    const Tiling *tiling = &kernel->task->tiling;
    bool of_keys = node_of(kernel)->attention.pass == ATTEND_KEY_GRADIENT;
    return format(kernel->cx,
                  "A block computes %d %s by %d channels. It meets the %s %d at a time, in %d "
                  "step%s through a ring of %d stages.",
                  tiling->flat_tile, of_keys ? "keys" : "queries", tiling->tile[kernel->task->lane],
                  of_keys ? "queries" : "keys", tiling->key_tile, sweep->steps,
                  sweep->steps > 1 ? "s" : "", tiling->stages);
}

const char *emit_attention(Kernel *kernel) {
    const Tiling *tiling = &kernel->task->tiling;
    Bindings *bindings = &kernel->bindings;
    Sweep sweep = sweep_of(kernel->task, tiling);
    bool forward = node_of(kernel)->attention.pass == ATTEND_FORWARD;
    bind_text(bindings, "about", describe(kernel, &sweep));
    bind_tiling(kernel, &sweep);
    bind_rows(kernel);
    bind_mask(kernel);
    bind_scale(kernel);
    bind_text(bindings, "resident_copies", attend_resident_copies(kernel, &sweep));
    bind_text(bindings, "first_fetch", attend_fetch(kernel, &sweep, (Span){0, tiling->stages - 1}));
    bind_text(bindings, "score", products_text(kernel, &sweep, 0, sweep.score_count));
    bind_text(bindings, "weigh",
              products_text(kernel, &sweep, sweep.score_count, sweep.result_count));
    bind_text(bindings, "scores_to_weights",
              render(forward ? "attend_softmax.cu.in" : "attend_gradient.cu.in", bindings));
    bind_text(bindings, "store", render("attend_store.cu.in", bindings));
    return render("attend.cu.in", bindings);
}
