/* Streaming is box arithmetic along time: after each call, how much of each tensor is known?
 *
 * The answer is tabulated until every padding and slice has been left behind, and then for one
 * cycle, after which it only repeats further on. A second table says how long each tensor would be
 * if the stream ended there, which is more where a layer looks ahead. */
#include <string.h>

#include "graph/ending.h"
#include "lower/lower.h"

enum { MAX_CALLS_TABULATED = 1 << 16, MAX_POSITIONS_PACED = 256 };

typedef struct {
    int64_t top, bottom;
} Fraction;

typedef LIST(int64_t) Counts;

typedef struct {
    bool streamed;
    Fraction rate; /* positions for each call, in the long run */
    Counts known, ends;
    int64_t cropped; /* positions that its producer could compute at the end, and leaves out */
    int64_t wanted;  /* the first position that its readers have yet to read */
} Timing;

typedef struct {
    Plan *plan;
    Timing *timings; /* by tensor id */
    int64_t cycle;
    bool has_ends; /* some tensor is padded or cropped at the stream's end */
} Timer;

/* How much of its operands a task is given. */
typedef enum { AS_KNOWN, AS_IF_ENDED, AS_DECLARED } Horizon;

static Timing *timing_of(const Timer *timer, const Access *access) {
    return &timer->timings[access->tensor->id];
}

static Fraction fraction(int64_t top, int64_t bottom) {
    int64_t common = max64(gcd64(top, bottom), 1);
    return (Fraction){top / common, bottom / common};
}

/* How fast an index grows when `var` grows at `rate`. Lengthens the cycle until each division in
 * it starts over in step. */
static Fraction growth(const Index *index, int var, Fraction rate, int64_t *cycle) {
    if (!index_uses(index, var))
        return (Fraction){0, 1};
    if (index->kind == INDEX_VAR)
        return rate;
    Fraction sum = index->x ? growth(index->x, var, rate, cycle) : (Fraction){0, 1};
    for (int i = 0; i < index->term_count; i++) {
        Fraction term = growth(index->terms[i].index, var, rate, cycle);
        sum = fraction(sum.top * term.bottom + index->terms[i].scale * term.top * sum.bottom,
                       sum.bottom * term.bottom);
    }
    if (index->kind != INDEX_DIV && index->kind != INDEX_MOD)
        return sum;
    sum = fraction(sum.top, sum.bottom * index->value);
    *cycle = lcm64(*cycle, sum.bottom);
    return index->kind == INDEX_DIV ? sum : (Fraction){0, 1};
}

static _Noreturn void refuse(const Plan *plan, const Task *task, const char *reason) {
    fail_in(plan, task->node.origin, "'%s' cannot be streamed along %c: %s", task_label(task),
            plan->graph.stream.axis, reason);
}

/* The free variable that drives an endless operand, which must follow it however far it goes. */
static int driving_var(const Plan *plan, const Task *task, const Index *index) {
    const Node *node = &task->node;
    const int64_t far = INT64_C(1) << 56;
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    for (int var = 0; var < node->free_count; var++) {
        Span declared = vars[var];
        vars[var] = (Span){far, far + 1};
        Span read = index_range(index, vars);
        vars[var] = declared;
        if (!span_is_empty(read) && read.lo > INT32_MAX && var != task->channel)
            return var;
    }
    if (index->vars & ((1U << node->free_count) - 1))
        refuse(plan, task,
               index_uses(index, task->channel) && index->vars == 1U << task->channel
                   ? "the stream would run along the channels"
                   : "it needs the stream's end, to wrap around or to go on after it");
    refuse(plan, task, "it works over that whole axis, which needs unbounded history");
}

