/* How the producer finds its operands.
 *
 * Where all of them lie evenly in memory, one thread has the copy engine fetch their panels through
 * tensor maps. Any other layout, such as a padded view or a stream's wheel, is copied by the whole
 * warpgroup. Shared memory ends up the same. */
#include "kernels/attend_wgmma/attend_wgmma.h"

enum { MAX_MAP_DIMS = 5 };

static const char *const nouns[] = {"query", "key", "value", "gradient"};

static bool is_own(const Node *node, int operand) {
    bool of_queries = operand == ATTEND_QUERY || operand == ATTEND_GRADIENT;
    return of_queries != (node->attention.pass == ATTEND_KEY_GRADIENT);
}

static Vars token_vars(const Kernel *kernel, int operand) {
    const Node *node = &kernel->task->node;
    return kernel_moving(kernel,
                         is_own(node, operand) ? own_token_vars(node) : other_token_vars(node));
}

/* The axis whose index is that variable alone, if no other axis uses it; else -1. */
static int sole_axis(const Access *access, int var) {
    int found = -1;
    for (int axis = 0; axis < access->tensor->shape.rank; axis++) {
        if (!index_uses(access->index[axis], var))
            continue;
        if (found >= 0 || access->index[axis]->kind != INDEX_VAR)
            return -1;
        found = axis;
    }
    return found;
}

/* Whether each of a launch's tokens lies as far from the one before. */
static bool has_even_tokens(const Kernel *kernel, int operand) {
    const Task *task = kernel->task;
    const Access *access = task->node.operands[operand];
    const int64_t *stride = kernel_operand(kernel, access->tensor)->buffer->layout.stride;
    Vars vars = token_vars(kernel, operand);
    int64_t expected = 0;
    FOR_EACH_VAR_OUTWARDS (var, vars) {
        int axis = sole_axis(access, var);
        if (axis < 0 || (var != last_var(vars) && (!expected || stride[axis] != expected)))
            return false;
        expected = task_takes_whole(task, var) ? stride[axis] * task->node.vars[var].size : 0;
    }
    return vars != 0;
}

static int channel_axis(const Access *access) {
    return shape_find(&access->tensor->shape, 'C');
}

static bool has_adjacent_channels(const Kernel *kernel, int operand) {
    Context *cx = kernel->cx;
    const Access *access = kernel->task->node.operands[operand];
    int channel = kernel->task->operand_channel[operand];
    for (int axis = 0; axis < access->tensor->shape.rank; axis++) {
        const Index *index = access->index[axis];
        if (axis == channel_axis(access))
            index = index_combine(cx, 1, index, -1, index_var(cx, channel));
        if (index_uses(index, channel))
            return false;
    }
    return true;
}

/* The axes that follow channels and tokens in an operand's map. A box has one position of each. */
static int list_batch_axes(const Kernel *kernel, int operand, int *axes) {
    const Access *access = kernel->task->node.operands[operand];
    const Buffer *buffer = kernel_operand(kernel, access->tensor)->buffer;
    int count = 0;
    for (int depth = access->tensor->shape.rank - 1; depth >= 0; depth--) {
        int axis = buffer->layout.order[depth];
        if (axis != channel_axis(access) &&
            !(access->index[axis]->vars & token_vars(kernel, operand)))
            axes[count++] = axis;
    }
    return count;
}

static bool can_be_mapped(const Kernel *kernel, int operand) {
    const Access *access = kernel->task->node.operands[operand];
    const Buffer *buffer = kernel_operand(kernel, access->tensor)->buffer;
    int axes[MAX_AXES];
    for (int axis = 0; axis < access->tensor->shape.rank; axis++)
        if (buffer->layout.period[axis])
            return false;
    return !access_is_guarded(access) && has_adjacent_channels(kernel, operand) &&
           has_even_tokens(kernel, operand) &&
           2 + list_batch_axes(kernel, operand, axes) <= MAX_MAP_DIMS;
}

/* Two axes of the planner's own may have one letter. */
static const char *start_name(const Kernel *kernel, int operand, int axis) {
    const Shape *shape = &kernel->task->node.operands[operand]->tensor->shape;
    const char *name =
        format(kernel->cx, "%s_map_%s", nouns[operand], axis_name(kernel->cx, shape->axes[axis]));
    return shape_find(shape, shape->axes[axis]) == axis ? name
                                                        : format(kernel->cx, "%s_%d", name, axis);
}

static Point at_channel(const Kernel *kernel, int operand) {
    Point point = kernel->point;
    point.names[kernel->task->operand_channel[operand]] = "channel";
    return point;
}

static const char *coordinate(Kernel *kernel, int operand, int axis) {
    Point point = at_channel(kernel, operand);
    return format(kernel->cx, "%s - args.%s",
                  kernel_index(kernel, kernel->task->node.operands[operand]->index[axis], &point),
                  start_name(kernel, operand, axis));
}

