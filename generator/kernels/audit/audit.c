/* Audits: whether f16 keeps the digits of a layer's results. A block takes a line of tiles.
 *
 * 1. Each tile must reach a least peak, unless it is all 0. A channel counts only as much as its
 *    strength (see lower/winograd/strengths.c). The first vector nearly always suffices.
 * 2. Each filter's sums must reach a least size, unless all their terms are 0. In one tile they may
 *    be small by chance, so the size comes from each channel's peak along the line, weighted by the
 *    filter's shares. A glance at the line's start nearly always suffices.
 * 3. If a norm comes later and the biases are small, each output needs a term that stands out from
 *    its tile's rounding errors. To see the terms, the block undoes each tile's transform. */
#include "kernels/transform/transform.h"

enum { THREADS = 128, LINE = 1024 };
enum { CHECK, LEAST_PEAK, OUTPUT_ENDS }; /* its sizes */

static bool applies(const Plan *plan, const Task *task) {
    (void)plan;
    return is_audit(task);
}

static int line_var(const Task *task) {
    return task->node.free_count - 1;
}

static bool tile(Plan *plan, Task *task) {
    (void)plan;
    int64_t peaks = round_up(task->node.vars[depth_var(&task->node)].size, VECTOR_WIDTH);
    task->tiling = (Tiling){.threads = THREADS,
                            .blocks_per_sm = 1,
                            .shared_bytes = (peaks + THREADS / WARP) * (int64_t)sizeof(float)};
    FOR_EACH_VAR (var, free_vars(&task->node))
        task->tiling.tile[var] = var == line_var(task) ? LINE : 1;
    return true;
}

/* In tiles of 2, only an output's own inputs add to its errors. */
static bool mixes_inputs(TiledAxis axis) {
    return axis.outputs > 2;
}

static void describe(Kernel *kernel, const Plan *plan) {
    (void)plan;
    const Task *task = kernel->task;
    kernel_check(kernel, task, task->winograd.check);
    kernel_size(kernel, SP_FLOAT, "least_peak",
                (Size){.of = task, .which = LEAST_PEAK, .value = task->winograd.least_peak});
    const TiledAxes *watched = &task->winograd.watched;
    kernel_trait(kernel, "watches", watched->count);
    bool mixes = false;
    for (int i = 0; i < watched->count; i++) {
        TiledAxis axis = watched->along[i];
        mixes |= mixes_inputs(axis);
        kernel_fact(kernel, "%d outputs along %d from -%d", axis.outputs, axis.var, axis.offset);
        kernel_size(kernel, SP_SIZE, format(kernel->cx, "outputs_%s", kernel->loops[axis.var].name),
                    (Size){.of = task, .which = OUTPUT_ENDS + i, .value = (double)axis.size});
    }
    kernel_trait(kernel, "mixes", mixes);
}

static void bind_read(Kernel *kernel, const char *name, int read) {
    const Access *access = kernel->task->reads.items[read];
    bind_text(&kernel->bindings, name, kernel_reference(kernel, access, &kernel->point).address);
}

/* Binds NAME_outputs, _inputs, _mixed, _recovery, _first and _end. An axis that is not there has
 * tiles of 1. */
static void bind_watched(Kernel *kernel, const char *name, int number) {
    Context *cx = kernel->cx;
    Bindings *bindings = &kernel->bindings;
    const Task *task = kernel->task;
    const TiledAxis *axis = number < 0 ? NULL : &task->winograd.watched.along[number];
    TransformMatrix recovery = axis ? input_recovery(axis->outputs) : (TransformMatrix){1, 1, {1}};
    bind_number(bindings, format(cx, "%s_outputs", name), axis ? axis->outputs : 1);
    bind_number(bindings, format(cx, "%s_inputs", name), recovery.rows);
    bind_number(bindings, format(cx, "%s_mixed", name),
                axis && !mixes_inputs(*axis) ? FILTER_TAPS : recovery.rows);
    bind_text(bindings, format(cx, "%s_recovery", name), spell_matrix(cx, &recovery));
    bind_text(bindings, format(cx, "%s_first", name),
              axis ? format(cx, "%s * %d - %d", kernel->loops[axis->var].name, axis->outputs,
                            axis->offset)
                   : "0");
    bind_text(bindings, format(cx, "%s_end", name),
              axis ? kernel_find_size(kernel, task, OUTPUT_ENDS + number) : "1");
}

static const char *write_audit(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    int channel = depth_var(&task->node), filter = channel - 1, group = filter - 1;
    int watched = task->winograd.watched.count;
    bind_text(
        bindings, "about",
        watched ? "A block raises the alarm if a line of the layer's input is too small for f16, "
                  "or if an output would hold only its tile's rounding errors."
                : "A block raises the alarm if a line of the layer's input is too small for f16.");
    bind_text(bindings, "position", kernel->loops[line_var(task)].name);
    bind_text(bindings, "line", kernel_tile(kernel, line_var(task)));
    bind_text(bindings, "line_lo", kernel_lo(kernel, line_var(task)));
    bind_text(bindings, "line_hi", kernel_hi(kernel, line_var(task)));
    bind_text(bindings, "channels", kernel_hi(kernel, channel));
    bind_text(bindings, "filters", kernel_hi(kernel, filter));
    bind_number(bindings, "groups", group > line_var(task) ? task->node.vars[group].size : 1);
    bind_number(bindings, "glance", AUDIT_GLANCE);
    bind_number(bindings, "vectors", ceil_div(task->node.vars[channel].size, VECTOR_WIDTH));
    bind_read(kernel, "input", AUDIT_INPUT);
    bind_read(kernel, "share", AUDIT_SHARE);
    bind_read(kernel, "least", AUDIT_LEAST);
    bind_read(kernel, "strength", AUDIT_STRENGTH);
    bind_text(bindings, "check", kernel_find_size(kernel, task, CHECK));
    bind_text(bindings, "least_peak", kernel_find_size(kernel, task, LEAST_PEAK));
    if (watched) {
        bind_number(bindings, "taps", task->node.vars[group - 1].size);
        bind_number(bindings, "tiled_taps", watched == 1 ? FILTER_TAPS : FILTER_TAPS * FILTER_TAPS);
        bind_text(bindings, "tap", kernel->loops[group - 1].name);
        bind_read(kernel, "tap_strength", AUDIT_TAP_STRENGTH);
        bind_read(kernel, "afloat", AUDIT_AFLOAT);
        bind_watched(kernel, "outer", watched - 2);
        bind_watched(kernel, "inner", watched - 1);
    }
    return render("audit/audit.cu.in", bindings);
}

const Family audit_family = {
    .name = "audit", .applies = applies, .tile = tile, .describe = describe, .write = write_audit};
