/* Which schemes a layer can take, which of those are accurate enough, and which it gets.
 *
 * Nothing here sees the mesh, the GPU or how weights are held, so none of those moves a bit. */
#include <math.h>
#include <string.h>

#include "lower/winograd/winograd.h"

/* A layer is judged on one GPU, and on one of as many as a machine has. */
enum { MANY_RANKS = 8 };

/* The model is rough, so a rewrite must leave at most this much of the time on one GPU. */
static const double WORTH_A_REWRITE = 0.9;

/* And `spgen tune` tries those that it puts below this. */
static const double WORTH_COMPARING = 1.1;

/* Usual values must lie this far above those at which an audit raises the alarm. */
static const double LEAST_MARGIN = 0x1p9;

typedef struct {
    const Plan *plan;
    const Task *task;
    Limit limit;
    int count;
    int taps[MAX_SCHEME_AXES]; /* a variable for each axis of the window; -1 if it has one tap */
    LIST(Method) methods;
} Menu;

/* The input's axis, if it is read at var + tap, and nothing else follows either; else -1. */
static int sliding_axis(Context *cx, const Task *task, int tap) {
    const Access *input = task->node.operands[CONTRACT_INPUT];
    int var = task->slides[tap].var;
    if (var < 0 || task->node.vars[tap].size != FILTER_TAPS)
        return -1;
    const Index *merged[MAX_VARS] = {0};
    merged[var] = index_combine(cx, 1, index_var(cx, var), 1, index_var(cx, tap));
    merged[tap] = index_const(cx, 0);
    Vars both = var_set(var) | var_set(tap);
    int found = -1;
    for (int axis = 0; axis < input->tensor->shape.rank; axis++) {
        const Index *index = input->index[axis];
        if (!(index->vars & both))
            continue;
        if (found >= 0 || index->vars != both || index_substitute(cx, index, merged) != index)
            return -1;
        found = axis;
    }
    return found;
}

/* A tile spreads a NaN over all its outputs, and the tokens that attention hides may hold one. */
static bool has_hidden_tokens(const Plan *plan, char letter) {
    FOR_EACH (entry, plan->graph.nodes) {
        const Node *node = *entry;
        if (!attend_extra(node, EXTRA_KEY_MASK) && !attend_extra(node, EXTRA_FROM))
            continue;
        FOR_EACH_VAR (var, own_token_vars(node) | other_token_vars(node))
            if (node->vars[var].letter == letter)
                return true;
    }
    return false;
}

/* Each call must bring whole tiles, or outputs would come later than they are known. Only a first
 * tile may start before the stream, or else a last one end after it. */
static bool fits_calls(const Plan *plan, const Task *task, TiledAxis *axis) {
    const Clock *clock = task->stream.clock;
    bool endless = plan->graph.stream.endless && task_result(plan, task)->stream.endless;
    for (int row = plan->rows; row >= 0 && clock->known[row]; row--)
        axis->offset = (int)floor_mod(-clock->known[row], axis->outputs);
    for (int row = 0; row <= plan->rows; row++) {
        int64_t known = clock->known[row];
        bool last = known == axis->size && !endless && !axis->offset;
        if (clock->ends[row] != known || (known && !last && (known + axis->offset) % axis->outputs))
            return false;
    }
    return clock->advance % axis->outputs == 0;
}

static bool add_axis(const Menu *menu, Method *method, int tap, int outputs) {
    const Plan *plan = menu->plan;
    const Task *task = menu->task;
    int input_axis = tap < 0 ? -1 : sliding_axis(plan->cx, task, tap);
    if (input_axis < 0 || method->axes.count == MAX_TILED_AXES)
        return false;
    Var var = task->node.vars[task->slides[tap].var];
    TiledAxis axis = {task->slides[tap].var, outputs, 0, var.size};
    const Buffer *input = buffer_of(plan, task->node.operands[CONTRACT_INPUT]->tensor);
    bool streamed = axis.var == task->stream.var;
    if (streamed != (input_axis == input->stream.axis) ||
        (streamed && !fits_calls(plan, task, &axis)) || has_hidden_tokens(plan, var.letter))
        return false;
    method->taps[method->axes.count] = tap;
    method->input_axes[method->axes.count] = input_axis;
    method->axes.along[method->axes.count++] = axis;
    return true;
}

