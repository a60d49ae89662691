/* A causal decoder leaves its first frame as it is, and makes several frames of each later one. A
 * concatenation of the two would copy them all. So the product that makes the others starts one
 * position earlier, and stores the first frame there. What is left is a view.
 *
 *     product's position     0     1     2        its channels hold two frames each
 *     stored                a a   b c   d e
 *     concatenation           a   b c   d e
 */
#include "lower/fuse/fuse.h"
#include "plan/taps.h"

/* At an H100's rates, copying an element takes as long as a sum of twice this many terms. */
enum { TERMS_FOR_A_COPY = 250 };

typedef struct {
    Task *join, *product;
    const Access *first;
    int time;       /* the variable, in both tasks */
    int64_t frames; /* in each of the product's positions */
} Pair;

static int64_t width_of(const Task *task) {
    return task->node.vars[task->channel].size;
}

static const Index *time_plus(Context *cx, const Pair *pair, int64_t offset) {
    return index_affine(cx, index_var(cx, pair->time), 1, offset);
}

/* Where the product's result has a frame. */
static const Access *frame_in_product(Plan *plan, const Pair *pair, const Index *frame) {
    Context *cx = plan->cx;
    int channel = pair->join->channel;
    Access at = *access_identity(cx, task_result(plan, pair->product)->tensor);
    at.index[pair->time] = index_div(cx, frame, pair->frames);
    at.index[channel] = index_combine(cx, 1, index_var(cx, channel), width_of(pair->join),
                                      index_mod(cx, frame, pair->frames));
    return access_at(cx, at.tensor, at.index);
}

static bool have_one_shape(const Pair *pair) {
    const Node *joined = &pair->join->node, *made = &pair->product->node;
    FOR_EACH_VAR (var, task_row_vars(pair->join)) {
        int64_t size = made->vars[var].size;
        if (joined->vars[var].size != (var == pair->time ? 1 + pair->frames * size : size))
            return false;
    }
    return width_of(pair->product) == pair->frames * width_of(pair->join) &&
           width_of(pair->join) % VECTOR_WIDTH == 0;
}

static bool find_pair(Plan *plan, Task *join, Pair *pair) {
    Context *cx = plan->cx;
    const Expr *sum = join->node.stores[0].value;
    const Expr *const *parts = sum->args;
    if (sum->kind != EXPR_ADD || !parts[0]->access || !parts[1]->access || parts[0]->value != 0 ||
        parts[1]->value != 0)
        return false;
    Task *product = buffer_of(plan, parts[1]->access->tensor)->producer;
    *pair = (Pair){join, product, parts[0]->access, .time = node_find_var(&join->node, 'T')};
    if (!product || !has_plain_taps(product) || pair->time < 0 ||
        product->channel != join->channel || product->node.free_count != join->node.free_count ||
        pair->first->tensor->shape.rank != join->node.free_count)
        return false;
    pair->frames = width_of(product) / width_of(join);
    Access first = *access_identity(cx, pair->first->tensor);
    first.index[pair->time] = index_within(cx, time_plus(cx, pair, 0), -UNBOUNDED, 1);
    const Index *later = index_within(cx, time_plus(cx, pair, -1), 0, UNBOUNDED);
    return have_one_shape(pair) && pair->first == access_at(cx, first.tensor, first.index) &&
           parts[1]->access == frame_in_product(plan, pair, later);
}

/* It must wait for no input there, or a stream would give its first frame later. */
static bool meets_only_padding_before(const Task *product, int time) {
    const Access *input = product->node.operands[CONTRACT_INPUT];
    Span vars[MAX_VARS];
    node_ranges(&product->node, vars);
    vars[time] = (Span){-1, 0};
    int axis = store_axis(input, time);
    return axis >= 0 && span_is_empty(index_range(input->index[axis], vars));
}

static bool can_start_earlier(Plan *plan, const Pair *pair) {
    const Task *product = pair->product, *join = pair->join;
    const Node *node = &product->node;
    const Buffer *made = task_result(plan, product), *joined = task_result(plan, join);
    const Task *source = buffer_of(plan, pair->first->tensor)->producer;
    const Index *earlier[MAX_VARS] = {0};
    earlier[pair->time] = time_plus(plan->cx, pair, -1);
    Store own = node->stores[0];
    if (node->store_count != 1 || own.access != access_identity(plan->cx, made->tensor) ||
        own.value != expr_substitute(plan->cx, own.value, earlier) || made->readers != 1 ||
        made->tensor->role != TENSOR_VALUE || (source && source->position >= product->position))
        return false;
    bool in_step = product->stream.var == pair->time
                       ? made->stream.endless == joined->stream.endless
                       : product->stream.clock == join->stream.clock;
    return in_step && product->stream.var == join->stream.var && node->hint.kind == HINT_NONE &&
           !product->packing.done && product->reads.count + 2 < MAX_OPERANDS &&
           made->tensor->dtype == joined->tensor->dtype &&
           meets_only_padding_before(product, pair->time);
}

static bool is_worth_a_position(const Pair *pair) {
    const Node *node = &pair->product->node;
    return node_factors(node).on_tensor_cores &&
           count_values(node, summed_vars(node)) <= TERMS_FOR_A_COPY * node->vars[pair->time].size;
}

static const Expr *first_frame_or(Context *cx, const Pair *pair, const Expr *other) {
    Access first = *pair->first;
    int channel = pair->join->channel;
    first.index[channel] = index_mod(cx, first.index[channel], width_of(pair->join));
    const Expr *is_later = expr_index(cx, index_clamp(cx, time_plus(cx, pair, 0), 0, 2));
    return expr_select(cx, is_later, other,
                       expr_load(cx, access_at(cx, first.tensor, first.index), 0));
}

static void start_earlier(Plan *plan, const Pair *pair) {
    Context *cx = plan->cx;
    Task *product = pair->product;
    Node *node = &product->node;
    const Index *earlier[MAX_VARS] = {0};
    earlier[pair->time] = time_plus(cx, pair, -1);
    node->operands[CONTRACT_INPUT] = access_substitute(cx, node->operands[CONTRACT_INPUT], earlier);
    node->vars[pair->time].size++;
    node->stores[0] = (Store){task_add_tensor(plan, product, free_vars(node), 0,
                                              task_result(plan, product)->tensor->dtype, NULL),
                              first_frame_or(cx, pair, node->stores[0].value)};
    if (product->stream.var == pair->time)
        product->stream.clock =
            clock_in_steps(plan, pair->join->stream.clock, pair->frames, pair->frames - 1);
    inherit_clock(plan, product);
    task_refresh(plan, product);
    const Access *view = frame_in_product(plan, pair, time_plus(cx, pair, pair->frames - 1));
    pair->join->node.stores[0].value = expr_load(cx, view, 0);
    task_refresh(plan, pair->join);
}

/* Not in training, where a weight's gradient would read the view at a greater cost. */
void fold_first_frames(Plan *plan) {
    if (plan->graph.backward)
        return;
    bool folded = false;
    FOR_EACH (task, plan->tasks) {
        Pair pair;
        if (is_unhinted_map(*task) && (*task)->node.store_count == 1 &&
            find_pair(plan, *task, &pair) && can_start_earlier(plan, &pair) &&
            is_worth_a_position(&pair)) {
            start_earlier(plan, &pair);
            folded = true;
        }
    }
    if (folded)
        inline_views(plan);
}