static void follow_endless_read(Timer *timer, Task *task, const Access *read, Fraction *rate) {
    Plan *plan = timer->plan;
    const Index *index = read->index[buffer_of(plan, read->tensor)->stream.axis];
    if (!index->vars) { /* one declared position, broadcast */
        plan->graph.stream.endless = false;
        return;
    }
    const Index *open = index_open_end(plan->cx, index, 0);
    timer->has_ends |= open != index;
    int var = driving_var(plan, task, open);
    if (task->stream.var >= 0 && task->stream.var != var)
        refuse(plan, task, "the stream would run along two of its axes");
    int64_t unused = 1;
    Fraction slope = growth(open, var, (Fraction){1, 1}, &unused);
    Fraction source = timing_of(timer, read)->rate;
    Fraction own = fraction(source.top * slope.bottom, source.bottom * slope.top);
    if (task->stream.var >= 0 && (own.top != rate->top || own.bottom != rate->bottom))
        plan->graph.stream.endless = false;
    task->stream.var = var;
    *rate = own;
}

/* Whether a slice ends the stream along the task's axis. */
static bool is_cut_off(Plan *plan, const Task *task) {
    Cutoff cutoff = task->node.cutoff;
    if (cutoff.kind == CUTOFF_NONE || cutoff.var != task->stream.var)
        return false;
    if (cutoff.kind == CUTOFF_FROM_END)
        refuse(plan, task, "it counts positions from the stream's end");
    plan->graph.stream.endless &= cutoff.length <= task->node.vars[cutoff.var].size;
    return true;
}

static void follow_finite_reads(const Plan *plan, Task *task) {
    FOR_EACH (read, task->reads) {
        int axis = buffer_of(plan, (*read)->tensor)->stream.axis;
        int var = axis < 0 ? -1 : principal_var(plan, task, (*read)->index[axis]);
        if (task->stream.var < 0 && var < task->node.free_count && var != task->channel)
            task->stream.var = var;
    }
}

/* Sizes that agree in the declared clip may be a stream's and a fixed one. */
static bool outruns_a_read(const Plan *plan, const Task *task) {
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    FOR_EACH (read, task->reads) {
        const Buffer *buffer = buffer_of(plan, (*read)->tensor);
        for (int axis = 0; axis < buffer->tensor->shape.rank; axis++)
            if (!(buffer->stream.endless && axis == buffer->stream.axis) &&
                index_uses((*read)->index[axis], task->stream.var) &&
                index_range((*read)->index[axis], vars).hi > buffer->tensor->shape.size[axis])
                return true;
    }
    return false;
}

/* Calls past the table repeat its positions, so a value must not grow with them. */
static bool counts_positions(const Plan *plan, const Task *task) {
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    vars[task->stream.var] = (Span){INT64_C(1) << 56, (INT64_C(1) << 56) + 1};
    ExprList exprs = task_exprs(plan->cx, task);
    FOR_EACH (expr, exprs) {
        Span values = (*expr)->index ? index_range((*expr)->index, vars) : (Span){0};
        if (values.lo < INT32_MIN || values.hi > INT32_MAX)
            return true;
    }
    return false;
}

static void classify(Timer *timer, Task *task) {
    Plan *plan = timer->plan;
    Timing timing = {.rate = {0, 1}};
    FOR_EACH (read, task->reads) {
        timing.streamed |= timing_of(timer, *read)->streamed;
        if (buffer_of(plan, (*read)->tensor)->stream.endless)
            follow_endless_read(timer, task, *read, &timing.rate);
    }
    bool endless = task->stream.var >= 0 && !is_cut_off(plan, task);
    follow_finite_reads(plan, task);
    if (!endless)
        timing.rate = (Fraction){0, 1};
    timer->cycle = lcm64(timer->cycle, timing.rate.bottom);
    FOR_EACH (read, task->reads)
        for (int axis = 0; axis < (*read)->tensor->shape.rank; axis++)
            growth((*read)->index[axis], task->stream.var, timing.rate, &timer->cycle);
    if (timer->cycle >= MAX_CALLS_TABULATED)
        refuse(plan, task, "its strides repeat only after too many calls; use a longer step");
    for (int i = 0; i < task->node.store_count; i++) {
        const Access *store = task->node.stores[i].access;
        Buffer *buffer = buffer_of(plan, store->tensor);
        buffer->stream.axis = store_axis(store, task->stream.var);
        buffer->stream.endless = endless && buffer->stream.axis >= 0;
        if (endless && !buffer->stream.endless) /* an output drops the axis, which has size 1 */
            plan->graph.stream.endless = false;
        *timing_of(timer, store) = timing;
    }
    plan->graph.stream.endless &=
        !outruns_a_read(plan, task) && !(endless && counts_positions(plan, task));
}

