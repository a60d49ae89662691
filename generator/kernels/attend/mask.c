/* Which scores count: those of tokens that the launch has, and that a causal mask lets through. */
#include "kernels/attend/attend.h"

/* Arguments of the mask. That of a variable's whole size is MASK_SIZE + the variable. */
enum { MASK_RUN, MASK_SIZE };

/* The slowest variable's size does not enter a token's number. */
static Vars inner_vars(const Kernel *kernel, Vars vars) {
    vars = kernel_moving(kernel, vars);
    return vars & ~var_set(first_var(vars));
}

static void describe_sizes(Kernel *kernel, Vars vars, sp_field_kind kind) {
    const Node *node = &kernel->task->node;
    FOR_EACH_VAR (var, inner_vars(kernel, vars))
        kernel_size(kernel, kind, format(kernel->cx, "size_%s", kernel->loops[var].name),
                    (Size){node, MASK_SIZE + var, (double)node->vars[var].size, NULL});
}

static bool has_whole_tiles(const Task *task, int tokens_in_tile) {
    int64_t tokens = 1;
    FOR_EACH_VAR (var, other_token_vars(&task->node)) {
        if (!task_takes_whole(task, var))
            return false;
        tokens *= task->node.vars[var].size;
    }
    return tokens % tokens_in_tile == 0;
}

/* The key gradient needs no mask at the end, where its notes give a weight of 0. */
void describe_mask(Kernel *kernel, int tokens_in_tile) {
    const Node *node = &kernel->task->node;
    int64_t run = node->attention.causal_run;
    kernel_trait(kernel, "causal", run != 0);
    kernel_trait(kernel, "masked",
                 run || (node->attention.pass != ATTEND_KEY_GRADIENT &&
                         !has_whole_tiles(kernel->task, tokens_in_tile)));
    if (!run)
        return;
    if (run > 1)
        kernel_size(kernel, SP_DIVISOR, "causal_run", (Size){node, MASK_RUN, (double)run, NULL});
    describe_sizes(kernel, own_token_vars(node), SP_SIZE);
    describe_sizes(kernel, other_token_vars(node), SP_DIVISOR);
}

/* A row's place in the whole sequence. Under a mask its variables ascend. */
static const char *row_position(const Kernel *kernel) {
    const Node *node = &kernel->task->node;
    const char *position = NULL;
    int terms = 0;
    FOR_EACH_VAR (var, kernel_moving(kernel, own_token_vars(node))) {
        const char *name = kernel->loops[var].name;
        position = !terms ? name
                          : format(kernel->cx, terms > 1 ? "(%s) * %s + %s" : "%s * %s + %s",
                                   position, kernel_find_size(kernel, node, MASK_SIZE + var), name);
        terms++;
    }
    return terms ? position : "0";
}

void bind_mask(Kernel *kernel) {
    const Node *node = &kernel->task->node;
    Bindings *bindings = &kernel->bindings;
    if (!node->attention.causal_run)
        return;
    Vars vars = kernel_moving(kernel, other_token_vars(node));
    Items digits = {0};
    FOR_EACH_VAR_OUTWARDS (var, vars) {
        Bindings *digit = add_item(kernel->cx, &digits);
        const char *size = kernel_find_size(kernel, node, MASK_SIZE + var);
        bind_text(digit, "size", size ? size : "");
        bind_text(digit, "lo", kernel_lo(kernel, var));
        bind_text(digit, "hi", kernel_hi(kernel, var));
        bind_text(digit, "inner_count", kernel_count(kernel, vars & ~vars_before(var + 1), false));
    }
    const char *run = kernel_find_size(kernel, node, MASK_RUN);
    bind_text(bindings, "run", run ? run : "");
    bind_text(bindings, "row_position", row_position(kernel));
    bind_items(bindings, "limit_digits", digits);
    bind_text(bindings, "edge", render_part("attend/attend.cu.in", "edge", bindings));
}
