#include "emit/kernel.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "emit/tidy.h"

/* A summed variable is named after the axis that it runs along, if there is one. */
static const char *var_stem(Context *cx, const Task *task, int var) {
    static const char letters[] = "hgopqjl";
    static const char *const words[] = {"head",   "group", "filter", "rank_y",
                                        "rank_x", "part",  "plane"};
    const Node *node = &task->node;
    char letter = node->vars[var].letter;
    if (var >= node->free_count && var == node->var_count - 1 && node->kind != NODE_CORRELATE &&
        node->operand_count)
        letter = 'C';
    else if (var >= node->free_count && node->kind == NODE_CONTRACT && task->slides[var].var >= 0)
        letter = node->vars[task->slides[var].var].letter;
    const char *word = strchr(letters, letter);
    if (isupper((unsigned char)letter))
        return format(cx, var < node->free_count ? "%c" : "k%c", letter);
    return word ? words[word - letters] : format(cx, letter >= 'r' ? "tap_%c" : "at_%c", letter);
}

static void name_vars(Kernel *kernel) {
    const Node *node = &kernel->task->node;
    for (int var = 0; var < node->var_count; var++) {
        kernel->names[var] = var_stem(kernel->cx, kernel->task, var);
        for (int other = 0; other < var; other++)
            if (!strcmp(kernel->names[other], kernel->names[var]))
                kernel->names[var] = format(kernel->cx, "%s_%d", kernel->names[var], var);
    }
}

static bool is_taken(const Kernel *kernel, const char *name) {
    FOR_EACH (operand, kernel->operands)
        if (!strcmp(operand->name, name))
            return true;
    return false;
}

static void add_operand(Kernel *kernel, const Tensor *tensor, const char *stem, bool written) {
    const Buffer *buffer = buffer_of(kernel->plan, tensor);
    FOR_EACH (operand, kernel->operands)
        if (operand->buffer == buffer)
            return;
    const char *name = stem;
    for (int count = 2; is_taken(kernel, name); count++)
        name = format(kernel->cx, "%s%d", stem, count);
    PUSH(kernel->cx, kernel->operands, (Operand){buffer, name, written});
    kernel->accumulates |= written && tensor_accumulates(tensor);
}

static const char *read_stem(const Tensor *tensor) {
    if (tensor->role != TENSOR_WEIGHT)
        return "in";
    const char *dot = strrchr(tensor->name, '.');
    return dot && !strcmp(dot, ".bias") ? "bias" : "weight";
}

static void name_operands(Kernel *kernel) {
    static const char *const cores[][MAX_CORE_OPERANDS] = {
        [NODE_CONTRACT] = {"in", "weight"},
        [NODE_CORRELATE] = {"gradient", "in"},
        [NODE_ATTEND] = {"query", "key", "value", "gradient", "log_sum", "delta"}};
    const Node *node = &kernel->task->node;
    for (int i = 0; i < node->operand_count; i++)
        add_operand(kernel, node->operands[i]->tensor, cores[node->kind][i], false);
    FOR_EACH (read, kernel->task->reads)
        add_operand(kernel, (*read)->tensor, read_stem((*read)->tensor), false);
    for (int i = 0; i < node->store_count; i++)
        add_operand(kernel, node->stores[i].access->tensor, "out", true);
    ENSURE(kernel->cx, kernel->operands.count <= MAX_OPERANDS + 2);
}

Kernel *kernel_start(const Plan *plan, const Task *task) {
    Kernel *kernel = NEW(plan->cx, Kernel);
    *kernel = (Kernel){.cx = plan->cx, .plan = plan, .task = task, .bindings.cx = plan->cx};
    task_ranges(plan, task, kernel->ranges);
    name_vars(kernel);
    name_operands(kernel);
    return kernel;
}

bool kernel_is_fixed(const Kernel *kernel, int var) {
    const Cut *cut = kernel->task->work.along[var];
    return var != kernel->task->stream_var && cut->mesh_axis == UNCUT && !cut->spans[0].lo;
}

const char *kernel_lo(const Kernel *kernel, int var) {
    return kernel_is_fixed(kernel, var) ? "0"
                                        : format(kernel->cx, "args.%s.lo", kernel->names[var]);
}

const char *kernel_hi(const Kernel *kernel, int var) {
    if (kernel_is_fixed(kernel, var))
        return format(kernel->cx, "%" PRId64, kernel->task->work.along[var]->spans[0].hi);
    return format(kernel->cx, "args.%s.hi", kernel->names[var]);
}

const char *kernel_length(const Kernel *kernel, int var) {
    if (kernel_is_fixed(kernel, var))
        return kernel_hi(kernel, var);
    return format(kernel->cx, "(%s - %s)", kernel_hi(kernel, var), kernel_lo(kernel, var));
}

/* Channels vary fastest, so that the blocks which share an input run together. */
static const char *tile_origins(const Kernel *kernel) {
    const Task *task = kernel->task;
    Text code = {.cx = kernel->cx};
    bool numbered = task->tiling.flat_tile;
    for (int i = task->node.free_count; i >= 0; i--) {
        int var = i == task->node.free_count ? task->lane : i;
        if (var < 0 || i == task->lane || !task->tiling.tile[var])
            continue;
        const char *name = kernel->names[var];
        int tile = task->tiling.tile[var];
        bool single = kernel_is_fixed(kernel, var) && task->work.along[var]->spans[0].hi <= tile;
        if (single)
            text_printf(&code, "const int %s0 = 0;\n", name);
        else if (kernel_is_fixed(kernel, var))
            text_printf(&code, "const int %s0 = sp_fixed_tile(&block, %s, %d);\n", name,
                        kernel_hi(kernel, var), tile);
        else
            text_printf(&code, "const int %s0 = sp_tile(&block, args.%s, %d);\n", name, name, tile);
        numbered |= !single;
    }
    return format(kernel->cx, "%s%s", numbered ? "unsigned block = blockIdx.x;\n" : "",
                  text_string(&code));
}

