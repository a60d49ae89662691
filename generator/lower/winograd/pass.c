/* Convolutions of bounded inputs: by Winograd's transforms, or in f16 in place of TF32. */
#include "lower/fuse/fuse.h"
#include "lower/winograd/winograd.h"
#include "plan/taps.h"

typedef struct {
    Task *task;
    Limit limit;
    Method method;
    const Expr *input_scale; /* NULL: the task stays as it is */
} Choice;

typedef LIST(Choice *) ChoiceList;

/* Such as an upsampled input's, for which fold_upsampling() has a cheaper way. */
static bool divides_a_tap(const Index *index, Vars taps) {
    for (int i = 0; i < index->term_count; i++)
        if (divides_a_tap(index->terms[i].index, taps))
            return true;
    return (index->vars & taps) && index->x &&
           (index->kind == INDEX_DIV || divides_a_tap(index->x, taps));
}

/* One weight serves all its positions, and each of its channels is one of the input's. */
static bool is_plain_convolution(const Task *task) {
    const Node *node = &task->node;
    if (!has_plain_taps(task) || node->linear || node->hint.kind != HINT_NONE ||
        task->packing.done || task->reads.count + node->store_count >= MAX_OPERANDS)
        return false;
    const Access *input = node->operands[CONTRACT_INPUT];
    const Access *weight = node->operands[CONTRACT_WEIGHT];
    int channels = shape_find(&input->tensor->shape, 'C');
    for (int axis = 0; axis < input->tensor->shape.rank; axis++)
        if (divides_a_tap(input->index[axis], tap_vars(node)))
            return false;
    return weight->tensor->role == TENSOR_WEIGHT && !(access_vars(weight) & task_row_vars(task)) &&
           store_var(input, channels) == depth_var(node) &&
           input->tensor->shape.size[channels] == node->vars[depth_var(node)].size;
}

static bool choose(Plan *plan, Task *task, Choice *choice) {
    choice->task = task;
    if (is_plain_convolution(task))
        choice->limit = limit_of(plan->cx, task->node.operands[CONTRACT_INPUT]->tensor);
    return choice->limit.size && choose_method(plan, task, choice->limit, &choice->method);
}

static Task *append_narrowed(Plan *plan, Task *task, DType factors, const Expr *weight_scale) {
    Context *cx = plan->cx;
    task->node.dtype = factors;
    task->node.tf32 = false;
    task->winograd.part = WINOGRAD_NARROWED;
    task->packing.weight = with_raw(cx, weight_scale, task_weight(cx, task));
    replace_raw(plan, task,
                expr_binary(cx, EXPR_MUL, expr_raw(cx, 0), expr_const(cx, 1 / SCALED_LIMIT)));
    task->family = NULL;
    choose_family(plan, task);
    plan_append(plan, task);
    return task;
}

static void append_chosen(Plan *plan, Scalings *known, const Choice *choice) {
    Task *task = choice->task;
    const Method *method = &choice->method;
    const Node layer = task->node;
    Scaling scaling = scale_operands(plan, known, task, choice->input_scale, method, choice->limit);
    Task *product = method->axes.count
                        ? append_transformed(plan, task, method, scaling.weight)
                        : append_narrowed(plan, task, method->factors, scaling.weight);
    if (scaling.least)
        product->winograd.audit = new_audit(plan, &layer, method, product, &scaling);
}

/* The earliest task that may come to store a convolution's input: a map may yet join another. */
static int earliest_storer(const Plan *plan, const Task *task) {
    const Task *producer = buffer_of(plan, task->node.operands[CONTRACT_INPUT]->tensor)->producer;
    int position = -1;
    FOR_EACH (read, producer->reads) {
        const Task *earlier = buffer_of(plan, (*read)->tensor)->producer;
        if (earlier && producer->node.kind == NODE_MAP)
            position = (int)max64(position, earlier->position);
    }
    return position < 0 ? producer->position : position;
}

/* Not in training, where the backward pass would differentiate weights that are rounded otherwise.
 * An input's scale comes before whatever stores that input, which can then apply it. */
void transform_convolutions(Plan *plan) {
    Context *cx = plan->cx;
    if (plan->graph.backward || plan->options.conv.method == CONV_DIRECT)
        return;
    TaskList tasks = plan_take_tasks(plan);
    Choice *choices = NEW_ARRAY(cx, Choice, tasks.count);
    ChoiceList *scaled_before = NEW_ARRAY(cx, ChoiceList, tasks.count);
    for (int i = 0; i < tasks.count; i++)
        if (choose(plan, tasks.items[i], &choices[i]))
            PUSH(cx, scaled_before[earliest_storer(plan, tasks.items[i])], &choices[i]);
    Scalings known = {0};
    for (int i = 0; i < tasks.count; i++) {
        FOR_EACH (choice, scaled_before[i])
            (*choice)->input_scale =
                add_input_scale(plan, &known, (*choice)->task, (*choice)->limit);
        if (choices[i].input_scale)
            append_chosen(plan, &known, &choices[i]);
        else
            plan_append(plan, tasks.items[i]);
    }
    if (plan->tasks.count == tasks.count)
        return;
    add_shortcuts_in_transforms(plan);
    sink_maps(plan);
    drop_dead_tasks(plan);
}