static bool has_eleven_bits(const Node *node) {
    return node->tf32 || node->dtype == DTYPE_F16;
}

/* In f16, any scheme errs about as a rounding to bf16 does, and it spares the input one of those.
 * A layer that has 11 bits already can afford only the mildest, with nothing rounded but its
 * factors. That one raises their errors by the root of 5 / 3. */
static bool is_accurate(const Menu *menu, const Method *method) {
    const Node *node = &menu->task->node;
    double usual = SCALED_LIMIT / menu->limit.slack;
    bool in_range = usual >= LEAST_MARGIN * least_sound_peak(menu->task, method) &&
                    node->vars[depth_var(node)].size <= MAX_AUDITED_CHANNELS;
    return (in_range || method->factors == DTYPE_F32) &&
           (!has_eleven_bits(node) || tile_positions(&method->axes) <= 2);
}

/* All that go on from `method`, whose scheme has its first few axes. */
static void list_schemes(Menu *menu, Method method) {
    int axis = method.scheme.count++;
    if (axis == menu->count) {
        method.scheme.count = axis;
        if (method.axes.count && is_accurate(menu, &method))
            PUSH(menu->plan->cx, menu->methods, method);
        return;
    }
    for (int outputs = 1; outputs <= MAX_TILE_OUTPUTS; outputs *= 2) {
        Method longer = method;
        longer.scheme.outputs[axis] = outputs;
        if (outputs == 1 || add_axis(menu, &longer, menu->taps[axis], outputs))
            list_schemes(menu, longer);
    }
}

/* The transformed tensors have one more axis, for the group. */
static bool has_plain_axes(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->axes[axis] < 'A' || shape->axes[axis] > 'Z')
            return false;
    return shape->rank < MAX_AXES;
}

/* Returns how many axes have several. */
static int find_taps(Menu *menu) {
    const Node *node = &menu->task->node;
    const Shape *weight = &node->operands[CONTRACT_WEIGHT]->tensor->shape;
    int wide_axes = 0;
    for (int axis = 0; axis < MAX_SCHEME_AXES; axis++) {
        int tap = -1;
        FOR_EACH_VAR (var, tap_vars(node))
            if (node->vars[var].letter == tap_letter(axis) && node->vars[var].size > 1)
                tap = var;
        if (tap >= 0 || shape_find(weight, tap_letter(axis)) >= 0)
            menu->taps[menu->count++] = tap;
        wide_axes += tap >= 0;
    }
    return wide_axes;
}

static Menu menu_for(const Plan *plan, const Task *task, Limit limit) {
    const Node *node = &task->node;
    Menu menu = {plan, task, .limit = limit};
    Method narrowed = {.input = DTYPE_F16, .factors = DTYPE_F16, .products = DTYPE_F32};
    if (node->tf32 && is_accurate(&menu, &narrowed))
        PUSH(plan->cx, menu.methods, narrowed);
    int wide_axes = find_taps(&menu);
    Shape result = node_shape(node);
    DType wide = node->dtype == DTYPE_BF16 ? DTYPE_F16 : DTYPE_F32;
    DType factors = node_factors(node).on_tensor_cores ? DTYPE_F16 : DTYPE_F32;
    if (wide_axes > 1 && !task->narrow.spread && has_plain_axes(&result) &&
        has_plain_axes(&node->operands[CONTRACT_INPUT]->tensor->shape))
        list_schemes(&menu, (Method){.input = wide, .factors = factors, .products = wide});
    return menu;
}

/* The last axes go together. An axis with one tap stays direct, whatever is asked of it. */
static bool is_scheme(const Menu *menu, Scheme own, Scheme asked) {
    for (int i = 1; i <= own.count; i++) {
        bool single = menu->taps[own.count - i] < 0;
        int outputs = i <= asked.count && !single ? asked.outputs[asked.count - i] : 1;
        if (own.outputs[own.count - i] != outputs)
            return false;
    }
    return true;
}

static const char *method_name(Context *cx, const Method *method) {
    return !method ? "direct" : method->axes.count ? scheme_name(cx, method->scheme) : "f16";
}

/* Whether --conv allows it. NULL is the layer as it is. */
static bool is_allowed(const Menu *menu, const Method *method) {
    ConvOptions asked = menu->plan->options.conv;
    if (asked.method == CONV_AUTO)
        return !method || node_factors(&menu->task->node).on_tensor_cores;
    if (!method)
        return false;
    return method->axes.count ? !asked.scheme.count || is_scheme(menu, method->scheme, asked.scheme)
                              : !asked.scheme.count && menu->methods.count == 1;
}

