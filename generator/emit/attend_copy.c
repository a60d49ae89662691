/* Attention's operands on their way to shared memory. */
#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "emit/attend.h"

typedef struct {
    const Product *product;
    bool own;
    int channels;
    const char *slab_start; /* a term to add to the channel, or nothing */
    const char *to;
} Copy;

/* 0 if the index is not a multiple of the variable plus other terms. */
static int64_t coefficient(const Index *index, int var) {
    if (index->kind != INDEX_LINEAR)
        return index->kind == INDEX_VAR;
    int64_t scale = 0;
    for (int i = 0; i < index->term_count; i++) {
        if (!index_uses(index->terms[i].index, var))
            continue;
        if (index->terms[i].index->kind != INDEX_VAR)
            return 0;
        scale = index->terms[i].scale;
    }
    return scale;
}

/* The elements from one value of the variable to the next; 0 unless that is a constant. */
static int64_t stride_along(const Kernel *kernel, const Access *access, int var) {
    const Buffer *buffer = buffer_of(kernel->plan, access->tensor);
    int64_t stride = 0;
    for (int axis = 0; axis < access->tensor->shape.rank; axis++) {
        if (!index_uses(access->index[axis], var))
            continue;
        int64_t term = coefficient(access->index[axis], var) * buffer->stride[axis];
        if (!term || buffer->period[axis])
            return 0;
        stride += term;
    }
    return stride;
}

/* The variables that have more than one value, or whose value differs between launches. */
static uint32_t moving_vars(const Kernel *kernel, uint32_t vars) {
    for (int var = 0; var < kernel->task->node.var_count; var++)
        if (kernel_is_fixed(kernel, var) && kernel->ranges[var].hi == 1)
            vars &= ~(1U << var);
    return vars;
}

/* The elements from each of the launch's tokens to the next; 0 unless that is a constant. */
static int64_t token_stride(const Kernel *kernel, const Access *access, uint32_t moving) {
    int64_t stride = 0;
    int64_t inner = 1; /* 0 once it differs between launches */
    for (int var = kernel->task->node.var_count - 1; var >= 0; var--) {
        if (!(moving >> var & 1U))
            continue;
        int64_t along = stride_along(kernel, access, var);
        if (!along || (stride && along != stride * inner))
            return 0;
        stride = stride ? stride : along;
        inner *= kernel_is_fixed(kernel, var) ? kernel->ranges[var].hi : 0;
    }
    return stride;
}

/* Among evenly spaced tokens the fastest variable may run on past its end, which saves divisions.
 */
static void name_evenly_spaced(const Kernel *kernel, uint32_t vars, const char **names) {
    for (int var = 0; var < kernel->task->node.var_count; var++) {
        if (!(vars >> var & 1U))
            continue;
        names[var] = kernel_lo(kernel, var);
        if (moving_vars(kernel, vars) >> var == 1)
            names[var] = kernel_is_fixed(kernel, var)
                             ? "token"
                             : format(kernel->cx, "(%s + token)", names[var]);
    }
}

/* Where lines are evenly spaced, a thread needs one address and constant offsets from it. */
static void bind_source(Kernel *kernel, Copy copy) {
    const Node *node = &kernel->task->node;
    int operand = copy.own ? copy.product->own : copy.product->operand;
    const Access *access = node->operands[operand];
    uint32_t vars = copy.own ? sweep_row_vars(node) : sweep_token_vars(node);
    int lane = kernel->task->operand_lane[operand];
    const char *names[MAX_VARS];
    memcpy(names, kernel->names, sizeof names);
    names[lane] = "channel";
    bool regular = !kernel_reference(kernel, access, names).inside[0] &&
                   stride_along(kernel, access, lane) == 1;
    int64_t stride = regular ? token_stride(kernel, access, moving_vars(kernel, vars)) : 0;
    if (stride)
        name_evenly_spaced(kernel, vars, names);
    Reference source = kernel_reference(kernel, access, names);
    bind_number(&kernel->bindings, "stride", stride);
    bind_text(&kernel->bindings, "token_vars", kernel_unflatten(kernel, vars, "token"));
    bind_text(&kernel->bindings, "source", source.address);
    bind_text(&kernel->bindings, "guards", source.inside);
}

