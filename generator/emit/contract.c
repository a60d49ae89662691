/* Convolutions and linear layers. plan/tile_contract.c describes the patch. */
#include <inttypes.h>

#include "base/arithmetic.h"
#include "emit/kernel.h"

/* One free variable's dimension of the patch: `phases` runs of `rows` slots, `pitch` apart. */
typedef struct {
    int var, tap; /* tap is -1 if none in the patch moves along it */
    int rows, phases, pitch;
} Dimension;

typedef struct {
    Kernel *kernel;
    LIST(Dimension) dimensions; /* outermost first */
    uint32_t outer_taps;
    int channel; /* the summed one */
} Patch;

static int tap_along(const Task *task, int var) {
    for (int tap = task->node.free_count; tap < task->node.var_count - 1; tap++)
        if (task->slides[tap].in_patch && task->slides[tap].var == var)
            return tap;
    return -1;
}

static Patch describe_patch(Kernel *kernel) {
    const Task *task = kernel->task;
    Patch patch = {.kernel = kernel, .channel = task->node.var_count - 1};
    int pitch = task->tiling.patch_slots;
    for (int var = 0; var < task->node.free_count; var++) {
        if (var == task->lane)
            continue;
        Dimension dimension = {.var = var, .tap = tap_along(task, var)};
        dimension.rows = patch_rows(task, &task->tiling, var, &dimension.phases);
        dimension.pitch = pitch /= dimension.rows * dimension.phases;
        PUSH(kernel->cx, patch.dimensions, dimension);
    }
    for (int tap = task->node.free_count; tap < patch.channel; tap++)
        patch.outer_taps |= task->slides[tap].in_patch ? 0 : 1U << tap;
    return patch;
}

static const char *digit(Context *cx, const char *number, int unit, int base, int total) {
    const char *high = unit > 1 ? format(cx, "%s / %d", number, unit) : number;
    return unit * base < total ? format(cx, "%s %% %d", high, base) : high;
}

/* A slot is loaded as some output's first tap would load it, even where there is no such output:
 * so padding, upsampling and rings all come from the operand's own index. */
static const char *declare_slot(const Patch *patch, const Dimension *dimension, Text *code,
                                const Index **taps) {
    Kernel *kernel = patch->kernel;
    const Task *task = kernel->task;
    Context *cx = kernel->cx;
    const char *name = kernel->names[dimension->var];
    const char *hi = kernel_hi(kernel, dimension->var);
    int slots = task->tiling.patch_slots;
    if (dimension->rows == 1) {
        text_printf(code, "const int %s = %s0;\n", name, name);
        return "";
    }
    text_printf(code, "const int %s = %s0 + %s;\n", name, name,
                digit(cx, "slot", dimension->pitch, dimension->rows, slots));
    if (dimension->tap < 0)
        return format(cx, "%s < %s", name, hi);
    const Slide *slide = &task->slides[dimension->tap];
    const char *tap = kernel->names[dimension->tap];
    int64_t last = task->node.vars[dimension->tap].size - 1;
    int64_t reach = max64(slide->dilation, -slide->dilation) * last;
    if (dimension->phases == 1) {
        taps[dimension->tap] = index_const(cx, slide->dilation < 0 ? last : 0);
        kernel->ranges[dimension->var].hi += reach;
        return format(cx, "%s < %s + %" PRId64, name, hi, reach);
    }
    text_printf(code, "const int %s = %s;\n", tap,
                digit(cx, "slot", dimension->pitch * dimension->rows, dimension->phases, slots));
    return format(cx, "(%s + 1 - %s) * %d + %s <= %" PRId64, name, hi, dimension->phases, tap,
                  reach);
}