const char *kernel_row(Kernel *kernel, uint32_t vars, const char *row) {
    Context *cx = kernel->cx;
    const Task *task = kernel->task;
    int rows = 1;
    for (int var = 0; var < task->node.free_count; var++)
        rows *= vars >> var & 1U ? task->tiling.tile[var] : 1;
    Text code = {.cx = cx};
    const char *live = "";
    for (int var = 0, inner = rows; var < task->node.free_count; var++) {
        if (!(vars >> var & 1U))
            continue;
        const char *name = kernel->names[var];
        int tile = task->tiling.tile[var];
        bool outermost = inner == rows;
        inner /= tile;
        text_printf(&code, "const int %s = %s0", name, name);
        if (tile > 1)
            text_printf(&code, " + %s%s%s", row, inner > 1 ? format(cx, " / %d", inner) : "",
                        outermost ? "" : format(cx, " %% %d", tile));
        text_add(&code, ";\n");
        if (tile > 1 &&
            (!kernel_is_fixed(kernel, var) || task->work.along[var]->spans[0].hi % tile))
            live = both(cx, live, format(cx, "%s < %s", name, kernel_hi(kernel, var)));
    }
    if (rows == 1)
        live = format(cx, "%s == 0", row);
    kernel->all_live = !live[0];
    text_printf(&code, "const bool live = %s;\n", live[0] ? live : "true");
    return text_string(&code);
}

const char *kernel_count(const Kernel *kernel, uint32_t vars, bool wide) {
    Text product = {.cx = kernel->cx};
    for (int var = 0; var < kernel->task->node.var_count; var++)
        if (vars >> var & 1U)
            text_join(&product, " * ", kernel_length(kernel, var));
    return format(kernel->cx, "%s%s", wide ? "(int64_t)" : "", vars ? text_string(&product) : "1");
}

const char *kernel_unflatten(const Kernel *kernel, uint32_t vars, const char *flat) {
    Context *cx = kernel->cx;
    const char *code = "";
    for (int var = kernel->task->node.var_count - 1; var >= 0; var--) {
        if (!(vars >> var & 1U))
            continue;
        const char *length = kernel_length(kernel, var);
        const char *digit = vars & ((1U << var) - 1) ? format(cx, "%s %% %s", flat, length) : flat;
        const char *lo =
            kernel_is_fixed(kernel, var) ? "" : format(cx, "%s + ", kernel_lo(kernel, var));
        code = format(cx, "const int %s = %s(int)(%s);\n%s", kernel->names[var], lo, digit, code);
        flat = format(cx, "%s / %s", flat, length);
    }
    return code;
}

static void bind_common(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "name", KERNEL_NAME);
    bind_text(bindings, "T", dtype_name(kernel->plan->graph.dtype));
    bind_number(bindings, "element_bytes", dtype_bytes(kernel->plan->graph.dtype));
    bind_number(bindings, "threads", task->tiling.threads);
    bind_number(bindings, "blocks_per_sm", task->tiling.blocks_per_sm);
    bind_number(bindings, "lanes", task->lane < 0 ? 1 : LANES);
    bind_number(bindings, "row_threads", task->tiling.row_threads);
    bind_text(bindings, "tile_origins", tile_origins(kernel));
    bind_text(bindings, "signature",
              format(kernel->cx, "SP_KERNEL(%s, %s_args, %d, %d)", KERNEL_NAME, KERNEL_NAME,
                     task->tiling.threads, task->tiling.blocks_per_sm));
}

static void bind_interface(Kernel *kernel) {
    Context *cx = kernel->cx;
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    Text vars = {.cx = cx};
    Text operands = {.cx = cx};
    int64_t tile[MAX_VARS];
    for (int var = 0; var < task->node.var_count; var++) {
        text_join(&vars, ", ", kernel->names[var]);
        tile[var] = task->tiling.tile[var];
    }
    FOR_EACH (operand, kernel->operands)
        text_join(&operands, ", ", operand->name);
    bind_text(bindings, "vars", text_string(&vars));
    bind_text(bindings, "operands", text_string(&operands));
    bind_number(bindings, "accumulates", kernel->accumulates);
    bind_number(bindings, "shared_bytes", task->tiling.shared_bytes);
    bind_number(bindings, "free_count", task->node.free_count);
    bind_number(bindings, "var_count", task->node.var_count);
    bind_number(bindings, "operand_count", kernel->operands.count);
    bind_text(bindings, "tile", spell_numbers(cx, tile, task->node.free_count));
    bind_number(bindings, "flat_tile", task->tiling.flat_tile);
    bind_text(bindings, "flops_per_point", spell_real(cx, task_flops_per_point(task), true));
}

const char *kernel_text(Kernel *kernel) {
    static const char *(*const emitters[])(Kernel *) = {
        [NODE_MAP] = emit_pointwise,         [NODE_WINDOW] = emit_pointwise,
        [NODE_REDUCE] = emit_reduction,      [NODE_CONTRACT] = emit_contraction,
        [NODE_CORRELATE] = emit_correlation, [NODE_ATTEND] = emit_attention};
    bind_common(kernel);
    const char *body = emitters[kernel->task->node.kind](kernel);
    bind_text(&kernel->bindings, "body", drop_unused_constants(kernel->cx, body));
    bind_interface(kernel);
    return render("kernel.cu.in", &kernel->bindings);
}