static int number_of_end(Plan *plan, Buffer *buffer) {
    if (!plan->ends.count || plan->ends.items[plan->ends.count - 1] != buffer)
        PUSH(plan->cx, plan->ends, buffer);
    return plan->ends.count - 1;
}

static void open_ends(Plan *plan, Task *task) {
    AccessList reads = task->reads;
    FOR_EACH (read, reads) {
        Buffer *source = buffer_of(plan, (*read)->tensor);
        const Index *index = source->stream.endless ? (*read)->index[source->stream.axis] : NULL;
        if (!index || index_open_end(plan->cx, index, 0) == index)
            continue;
        Access open = **read;
        open.index[source->stream.axis] =
            index_open_end(plan->cx, index, number_of_end(plan, source));
        task_redirect(plan, task, *read, access_at(plan->cx, open.tensor, open.index));
    }
}

static int64_t latest(const Counts *counts) {
    return counts->count ? counts->items[counts->count - 1] : 0;
}

static int64_t declared_length(const Buffer *buffer) {
    return buffer->stream.axis < 0 ? 1 : buffer->tensor->shape.size[buffer->stream.axis];
}

static bool can_read(const Timer *timer, const Access *read, const Span *vars, Horizon horizon) {
    const Timing *timing = timing_of(timer, read);
    const Buffer *source = buffer_of(timer->plan, read->tensor);
    int64_t limit = horizon == AS_DECLARED
                        ? declared_length(source)
                        : latest(horizon == AS_KNOWN ? &timing->known : &timing->ends);
    if (source->stream.axis < 0)
        return limit > 0;
    const Index *index = read->index[source->stream.axis];
    if (index->kind == INDEX_END && horizon != AS_KNOWN)
        limit += index->value;
    Span wanted = index_range(index, vars);
    return span_is_empty(wanted) || wanted.hi <= limit;
}

static bool can_compute(const Timer *timer, const Task *task, Span positions, Horizon horizon) {
    Span vars[MAX_VARS];
    task_ranges(timer->plan, task, vars);
    if (task->stream.var >= 0)
        vars[task->stream.var] = positions;
    FOR_EACH (read, task->reads)
        if (timing_of(timer, *read)->streamed && !can_read(timer, *read, vars, horizon))
            return false;
    return true;
}

static int64_t last_position(const Plan *plan, const Task *task) {
    Span vars[MAX_VARS];
    task_ranges(plan, task, vars);
    return task->stream.var < 0 ? 1 : vars[task->stream.var].hi;
}

/* The first position from `start` on that cannot be computed. An index's range over many positions
 * may be overestimated. A launch must go by that, but a tensor's end must not. */
static int64_t advance(const Timer *timer, const Task *task, int64_t start, Horizon horizon) {
    int64_t end = last_position(timer->plan, task);
    int64_t done = start;
    for (int64_t leap = 1; leap;) {
        Span next = {horizon == AS_KNOWN ? start : done, done + leap};
        bool fits = next.hi <= end && can_compute(timer, task, next, horizon);
        done += fits ? leap : 0;
        leap = fits ? leap * 2 : leap / 2;
    }
    return done;
}

/* No index shows that a result stops short, as a transposed convolution's or a slice's may. */
static void find_crop(Timer *timer, const Task *task) {
    if (!task_result(timer->plan, task)->stream.endless)
        return;
    int64_t size = task->node.vars[task->stream.var].size;
    int64_t cropped = advance(timer, task, size, AS_DECLARED) - size;
    for (int i = 0; i < task->node.store_count; i++)
        timing_of(timer, task->node.stores[i].access)->cropped = cropped;
    timer->has_ends |= cropped > 0;
}