static const char *copy_text(Kernel *kernel, Copy copy) {
    const Tiling *tiling = &kernel->task->tiling;
    const Product *product = copy.product;
    Bindings *bindings = &kernel->bindings;
    bind_source(kernel, copy);
    bind_text(bindings, "first_token", copy.own ? "first_row" : "first_ahead");
    bind_text(bindings, "token_end", copy.own ? "row_count" : "end");
    bind_text(bindings, "tile_start", product->own < 0 ? " + C0" : "");
    bind_text(bindings, "slab_start", copy.slab_start);
    bind_text(bindings, "to", copy.to);
    bind_number(bindings, "lines", copy.own ? tiling->flat_tile : tiling->key_tile);
    bind_number(bindings, "channels", copy.channels);
    bind_number(bindings, "head_size", product->head_size);
    bind_number(bindings, "ragged", product->head_size % (product->slab * product->slabs));
    return render("attend_copy.cu.in", bindings);
}

static const char *plus(Context *cx, const char *base, int64_t offset) {
    return offset ? format(cx, "%s + %" PRId64, base, offset) : base;
}

const char *attend_resident_copies(Kernel *kernel, const Sweep *sweep) {
    Text code = {.cx = kernel->cx};
    for (int i = 0; i < sweep->score_count && kernel->task->tiling.resident; i++) {
        const Product *product = &sweep->products[i];
        text_add(&code, copy_text(kernel, (Copy){product, true, product->slab * product->slabs, "",
                                                 plus(kernel->cx, "shared", product->own_offset)}));
    }
    return text_string(&code);
}

/* The copies for step number `ahead` of a tile, which is one of this product's. */
static const char *slab_copies(Kernel *kernel, const Product *product) {
    Context *cx = kernel->cx;
    const char *slab =
        product->first_step ? format(cx, "(ahead - %d)", product->first_step) : "ahead";
    const char *start = product->slabs > 1 ? format(cx, " + %s * %d", slab, product->slab) : "";
    Copy copy = {product, false, product->slab, start, plus(cx, "ring + turn", product->offset)};
    const char *code = copy_text(kernel, copy);
    if (product->own < 0 || kernel->task->tiling.resident)
        return code;
    copy.own = true;
    copy.to = plus(cx, "ring + turn", product->own_offset);
    return format(cx, "%s%s", code, copy_text(kernel, copy));
}

/* How many of `steps`, which go on into later tiles, copy for this product. */
static int64_t steps_among(const Sweep *sweep, const Product *product, Span steps) {
    int64_t count = 0;
    for (int64_t tile = 0; tile < steps.hi; tile += sweep->steps) {
        int64_t first = tile + product->first_step;
        count += max64(min64(steps.hi, first + product->slabs) - max64(steps.lo, first), 0);
    }
    return product->copied ? count : 0;
}

const char *attend_fetch(Kernel *kernel, const Sweep *sweep, Span steps) {
    Bindings *bindings = &kernel->bindings;
    Text code = {.cx = kernel->cx};
    for (int i = 0; i < sweep->score_count + sweep->result_count; i++) {
        const Product *product = &sweep->products[i];
        int64_t count = steps_among(sweep, product, steps);
        if (!count)
            continue;
        bind_text(bindings, "copies", slab_copies(kernel, product));
        bind_number(bindings, "always", count == steps.hi - steps.lo);
        bind_number(bindings, "from_step", product->first_step);
        bind_number(bindings, "to_step", product->first_step + product->slabs);
        text_add(&code, render("attend_choice.cu.in", bindings));
    }
    bind_text(bindings, "choices", text_string(&code));
    return render("attend_fetch.cu.in", bindings);
}