typedef struct {
    const Method *method;
    double alone; /* its time on one GPU, as a share of the direct layer's */
    bool gains;
    double cost;
} Bid;

typedef LIST(Bid) Bids;

static double share_of_direct(const Menu *menu, const Method *method, Setting setting) {
    return method_time(menu->plan, menu->task, method, setting) /
           method_time(menu->plan, menu->task, NULL, setting);
}

/* On one GPU a method must gain whatever its neighbours get. Otherwise they count as its like.
 *
 * A tile spreads its rounding errors over all its outputs. Without a bias some of those may be 0,
 * as beside a black border, and a norm would then magnify the errors. So there it never gains. */
static Bid make_bid(const Menu *menu, const Method *method, Sequel sequel) {
    Setting alone = {sequel, .ranks = 1};
    Setting steady = {sequel, .ranks = 1, .steady = true};
    Setting among_like = {sequel, .ranks = 1, .among_its_like = true};
    Setting among_many = {sequel, MANY_RANKS, .among_its_like = true};
    bool bare = method && method->axes.count && !bias_of(menu->plan->cx, menu->task);
    Bid bid = {method, .alone = bare ? INFINITY : share_of_direct(menu, method, alone)};
    bid.gains = bid.alone < 1 && share_of_direct(menu, method, steady) < WORTH_A_REWRITE &&
                share_of_direct(menu, method, among_many) < 1;
    bid.cost = method_time(menu->plan, menu->task, method, among_like) +
               MANY_RANKS * method_time(menu->plan, menu->task, method, among_many);
    return bid;
}

/* The cheapest first. */
static Bids list_bids(const Menu *menu) {
    Sequel sequel = sequel_of(menu->plan, menu->task);
    Bids bids = {0};
    for (int i = -1; i < menu->methods.count; i++) {
        const Method *method = i < 0 ? NULL : &menu->methods.items[i];
        if (!is_allowed(menu, method))
            continue;
        Bid bid = make_bid(menu, method, sequel);
        PUSH(menu->plan->cx, bids, bid);
        Bid *place = &bids.items[bids.count - 1];
        for (; place > bids.items && bid.cost < place[-1].cost; place--)
            *place = place[-1];
        *place = bid;
    }
    return bids;
}

static const Bid *find_winner(const Menu *menu, const Bids *bids) {
    const Plan *plan = menu->plan;
    const Tuning *tuning = plan->options.tuning;
    const char *tuned = tuning ? tuning->method(plan, menu->task) : NULL;
    FOR_EACH (bid, *bids)
        if (tuned && !strcmp(tuned, method_name(plan->cx, bid->method)))
            return bid;
    FOR_EACH (bid, *bids)
        if (plan->options.conv.method != CONV_AUTO || !bid->method || bid->gains)
            return bid;
    return NULL;
}

/* The direct layer is always worth comparing with another. */
static const Rivals *list_rivals(const Menu *menu, const Bids *bids, const Bid *winner) {
    Context *cx = menu->plan->cx;
    bool automatic = menu->plan->options.conv.method == CONV_AUTO;
    Rivals *rivals = NEW(cx, Rivals);
    *rivals = (Rivals){menu->task->tuning_name, 1, {method_name(cx, winner->method)}};
    if (automatic && winner->method)
        rivals->methods[rivals->count++] = method_name(cx, NULL);
    FOR_EACH (bid, *bids)
        if (rivals->count < MAX_RIVALS && bid != winner && bid->method &&
            (!automatic || bid->alone < WORTH_COMPARING))
            rivals->methods[rivals->count++] = method_name(cx, bid->method);
    return rivals;
}

bool choose_method(Plan *plan, Task *task, Limit limit, Method *method) {
    Menu menu = menu_for(plan, task, limit);
    Bids bids = list_bids(&menu);
    const Bid *winner = find_winner(&menu, &bids);
    if (!winner)
        return false;
    task->winograd.rivals = list_rivals(&menu, &bids, winner);
    PUSH(plan->cx, plan->rivals, task->winograd.rivals);
    if (winner->method)
        *method = *winner->method;
    return winner->method;
}