/* Whether no bound in the index will ever again change what it gives. */
static bool is_settled(const Index *index, const Span *vars, int var) {
    if (!index_uses(index, var))
        return true;
    for (int i = 0; i < index->term_count; i++)
        if (!is_settled(index->terms[i].index, vars, var))
            return false;
    if (!index->x)
        return true;
    Span x = index_range(index->x, vars);
    bool bounded = index->kind == INDEX_WITHIN || index->kind == INDEX_CLAMP;
    bool crosses = bounded ? (x.lo < index->lo || x.hi > index->hi) && x.lo < index->hi
                   : index->kind == INDEX_END ? x.lo < index_reach_back(index)
                                              : index->kind == INDEX_ABS && x.lo < 0;
    bool repeats =
        !growth(index->x, var, (Fraction){1, 1}, &(int64_t){1}).top; /* a phase of a stride */
    return (!crosses || repeats) && is_settled(index->x, vars, var);
}

/* Fusion may move a map into its readers, which then compute anew each position that they read. */
static int64_t first_to_compute(const Timer *timer, const Task *task) {
    int64_t first = latest(&timing_of(timer, task->node.stores[0].access)->known);
    for (int i = 0; i < task->node.store_count && task->node.kind == NODE_MAP; i++)
        first = min64(first, timing_of(timer, task->node.stores[i].access)->wanted);
    return first;
}

static bool is_steady(const Timer *timer, const Task *task) {
    int64_t known = latest(&timing_of(timer, task->node.stores[0].access)->known);
    if (!task_result(timer->plan, task)->stream.endless)
        return known == last_position(timer->plan, task);
    Span vars[MAX_VARS];
    task_ranges(timer->plan, task, vars);
    vars[task->stream.var].lo = first_to_compute(timer, task);
    FOR_EACH (read, task->reads) {
        const Buffer *source = buffer_of(timer->plan, (*read)->tensor);
        for (int axis = 0; axis < source->tensor->shape.rank; axis++)
            if (!is_settled((*read)->index[axis], vars, task->stream.var))
                return false;
        int64_t *wanted = &timing_of(timer, *read)->wanted;
        if (source->stream.endless)
            *wanted = min64(*wanted, index_range((*read)->index[source->stream.axis], vars).lo);
    }
    ExprList exprs = task_exprs(timer->plan->cx, task);
    FOR_EACH (expr, exprs)
        if ((*expr)->index && !is_settled((*expr)->index, vars, task->stream.var))
            return false;
    return known > 0;
}

/* Whether all later calls only repeat the pattern. */
static bool has_settled(const Timer *timer) {
    const Plan *plan = timer->plan;
    for (int id = 0; id < plan->buffers.count; id++)
        timer->timings[id].wanted = INT64_MAX;
    for (int i = plan->tasks.count - 1; i >= 0; i--) {
        const Task *task = plan->tasks.items[i];
        if (timing_of(timer, task->node.stores[0].access)->streamed && !is_steady(timer, task))
            return false;
    }
    return true;
}

static int64_t given_by(const Plan *plan, int call) {
    return plan->graph.stream.first + call * plan->graph.stream.step;
}

static void record(Context *cx, Timing *timing, int64_t known, int64_t end) {
    PUSH(cx, timing->known, known);
    PUSH(cx, timing->ends, end);
}

static void simulate_task(Timer *timer, const Task *task) {
    Plan *plan = timer->plan;
    const Timing *timing = timing_of(timer, task->node.stores[0].access);
    int64_t known = advance(timer, task, latest(&timing->known), AS_KNOWN);
    int64_t end = known;
    if (timer->has_ends && plan->graph.stream.endless)
        end = max64(advance(timer, task, latest(&timing->ends), AS_IF_ENDED) - timing->cropped, 0);
    if (end > INT32_MAX / 2)
        refuse(plan, task, "its warm-up spans more than 2^30 positions");
    for (int i = 0; i < task->node.store_count; i++)
        record(plan->cx, timing_of(timer, task->node.stores[i].access), min64(known, end), end);
}

static void simulate_call(Timer *timer, int64_t given) {
    Plan *plan = timer->plan;
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->stream.endless && (*buffer)->tensor->role == TENSOR_INPUT)
            record(plan->cx, &timer->timings[(*buffer)->tensor->id], given, given);
    FOR_EACH (task, plan->tasks)
        if (timing_of(timer, (*task)->node.stores[0].access)->streamed)
            simulate_task(timer, *task);
}

