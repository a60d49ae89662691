/* Weight gradients. plan/tile_correlate.c describes the stages. */
#include "emit/kernel.h"

/* The summed variables that take more than one value. */
static uint32_t walked_vars(const Task *task) {
    uint32_t vars = 0;
    for (int var = task->node.free_count; var < task->node.var_count; var++)
        vars |= task->node.vars[var].size > 1 ? 1U << var : 0;
    return vars;
}

/* What a block holds still: its tap, its group and its part, and the axes of size 1. */
static const char *declare_fixed_vars(const Kernel *kernel) {
    const Task *task = kernel->task;
    Text code = {.cx = kernel->cx};
    for (int var = 0; var < task->node.var_count; var++) {
        const char *name = kernel->names[var];
        if (var < task->node.free_count && task->tiling.tile[var] == 1)
            text_printf(&code, "const int %s = %s0;\n", name, name);
        else if (var >= task->node.free_count && task->node.vars[var].size == 1)
            text_printf(&code, "const int %s = 0;\n", name);
    }
    return text_string(&code);
}

/* A thread's position is a number whose digits are the summed variables. Adding a stage's length
 * to it digit by digit, with carries, keeps division out of the main loop. */
static void bind_walk(Kernel *kernel) {
    Context *cx = kernel->cx;
    Bindings *bindings = &kernel->bindings;
    uint32_t outer = walked_vars(kernel->task);
    Text start = {.cx = cx};
    Text advance = {.cx = cx};
    const char *point = "point";
    const char *stride = format(cx, "%d", kernel->task->tiling.patch_slots);
    const char *carry = "";
    for (int var = kernel->task->node.var_count - 1; outer; var--) {
        if (!(outer >> var & 1U))
            continue;
        outer &= ~(1U << var);
        const char *name = kernel->names[var];
        bool fixed = kernel_is_fixed(kernel, var);
        const char *base = format(cx, fixed ? "%s" : "sp_most(%s, 1)", kernel_length(kernel, var));
        const char *modulo = outer ? format(cx, " %% %s", base) : "";
        text_printf(&start, "int %s = %s(int)(%s%s);\n", name,
                    fixed ? "" : format(cx, "%s + ", kernel_lo(kernel, var)), point, modulo);
        text_printf(&start, "const int %s_step = %s%s;\n", name, stride, modulo);
        text_printf(&advance, "%s += %s_step%s;\n", name, name, carry);
        if (!outer)
            break;
        text_printf(&advance, "const bool %s_wraps = %s >= %s;\n", name, name,
                    kernel_hi(kernel, var));
        text_printf(&advance, "%s -= %s_wraps ? %s : 0;\n", name, name, kernel_length(kernel, var));
        carry = format(cx, " + %s_wraps", name);
        point = format(cx, "%s / %s", point, base);
        stride = format(cx, "%s / %s", stride, base);
    }
    bind_text(bindings, "start", text_string(&start));
    bind_text(bindings, "advance", text_string(&advance));
}

/* An operand's planes follow those of the one before it. */
static const char *write_copies(Kernel *kernel, int operand) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    int var = task->operand_lane[operand];
    int tile = task->tiling.tile[var];
    Reference from = kernel_reference(kernel, task->node.operands[operand], kernel->names);
    bool ragged = !kernel_is_fixed(kernel, var) || task->node.vars[var].size % tile;
    bind_text(bindings, "channel", kernel->names[var]);
    bind_text(bindings, "channel_hi", ragged ? kernel_hi(kernel, var) : "");
    bind_number(bindings, "channels", tile);
    bind_number(bindings, "channels_before",
                operand ? task->tiling.tile[task->operand_lane[0]] : 0);
    bind_text(bindings, "inside", both(kernel->cx, "wanted", from.inside));
    bind_text(bindings, "address", from.address);
    return render("correlate_copy.cu.in", bindings);
}

const char *emit_correlation(Kernel *kernel) {
    const Task *task = kernel->task;
    const Tiling *tiling = &task->tiling;
    Bindings *bindings = &kernel->bindings;
    int filters = tiling->tile[task->operand_lane[0]];
    int planes_at_once = tiling->threads / tiling->patch_slots;
    bind_tensor_core_tile(kernel);
    bind_text(bindings, "about",
              format(kernel->cx,
                     "A block sums %d filters by %d channels of one tap. Each of its %d stages "
                     "holds %d positions.",
                     filters, tiling->tile[task->lane], tiling->stages, tiling->patch_slots));
    bind_number(bindings, "filters", filters);
    bind_number(bindings, "stages", tiling->stages);
    bind_number(bindings, "slots", tiling->patch_slots);
    bind_number(bindings, "planes_at_once", planes_at_once);
    bind_number(bindings, "plane_bytes", 16LL * patch_pitch(tiling->patch_slots, planes_at_once));
    bind_text(bindings, "fixed_vars", declare_fixed_vars(kernel));
    bind_summed_range(kernel);
    bind_walk(kernel);
    bind_text(bindings, "gradient_copies", write_copies(kernel, 0));
    bind_text(bindings, "input_copies", write_copies(kernel, 1));
    return render("correlate.cu.in", bindings);
}
