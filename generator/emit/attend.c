/* Attention and its gradients. plan/sweep.h describes the loop. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "emit/kernel.h"
#include "plan/sweep.h"

enum { LOG_SUM = 4, DELTA = 5 }; /* operands of the gradients */

/* Lines of one operand on their way to shared memory, with the C expressions that place them. */
typedef struct {
    int operand;
    bool own;
    int channels;
    const char *first_channel, *to;
} Copy;

static const Node *node_of(const Kernel *kernel) {
    return &kernel->task->node;
}

/* Whether the access moves by one stride from each token to the next, across all of `vars`. */
static bool is_evenly_spaced(const Kernel *kernel, const Access *access, uint32_t vars) {
    const Buffer *buffer = buffer_of(kernel->plan, access->tensor);
    int64_t next_stride = 0;
    for (int var = node_of(kernel)->var_count - 1; var >= 0; var--) {
        if (!(vars >> var & 1U))
            continue;
        int found = -1;
        for (int axis = 0; axis < access->tensor->shape.rank; axis++) {
            if (!index_uses(access->index[axis], var))
                continue;
            if (found >= 0 || access->index[axis]->kind != INDEX_VAR)
                return false;
            found = axis;
        }
        if (found < 0 || !kernel_is_fixed(kernel, var) || buffer->period[found] ||
            !buffer->stride[found] || access->tensor->shape.size[found] == 1 ||
            (next_stride && buffer->stride[found] != next_stride))
            return false;
        next_stride = buffer->stride[found] * kernel->task->work.along[var]->spans[0].hi;
    }
    return true;
}

/* Declares the variables of `token`. Where the access allows, the fastest one runs on past its end
 * instead, which saves the divisions. */
static const char *locate_token(const Kernel *kernel, const Access *access, uint32_t vars,
                                const char **names) {
    if (!is_evenly_spaced(kernel, access, vars))
        return kernel_unflatten(kernel, vars, "token");
    for (int var = 0; var < node_of(kernel)->var_count; var++)
        if (vars >> var & 1U)
            names[var] = vars >> var == 1 ? "token" : "0";
    return "";
}

static const char *copy_text(Kernel *kernel, const Product *product, Copy copy) {
    const Task *task = kernel->task;
    const Node *node = &task->node;
    Bindings *bindings = &kernel->bindings;
    const Access *access = node->operands[copy.operand];
    uint32_t vars = copy.own ? sweep_row_vars(node) : sweep_token_vars(node);
    const char *names[MAX_VARS];
    memcpy(names, kernel->names, sizeof names);
    names[task->lane] = names[node->var_count - 1] = "channel";
    bind_text(bindings, "token_vars", locate_token(kernel, access, vars, names));
    Reference source = kernel_reference(kernel, access, names);
    bind_text(bindings, "source", source.address);
    bind_text(bindings, "wanted",
              both(kernel->cx, copy.own ? "token < row_count" : "token < end", source.inside));
    bind_text(bindings, "first_token", copy.own ? "first_row" : "first_ahead");
    bind_text(bindings, "first_channel", copy.first_channel);
    bind_text(bindings, "to", copy.to);
    bind_number(bindings, "lines", copy.own ? task->tiling.flat_tile : task->tiling.key_tile);
    bind_number(bindings, "channels", copy.channels);
    bind_number(bindings, "head_size", product->head_size);
    bind_number(bindings, "ragged", product->head_size % (product->slab * product->slabs));
    return render("attend_copy.cu.in", bindings);
}

static const char *plus(Context *cx, const char *base, int64_t offset) {
    return offset ? format(cx, "%s + %" PRId64, base, offset) : base;
}

static const char *resident_copies(Kernel *kernel, const Sweep *sweep) {
    Text code = {.cx = kernel->cx};
    for (int i = 0; i < sweep->score_count && kernel->task->tiling.resident; i++) {
        const Product *product = &sweep->products[i];
        Copy copy = {product->own, true, product->slab * product->slabs, "",
                     plus(kernel->cx, "shared", product->own_offset)};
        text_add(&code, copy_text(kernel, product, copy));
    }
    return text_string(&code);
}