/* Padding needs something to copy, and a tensor of a fixed length must have reached it. */
static bool is_long_enough(const Timer *timer, const Access *read) {
    const Buffer *source = buffer_of(timer->plan, read->tensor);
    int64_t length = latest(&timing_of(timer, read)->ends);
    if (!source->stream.endless)
        return !timing_of(timer, read)->streamed || length == declared_length(source);
    const Index *index = read->index[source->stream.axis];
    return index->kind != INDEX_END || length > (index->end_mode == END_REFLECT ? index->value : 0);
}

static bool could_finish(const Timer *timer) {
    if (!timer->has_ends)
        return true;
    if (!timer->plan->graph.stream.endless)
        return false;
    FOR_EACH (task, timer->plan->tasks)
        FOR_EACH (read, (*task)->reads)
            if (!is_long_enough(timer, *read))
                return false;
    return true;
}

static void tabulate(Timer *timer) {
    Plan *plan = timer->plan;
    bool endless = plan->graph.stream.endless;
    int end = endless ? INT32_MAX : plan->calls;
    for (; plan->rows < end; plan->rows++) {
        if (plan->rows == MAX_CALLS_TABULATED)
            fail_at(plan->cx, plan->graph.stream.at, NULL,
                    "the stream does not settle within %d calls; use a longer step",
                    MAX_CALLS_TABULATED);
        simulate_call(timer, given_by(plan, plan->rows));
        if (!could_finish(timer))
            plan->finish.least_calls = (int)min64(plan->rows + 2, end);
        else if (end == INT32_MAX && has_settled(timer))
            end = plan->rows + 1 + (int)timer->cycle;
    }
    plan->cycle = endless ? (int)timer->cycle : 0;
}

static const Clock *make_clock(const Plan *plan, const Timing *timing) {
    size_t bytes = (size_t)plan->rows * sizeof(int64_t);
    int64_t *ends = NEW_ARRAY(plan->cx, int64_t, plan->rows + 1);
    Clock *clock = context_alloc(plan->cx, 1, sizeof(Clock) + sizeof(int64_t) + bytes);
    memcpy(&ends[1], timing->ends.items, bytes);
    memcpy(&clock->known[1], timing->known.items, bytes);
    clock->ends = context_intern(plan->cx, ends, sizeof(int64_t) + bytes);
    clock->advance = clock->known[plan->rows] - clock->known[plan->rows - plan->cycle];
    ENSURE(plan->cx, clock->advance * timing->rate.bottom == plan->cycle * timing->rate.top);
    ENSURE(plan->cx, ends[plan->rows] - ends[plan->rows - plan->cycle] == clock->advance);
    return context_intern(plan->cx, clock, sizeof(Clock) + sizeof(int64_t) + bytes);
}

/* Two tasks may keep time under one step and not under another. Fusion moves rounding points, so it
 * asks how they would go if the stream came one position at a time. */
static void find_paces(Timer *timer) {
    Plan *plan = timer->plan;
    int64_t positions = min64(given_by(plan, plan->rows - 1), MAX_POSITIONS_PACED);
    for (int id = 0; id < plan->buffers.count; id++)
        timer->timings[id].known.count = timer->timings[id].ends.count = 0;
    for (int64_t given = 1; given <= positions; given++)
        simulate_call(timer, given);
    FOR_EACH (task, plan->tasks) {
        Timing *timing = timing_of(timer, (*task)->node.stores[0].access);
        FOR_EACH (end, timing->ends)
            PUSH(plan->cx, timing->known, *end);
        if (timing->streamed)
            (*task)->stream.pace = context_intern(plan->cx, timing->known.items,
                                                  (size_t)timing->known.count * sizeof(int64_t));
    }
}

/* The declared calls must yield the declared clip, and no more. */
static void check_total(const Plan *plan, const Task *task) {
    if (task->stream.clock && task->stream.var >= 0)
        ENSURE(plan->cx, length_after(plan, task->stream.clock, plan->calls) ==
                             task->node.vars[task->stream.var].size);
}