/* Of the box that starts at `channel`, and at the first token of the block or the tile. */
static const char *coordinates(Kernel *kernel, int operand) {
    const Access *access = kernel->task->node.operands[operand];
    int axes[MAX_AXES];
    int count = list_batch_axes(kernel, operand, axes);
    Text list = {.cx = kernel->cx};
    text_printf(&list, "%s, %s", coordinate(kernel, operand, channel_axis(access)),
                is_own(&kernel->task->node, operand) ? "first_row" : "first");
    for (int i = 0; i < count; i++)
        text_join(&list, ", ", coordinate(kernel, operand, axes[i]));
    return text_string(&list);
}

static int lines_of(const Kernel *kernel, int operand) {
    const Form *form = kernel->task->tiling.detail;
    return is_own(&kernel->task->node, operand) ? form_rows(form) : form->tokens;
}

static void add_start(Kernel *kernel, int operand, sp_field source) {
    Operand *owner = kernel_operand(kernel, kernel->task->node.operands[operand]->tensor);
    PUSH(kernel->cx, owner->fields,
         (Field){"int", start_name(kernel, operand, source.dim), source});
}

static void describe_map(Kernel *kernel, int operand) {
    const Access *access = kernel->task->node.operands[operand];
    int axes[MAX_AXES];
    int count = list_batch_axes(kernel, operand, axes);
    add_start(kernel, operand, (sp_field){SP_MAP_HELD, 0, channel_axis(access)});
    FOR_EACH_VAR_OUTWARDS (var, token_vars(kernel, operand))
        add_start(kernel, operand, (sp_field){SP_MAP_LOOP, var, sole_axis(access, var)});
    for (int i = 0; i < count; i++)
        add_start(kernel, operand, (sp_field){SP_MAP_HELD, 0, axes[i]});
    Field map = {"sp_tensor_map",
                 format(kernel->cx, "%s_map", nouns[operand]),
                 {SP_TENSOR_MAP, lines_of(kernel, operand), 0}};
    PUSH(kernel->cx, kernel_operand(kernel, access->tensor)->fields, map);
    kernel_fact(kernel, "box at %s", coordinates(kernel, operand));
}

void describe_sources(Kernel *kernel) {
    int count = head_operand_count(&kernel->task->node);
    bool mapped = true;
    for (int operand = 0; operand < count; operand++)
        mapped &= can_be_mapped(kernel, operand);
    kernel_trait(kernel, "mapped", mapped);
    for (int operand = 0; operand < count && mapped; operand++)
        describe_map(kernel, operand);
}

static void bind_address(Kernel *kernel, Bindings *copy, int operand) {
    const Access *access = kernel->task->node.operands[operand];
    Point point = at_channel(kernel, operand);
    Reference source = kernel_reference(kernel, access, &point);
    bind_text(copy, "source", source.address);
    bind_text(copy, "guards", source.inside);
    bind_text(
        copy, "token_vars",
        kernel_unflatten(kernel, token_vars(kernel, operand), access_vars(access), "token", false));
}

static void bind_own(Bindings *copy, const Form *form, bool second) {
    bind_text(copy, "to", second ? "own + OWN_BYTES / 2" : "own");
    bind_text(copy, "barrier", "own_full");
    bind_text(copy, "lines", "ROWS");
    bind_text(copy, "first_token", "first_row");
    bind_text(copy, "token_end", "row_count");
    bind_text(copy, "slab_start", "");
    bind_number(copy, "channels", form->head_size);
}

static void bind_staged(Bindings *copy, const Form *form, bool second) {
    bind_text(copy, "to", second ? "stage + SLAB_BYTES" : "stage");
    bind_text(copy, "barrier", "barrier");
    bind_text(copy, "lines", "TOKENS");
    bind_text(copy, "first_token", "first");
    bind_text(copy, "token_end", "token_count");
    bind_text(copy, "slab_start", form->slab < form->head_size ? "first_channel + " : "");
    bind_number(copy, "channels", form->slab);
}

static void add_copy(Kernel *kernel, Items *copies, int operand) {
    Bindings *copy = add_item(kernel->cx, copies);
    if (is_own(&kernel->task->node, operand))
        bind_own(copy, kernel->task->tiling.detail, copies->count > 1);
    else
        bind_staged(copy, kernel->task->tiling.detail, copies->count > 1);
    bind_text(copy, "noun", nouns[operand]);
    if (!bound(&kernel->bindings, "mapped").number) {
        bind_address(kernel, copy, operand);
        return;
    }
    int axes[MAX_AXES];
    bind_number(copy, "dims", 2 + list_batch_axes(kernel, operand, axes));
    bind_text(copy, "coordinates", coordinates(kernel, operand));
}

/* In the order of the operands, the own rows and the other side's pair up as they are scored. */
void bind_sources(Kernel *kernel) {
    const Node *node = &kernel->task->node;
    Items own = {0};
    Items scored = {0};
    Items values = {0};
    for (int operand = 0; operand < head_operand_count(node); operand++) {
        bool only_weighted = operand == ATTEND_VALUE && node->attention.pass == ATTEND_FORWARD;
        add_copy(kernel, is_own(node, operand) ? &own : only_weighted ? &values : &scored, operand);
    }
    bind_items(&kernel->bindings, "own_copies", own);
    bind_items(&kernel->bindings, "scored_copies", scored);
    bind_items(&kernel->bindings, "value_copies", values);
}