static void bind_patch_loads(const Patch *patch) {
    Kernel *kernel = patch->kernel;
    Text code = {.cx = kernel->cx};
    const char *wanted = "";
    const Index *taps[MAX_VARS] = {0};
    FOR_EACH (dimension, patch->dimensions)
        wanted = both(kernel->cx, wanted, declare_slot(patch, dimension, &code, taps));
    const Access *access = access_substitute(kernel->cx, kernel->task->node.operands[0], taps);
    Reference input = kernel_reference(kernel, access, kernel->names);
    task_ranges(kernel->plan, kernel->task, kernel->ranges);
    wanted = both(kernel->cx, wanted, input.inside);
    bind_text(&kernel->bindings, "slot_vars", text_string(&code));
    bind_text(&kernel->bindings, "slot_wanted", wanted[0] ? wanted : "true");
    bind_text(&kernel->bindings, "input", input.address);
}

static void bind_weight_loads(const Patch *patch) {
    Kernel *kernel = patch->kernel;
    const Task *task = kernel->task;
    const Access *packed = task->node.operands[1];
    const Buffer *buffer = buffer_of(kernel->plan, packed->tensor);
    int lane_axis = packed->tensor->shape.rank - 1;
    int64_t width = 16 / dtype_bytes(packed->tensor->dtype);
    const Index *first_tap[MAX_VARS] = {0};
    const Index *index[MAX_AXES];
    const char *names[MAX_VARS];
    for (int var = 0; var < task->node.var_count; var++) {
        bool free = var < task->node.free_count;
        names[var] = free ? format(kernel->cx, "%s0", kernel->names[var]) : kernel->names[var];
        if (!free && var < patch->channel && task->slides[var].in_patch)
            first_tap[var] = index_const(kernel->cx, 0);
    }
    names[task->lane] = "(C0 + column)";
    names[patch->channel] = "first_channel";
    for (int axis = 0; axis < lane_axis; axis++)
        index[axis] = index_substitute(kernel->cx, packed->index[axis], first_tap);
    index[lane_axis] = index_affine(kernel->cx, index_var(kernel->cx, task->lane), width, 0);
    const Access *first_row = task->plain ? packed : access_at(kernel->cx, packed->tensor, index);
    bind_text(&kernel->bindings, "weight", kernel_reference(kernel, first_row, names).address);
    bind_number(&kernel->bindings, "weight_pitch",
                task->plain ? width : buffer->stride[lane_axis - 1]);
}

/* The slot that row `row` of the tile reads under the first tap. */
static const char *row_slot(const Patch *patch, int rows) {
    Context *cx = patch->kernel->cx;
    Text sum = {.cx = cx};
    int inner = rows;
    FOR_EACH (dimension, patch->dimensions) {
        int tile = patch->kernel->task->tiling.tile[dimension->var];
        if (tile == 1)
            continue;
        inner /= tile;
        text_join(&sum, " + ", digit(cx, "row", inner, tile, rows));
        if (dimension->pitch > 1)
            text_printf(&sum, " * %d", dimension->pitch);
    }
    return sum.length ? text_string(&sum) : "0";
}

/* How many slots further on the patch's tap number `number` reads. */
static int64_t tap_offset(const Patch *patch, int64_t number) {
    const Task *task = patch->kernel->task;
    int64_t offset = 0;
    for (int tap = patch->channel - 1; tap >= task->node.free_count; tap--)
        FOR_EACH (dimension, patch->dimensions) {
            if (dimension->tap != tap)
                continue;
            int64_t size = task->node.vars[tap].size;
            int64_t dilation = task->slides[tap].dilation;
            int64_t position = dilation * (number % size - (dilation < 0 ? size - 1 : 0));
            offset +=
                (position % dimension->phases * dimension->rows + position / dimension->phases) *
                dimension->pitch;
            number /= size;
        }
    return offset;
}