/* An output that lags after any call makes the stream one that is finished. */
static void count_finishing_rounds(Plan *plan, const Clock *output) {
    for (int row = 0; row <= plan->rows && !plan->finish.rounds; row++)
        plan->finish.rounds = output->known[row] < output->ends[row];
    while (known_after(plan, output, (int64_t)plan->calls + plan->finish.rounds) <
           length_after(plan, output, plan->calls))
        plan->finish.rounds++;
}

static void start_inputs(Timer *timer) {
    Plan *plan = timer->plan;
    Stream stream = plan->graph.stream;
    if (stream.axis == 'C')
        fail_at(plan->cx, stream.at, NULL, "a stream cannot run along the channels");
    FOR_EACH (entry, plan->buffers) {
        Buffer *input = *entry;
        int axis = shape_find(&input->tensor->shape, stream.axis);
        if (input->tensor->role != TENSOR_INPUT || axis < 0)
            continue;
        input->stream.axis = axis;
        input->stream.endless = true;
        timer->timings[input->tensor->id] = (Timing){.streamed = true, .rate = {stream.step, 1}};
        plan->calls = (int)(1 + (input->tensor->shape.size[axis] - stream.first) / stream.step);
    }
}

void time_stream(Plan *plan) {
    if (!plan->graph.stream.axis)
        return;
    Timer timer = {plan, NEW_ARRAY(plan->cx, Timing, plan->buffers.count), .cycle = 1};
    start_inputs(&timer);
    FOR_EACH (task, plan->tasks)
        classify(&timer, *task);
    /* A stream that cannot go on ends where it is declared to, and its last call gives the rest. */
    for (int i = 0; i < plan->tasks.count && plan->graph.stream.endless; i++) {
        open_ends(plan, plan->tasks.items[i]);
        find_crop(&timer, plan->tasks.items[i]);
    }
    tabulate(&timer);
    for (int id = 0; id < plan->buffers.count; id++)
        if (timer.timings[id].streamed)
            plan->buffers.items[id]->stream.clock = make_clock(plan, &timer.timings[id]);
    FOR_EACH (task, plan->tasks) {
        (*task)->stream.clock = task_result(plan, *task)->stream.clock;
        check_total(plan, *task);
    }
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->tensor->role == TENSOR_OUTPUT && (*buffer)->stream.clock)
            count_finishing_rounds(plan, (*buffer)->stream.clock);
    if (!plan->finish.rounds && plan->cycle)
        plan->finish.least_calls = 0;
    find_paces(&timer);
}

static void close_ends(Plan *plan) {
    int64_t *lengths = NEW_ARRAY(plan->cx, int64_t, plan->ends.count);
    for (int i = 0; i < plan->ends.count; i++)
        lengths[i] = declared_length(plan->ends.items[i]);
    for (int i = 0; i < plan->tasks.count && plan->ends.count; i++) {
        Task *task = plan->tasks.items[i];
        task->node = node_close_ends(plan->cx, &task->node, lengths);
        task_refresh(plan, task);
    }
    plan->ends.count = plan->finish.rounds = plan->finish.least_calls = 0;
}

/* A chunk is too short to share, so a split along the streamed axis takes the clip whole. This
 * comes after fusion, which is then the same for every chunk dim. */
void settle_stream(Plan *plan) {
    char axis = plan->graph.stream.axis;
    const char *chunk_dim = axis ? strchr(plan->chunk_dims, axis) : NULL;
    if (!chunk_dim || plan->mesh[chunk_dim - plan->chunk_dims] == 1)
        return;
    const char *note =
        format(plan->cx,
               "%c is a chunk dim, so the stream is set aside and the clip computed whole.", axis);
    PUSH(plan->cx, plan->notes, note);
    close_ends(plan);
    plan->graph.stream = (Stream){0};
    plan->calls = plan->rows = plan->cycle = 0;
    FOR_EACH (buffer, plan->buffers) {
        (*buffer)->stream.axis = -1;
        (*buffer)->stream.clock = NULL;
        (*buffer)->stream.endless = false;
    }
    FOR_EACH (task, plan->tasks) {
        (*task)->stream.var = -1;
        (*task)->stream.clock = NULL;
    }
}
