/* The order in which a contraction sums, and its weights laid out in that order.
 *
 * The order is: taps outside the patch, then channels 16 at a time, then taps in the patch. It
 * follows from the layer alone, so every tiling of every mesh gives the same bits. */
#include "plan/passes.h"

enum {
    MAX_PATCH_TAPS = 9,   /* their weights share a stage with the patch */
    MAX_PATCH_REACH = 16, /* along both its axes together */
    MAX_PATCH_STRIDE = 2
};

static bool suits_patch(const Slide *slide, int64_t taps) {
    return slide->var >= 0 && slide->stride < taps &&
           (slide->stride == 1 || (slide->stride <= MAX_PATCH_STRIDE && slide->dilation == 1));
}

static void choose_patch(Task *task) {
    const Node *node = &task->node;
    int64_t taps = 1;
    int64_t reach = 0;
    for (int tap = node->var_count - 2, axes = 0; tap >= node->free_count && axes < 2; tap--) {
        int64_t size = node->vars[tap].size;
        Slide *slide = &task->slides[tap];
        int64_t more = max64(slide->dilation, -slide->dilation) * (size - 1);
        if (!suits_patch(slide, size) || taps * size > MAX_PATCH_TAPS ||
            reach + more > MAX_PATCH_REACH)
            continue;
        slide->in_patch = true;
        reach += more;
        taps *= size;
        axes++;
    }
}

/* The packed weight as the contraction reads it, and its variables in terms of the packed axes. */
typedef struct {
    Shape shape;
    const Index *reading[MAX_AXES];
    const Index *vars[MAX_VARS];
} Packing;

static void add_axis(Context *cx, Packing *packing, const Node *node, int var) {
    ENSURE(cx, packing->shape.rank < MAX_AXES - 1);
    packing->reading[packing->shape.rank] = index_var(cx, var);
    packing->vars[var] = index_var(cx, packing->shape.rank);
    char letter = (char)(var < node->free_count ? 'g' : 'r' + var - node->free_count);
    shape_append(&packing->shape, letter, node->vars[var].size);
}

/* [groups, outer taps, 16-byte planes of input channels, patch taps, output channels x plane]:
 * what a stage copies is then contiguous for each plane and tap. */
static Packing lay_out(Context *cx, const Task *task, int64_t plane_width) {
    const Node *node = &task->node;
    int k = node->var_count - 1;
    Packing packing = {0};
    for (int var = 0; var < k; var++) {
        bool group = var != task->lane && (access_vars(node->operands[1]) >> var & 1U);
        if (var < node->free_count ? group : !task->slides[var].in_patch)
            add_axis(cx, &packing, node, var);
    }
    const Index *plane = index_var(cx, packing.shape.rank);
    packing.reading[packing.shape.rank] = index_div(cx, index_var(cx, k), plane_width);
    shape_append(&packing.shape, 'l', ceil_div(node->vars[k].size, plane_width));
    for (int tap = node->free_count; tap < k; tap++)
        if (task->slides[tap].in_patch)
            add_axis(cx, &packing, node, tap);

    const Index *column = index_var(cx, packing.shape.rank);
    packing.reading[packing.shape.rank] =
        index_combine(cx, plane_width, index_var(cx, task->lane), 1,
                      index_mod(cx, index_var(cx, k), plane_width));
    shape_append(&packing.shape, 'C', node->vars[task->lane].size * plane_width);
    packing.vars[task->lane] = index_div(cx, column, plane_width);
    packing.vars[k] = index_combine(cx, plane_width, plane, 1, index_mod(cx, column, plane_width));
    if (node->vars[k].size % plane_width)
        packing.vars[k] = index_within(cx, packing.vars[k], -UNBOUNDED, node->vars[k].size);
    return packing;
}

/* [output channels, input channels], for cuBLASLt. */
static Packing lay_out_matrix(Context *cx, const Task *task) {
    Packing packing = {0};
    add_axis(cx, &packing, &task->node, task->lane);
    add_axis(cx, &packing, &task->node, task->node.var_count - 1);
    packing.shape.axes[0] = 'o';
    packing.shape.axes[1] = 'C';
    return packing;
}

static void pack(Plan *plan, Task *task) {
    Context *cx = plan->cx;
    const Access *weight = task->node.operands[1];
    Packing packing = task->plain ? lay_out_matrix(cx, task)
                                  : lay_out(cx, task, 16 / dtype_bytes(plan->graph.dtype));
    const Expr *value = expr_load(cx, access_substitute(cx, weight, packing.vars), 0);
    bool stored = weight->tensor->role == TENSOR_WEIGHT;

    const int64_t key[] = {'w', (intptr_t)value, shape_elements(&packing.shape)};
    Task **packer = (Task **)plan_memo(plan, key, sizeof key);
    if (!*packer) {
        *packer = task_new_map(plan, &packing.shape, plan->graph.dtype, value, task);
        (*packer)->node.phase = stored ? PHASE_SETUP : task->node.phase;
        plan_append(plan, *packer);
    }
    task->node.operands[1] = access_at(cx, task_result(plan, *packer)->tensor, packing.reading);
    task_refresh(plan, task);
}

void pack_weights(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        if ((*task)->node.kind == NODE_CONTRACT) {
            choose_patch(*task);
            pack(plan, *task);
        }
        plan_append(plan, *task);
    }
}