/* The steps of a stage, in bytes: channels outside, taps inside. */
static void bind_offsets(const Patch *patch, int planes_per_step, int plane_pitch) {
    Kernel *kernel = patch->kernel;
    const Tiling *tiling = &kernel->task->tiling;
    int taps = patch_taps(kernel->task);
    int count = tiling->planes / planes_per_step * taps;
    int64_t *patch_offsets = NEW_ARRAY(kernel->cx, int64_t, count);
    int64_t *weight_offsets = NEW_ARRAY(kernel->cx, int64_t, count);
    for (int step = 0; step < count; step++) {
        int64_t plane = (int64_t)(step / taps) * planes_per_step;
        patch_offsets[step] = 16 * (plane * plane_pitch + tap_offset(patch, step % taps));
        weight_offsets[step] = 16 * (plane * taps + step % taps) * tiling->tile[kernel->task->lane];
    }
    bind_number(&kernel->bindings, "products", count);
    bind_text(&kernel->bindings, "patch_offsets", spell_numbers(kernel->cx, patch_offsets, count));
    bind_text(&kernel->bindings, "weight_offsets",
              spell_numbers(kernel->cx, weight_offsets, count));
}

static void bind_channels(const Patch *patch) {
    Kernel *kernel = patch->kernel;
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    int k = patch->channel;
    int64_t per_stage = task->tiling.planes * 16 / dtype_bytes(kernel->plan->graph.dtype);
    bool fixed = kernel_is_fixed(kernel, k);
    int64_t size = task->node.vars[k].size;
    bind_text(bindings, "channel", kernel->names[k]);
    bind_text(bindings, "channel_lo", fixed ? "" : kernel_lo(kernel, k));
    bind_text(bindings, "channel_hi", kernel_hi(kernel, k));
    bind_number(bindings, "ragged", !fixed || size % per_stage);
    bind_text(bindings, "chunks",
              fixed ? format(kernel->cx, "%" PRId64, ceil_div(size, per_stage))
                    : format(kernel->cx, "(%s + %" PRId64 ") / %" PRId64, kernel_length(kernel, k),
                             per_stage - 1, per_stage));
    bind_text(bindings, "outer_count",
              patch->outer_taps ? kernel_count(kernel, patch->outer_taps, false) : "");
    bind_text(bindings, "outer_taps", kernel_unflatten(kernel, patch->outer_taps, "next / chunks"));
    bind_text(bindings, "column_end", kernel_hi(kernel, task->lane));
}

static const char *describe(const Patch *patch, int rows) {
    const Kernel *kernel = patch->kernel;
    const Tiling *tiling = &kernel->task->tiling;
    Text shape = {.cx = kernel->cx};
    FOR_EACH (dimension, patch->dimensions)
        if (tiling->tile[dimension->var] > 1)
            text_join(&shape, " x ",
                      format(kernel->cx, "%d %s", tiling->tile[dimension->var],
                             kernel->names[dimension->var]));
    int taps = patch_taps(kernel->task);
    int columns = tiling->tile[kernel->task->lane];
    return format(
        kernel->cx,
        "A block computes %d positions (%s) by %d channels. Each of its %d stages holds %d "
        "input positions for %d tap%s: %d FLOP for each byte copied.",
        rows, shape.length ? text_string(&shape) : "one in use", columns, tiling->stages,
        tiling->patch_slots, taps, taps > 1 ? "s" : "",
        (int)contraction_intensity(kernel->plan, kernel->task));
}

const char *emit_contraction(Kernel *kernel) {
    const Tiling *tiling = &kernel->task->tiling;
    Bindings *bindings = &kernel->bindings;
    Patch patch = describe_patch(kernel);
    int rows = 16 * tiling->warp_m * tiling->threads / 32 / tiling->warp_columns;
    int plane_pitch = patch_pitch(tiling->patch_slots, tiling->planes);
    bind_tensor_core_tile(kernel);
    bind_text(bindings, "about", describe(&patch, rows));
    bind_text(bindings, "row_slot", row_slot(&patch, rows));
    bind_number(bindings, "stages", tiling->stages);
    bind_number(bindings, "planes", tiling->planes);
    bind_number(bindings, "slots", tiling->patch_slots);
    bind_number(bindings, "plane_pitch", plane_pitch);
    bind_number(bindings, "taps", patch_taps(kernel->task));
    bind_patch_loads(&patch);
    bind_weight_loads(&patch);
    bind_offsets(&patch, kernel->plan->graph.dtype == DTYPE_F32 ? 1 : 2, plane_pitch);
    bind_channels(&patch);
    return render("contract.cu.in", bindings);
}