/* The copies for step number `ahead` of a tile, which is one of this product's. */
static const char *slab_copies(Kernel *kernel, const Product *product) {
    Context *cx = kernel->cx;
    const char *slab =
        product->first_step ? format(cx, "(ahead - %d)", product->first_step) : "ahead";
    const char *first = product->slabs > 1 ? format(cx, "%s * %d + ", slab, product->slab) : "";
    Copy copy = {product->operand, false, product->slab,
                 product->own < 0 ? format(cx, "C0 + %s", first) : first,
                 plus(cx, "free_stage", product->offset)};
    const char *code = copy_text(kernel, product, copy);
    if (product->own < 0 || kernel->task->tiling.resident)
        return code;
    copy = (Copy){product->own, true, product->slab, first,
                  plus(cx, "free_stage", product->own_offset)};
    return format(cx, "%s%s", code, copy_text(kernel, product, copy));
}

/* How many of the steps in `span`, which go on into later tiles, are the product's. */
static int64_t steps_among(const Sweep *sweep, const Product *product, Span span) {
    int64_t count = 0;
    for (int64_t tile = 0; tile < span.hi; tile += sweep->steps) {
        int64_t first = tile + product->first_step;
        count += max64(min64(span.hi, first + product->slabs) - max64(span.lo, first), 0);
    }
    return product->copied ? count : 0;
}

/* Starts the copies for step `next`, which lies in `span`, counted from the start of `tile`. */
static const char *fetch_text(Kernel *kernel, const Sweep *sweep, Span span) {
    Bindings *bindings = &kernel->bindings;
    Text code = {.cx = kernel->cx};
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++) {
        const Product *product = &sweep->products[i];
        int64_t count = steps_among(sweep, product, span);
        if (!count)
            continue;
        bind_text(bindings, "copies", slab_copies(kernel, product));
        bind_number(bindings, "always", count == span.hi - span.lo);
        bind_number(bindings, "from_step", product->first_step);
        bind_number(bindings, "to_step", product->first_step + product->slabs);
        text_add(&code, render("attend_choice.cu.in", bindings));
    }
    bind_text(bindings, "choices", text_string(&code));
    return render("attend_fetch.cu.in", bindings);
}

/* The bytes from each step of the tensor cores, or of four FMAs, to the first in a slab. */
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
              opens_stage ? fetch_text(kernel, sweep, (Span){first, first + product->slabs}) : "");
    bind_number(bindings, "number", product->number);
    bind_number(bindings, "slab", product->slab);
    bind_number(bindings, "slabs", product->slabs);
    bind_number(bindings, "first_step", product->first_step);
    bind_number(bindings, "offset", product->offset);
    bind_number(bindings, "own_offset", product->own_offset);
    bind_text(bindings, "advance", render("attend_advance.cu.in", bindings));
    return render(product->own < 0 ? "attend_weigh.cu.in" : "attend_score.cu.in", bindings);
}

static const char *products_text(Kernel *kernel, const Sweep *sweep, int first, int count) {
    Text code = {.cx = kernel->cx};
    for (int i = first; i < first + count; i++)
        text_add(&code, product_text(kernel, sweep, &sweep->products[i]));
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
    bind_text(bindings, "resident_copies", resident_copies(kernel, &sweep));
    bind_text(bindings, "first_fetch", fetch_text(kernel, &sweep, (Span){0, tiling->stages - 1}));
    bind_text(bindings, "score", products_text(kernel, &sweep, 0, sweep.score_count));
    bind_text(bindings, "weigh",
              products_text(kernel, &sweep, sweep.score_count, sweep.result_count));
    bind_text(bindings, "scores_to_weights",
              render(forward ? "attend_softmax.cu.in" : "attend_gradient.cu.in", bindings));
    bind_text(bindings, "store", render("attend_store.cu.in", bindings));
    return render("attend.cu.in", bindings);
}
