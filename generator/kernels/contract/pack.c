/* The order in which a contraction sums, and its weights laid out in that order.
 *
 * The order is: taps outside the patch, then channels 32 bytes at a time, then taps in the patch.
 * It follows from the layer alone, so every tiling of every mesh gives the same bits. */
#include "kernels/contract/contract.h"
#include "plan/taps.h"

enum {
    MAX_PATCH_TAPS = 9,   /* their weights share a stage with the patch */
    MAX_PATCH_REACH = 16, /* along both its axes together */
    MAX_PATCH_STRIDE = 2
};

static bool suits_patch(const Slide *slide, int64_t taps) {
    return slide->var >= 0 && slide->stride < taps &&
           (slide->stride == 1 || (slide->stride <= MAX_PATCH_STRIDE && slide->dilation == 1));
}

/* Winograd's tiles may leave only the tap in time. A chunk has too few frames to share many, and
 * outside the patch a clip's first launches can skip it. */
static bool has_only_time(const Task *task) {
    return task->winograd.axes.count == MAX_TILED_AXES &&
           is_padded_time(task, first_var(tap_vars(&task->node)));
}

/* Trimmed taps count, or the order of the sum would follow the length of the input. */
static Vars choose_patch_taps(const Task *task) {
    const Node *node = &task->node;
    if (has_only_time(task))
        return 0;
    Vars chosen = 0;
    int64_t taps = 1;
    int64_t reach = 0;
    FOR_EACH_VAR_OUTWARDS (tap, tap_vars(node)) {
        const Slide *slide = &task->slides[tap];
        int64_t size = node->vars[tap].size + slide->trimmed;
        int64_t more = max64(slide->dilation, -slide->dilation) * (size - 1);
        if (__builtin_popcount(chosen) == 2 || !suits_patch(slide, size) ||
            taps * size > MAX_PATCH_TAPS || reach + more > MAX_PATCH_REACH)
            continue;
        chosen |= var_set(tap);
        reach += more;
        taps *= size;
    }
    FOR_EACH_VAR (tap, tap_vars(node))
        chosen &= node->vars[tap].size > 1 ? chosen : ~var_set(tap);
    return chosen;
}

static void add_axes(Context *cx, Packing *packing, const Node *node, Vars vars) {
    FOR_EACH_VAR (var, vars) {
        ENSURE(cx, packing->shape.rank < MAX_AXES - 1);
        packing->reading[packing->shape.rank] = index_var(cx, var);
        packing->vars[var] = index_var(cx, packing->shape.rank);
        char letter =
            (char)(var < node->free_count ? node->vars[var].letter : 'r' + var - node->free_count);
        shape_append(&packing->shape, letter, node->vars[var].size);
    }
}

Packing pack_outer_axes(Context *cx, const Task *task) {
    const Node *node = &task->node;
    Packing packing = {.patch_taps = choose_patch_taps(task)};
    Vars groups = task_row_vars(task) & access_vars(node->operands[CONTRACT_WEIGHT]);
    add_axes(cx, &packing, node, groups | (tap_vars(node) & ~packing.patch_taps));
    return packing;
}

/* [groups, outer taps, 16-byte planes of input channels, patch taps, output channels x plane]:
 * what a stage copies is then contiguous for each plane and tap. */
Packing pack_in_planes(const Plan *plan, const Task *task) {
    Context *cx = plan->cx;
    const Node *node = &task->node;
    int64_t width = plane_width(task);
    int k = depth_var(node);
    Packing packing = pack_outer_axes(cx, task);
    const Index *plane = index_var(cx, packing.shape.rank);
    packing.reading[packing.shape.rank] = index_div(cx, index_var(cx, k), width);
    shape_append(&packing.shape, 'l', ceil_div(node->vars[k].size, width));
    add_axes(cx, &packing, node, packing.patch_taps);

    const Index *column = index_var(cx, packing.shape.rank);
    packing.reading[packing.shape.rank] = index_combine(cx, width, index_var(cx, task->channel), 1,
                                                        index_mod(cx, index_var(cx, k), width));
    shape_append(&packing.shape, 'C', node->vars[task->channel].size * width);
    packing.vars[task->channel] = index_div(cx, column, width);
    packing.vars[k] = index_combine(cx, width, plane, 1, index_mod(cx, column, width));
    if (node->vars[k].size % width)
        packing.vars[k] = index_within(cx, packing.vars[k], -UNBOUNDED, node->vars[k].size);
    return packing;
}

/* [output channels, input channels] */
Packing pack_as_matrix(const Plan *plan, const Task *task) {
    const int vars[] = {task->channel, depth_var(&task->node)};
    Packing packing = {0};
    for (int axis = 0; axis < COUNT_OF(vars); axis++) {
        packing.reading[axis] = index_var(plan->cx, vars[axis]);
        packing.vars[vars[axis]] = index_var(plan->cx, axis);
        shape_append(&packing.shape, axis ? 'C' : 'o', task->node.vars[vars[axis]].size);
    }
    return packing;
}

bool reads_matrix(const Task *task) {
    return shape_find(&task->node.operands[CONTRACT_WEIGHT]->tensor->shape, 'l') < 0;
}
