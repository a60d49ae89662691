/* Audits: whether a layer's scaled inputs are large enough for f16 to keep its results' digits.
 *
 * A block takes a line of positions, and finds the peak of each channel there. Weighted by a
 * filter's shares, the peaks give the size of that filter's sums, which must reach a least value
 * unless all their terms are 0. A glance at the line's start nearly always shows that they do.
 *
 * One filter's terms may be small by chance in a single tile, but all of a tile's inputs may not.
 * So each tile must reach a peak of its own too, which its first vector nearly always does. */
#include "kernels/kernel.h"

enum { THREADS = 128, LINE = 1024 };
enum { CHECK, LEAST_PEAK }; /* its sizes */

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

static void describe(Kernel *kernel, const Plan *plan) {
    (void)plan;
    const Task *task = kernel->task;
    kernel_check(kernel, task, task->winograd.check);
    kernel_size(kernel, SP_FLOAT, "least_peak",
                (Size){.of = task, .which = LEAST_PEAK, .value = task->winograd.least_peak});
}

static void bind_read(Kernel *kernel, const char *name, int read) {
    const Access *access = kernel->task->reads.items[read];
    bind_text(&kernel->bindings, name, kernel_reference(kernel, access, &kernel->point).address);
}

static const char *write_audit(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    int channel = depth_var(&task->node), filter = channel - 1, group = filter - 1;
    bind_text(bindings, "about",
              "A block raises the alarm if a line of the layer's input is too small for f16.");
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
    bind_text(bindings, "check", kernel_find_size(kernel, task, CHECK));
    bind_text(bindings, "least_peak", kernel_find_size(kernel, task, LEAST_PEAK));
    return render("audit/audit.cu.in", bindings);
}

const Family audit_family = {
    .name = "audit", .applies = applies, .tile = tile, .describe = describe, .write = write_audit};
