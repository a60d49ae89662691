/* Gives the GPU something to do while a task waits for an exchange. First come the tasks that the
 * exchange needs, move by move; then, for as long as it travels, tasks that have nothing to do with
 * it, from before or after it in the spec.
 *
 *     as written   mlp  q  k  v  norm q  norm k  [exchange]  attention
 *     reordered    q  norm q  k  norm k  v  [exchange: mlp]  attention
 *
 * What changes places may hold as much more memory as the exchange holds itself. */
#include "schedule/timeline.h"

enum { TASKS_IN_SIGHT = 48 };

/* Of the tasks that are held back, with a bit for each. */
typedef uint64_t Held;

typedef struct {
    Plan *plan;
    Timeline *timeline;
    TaskList tasks; /* as they stood. They keep those positions until the end. */
    TaskList order;
    bool *placed;  /* by position */
    bool *fetched; /* by the tensor that a move fills */
    Task *held[TASKS_IN_SIGHT];
    int held_count;
} Arranger;

/* A move, with the seconds that the GPU and then the link spend on it alone. */
typedef struct {
    Held makers;
    double making, sending;
} Job;

typedef struct {
    LIST(Job) jobs;
    Held makers;
    double seconds; /* that are still to be filled */
    int64_t room;   /* bytes */
} Wait;

static Held bit_of(int index) {
    return UINT64_C(1) << index;
}

static double task_seconds(const Arranger *arranger, Task *task) {
    Step launch = whole_launch(task);
    return timeline_time(arranger->timeline, &launch, 1);
}

static double held_seconds(const Arranger *arranger, Held set) {
    double seconds = 0;
    for (int i = 0; i < arranger->held_count; i++)
        seconds += set & bit_of(i) ? task_seconds(arranger, arranger->held[i]) : 0;
    return seconds;
}

static Move *move_awaited(const Arranger *arranger, const Task *task, const Access *read) {
    Move *move = move_before(arranger->plan, task, read);
    return move && !arranger->fetched[read->tensor->id] ? move : NULL;
}

static void place(Arranger *arranger, Task *task) {
    if (arranger->placed[task->position])
        return;
    arranger->placed[task->position] = true;
    PUSH(arranger->plan->cx, arranger->order, task);
    FOR_EACH (read, task->reads)
        arranger->fetched[(*read)->tensor->id] |= move_before(arranger->plan, task, *read) != NULL;
}

/* Of those that are not placed yet, the ones given and all that they depend on. */
static Held with_makers(const Arranger *arranger, Held set) {
    for (int i = arranger->held_count - 1; i >= 0; i--) {
        set &= arranger->placed[arranger->held[i]->position] ? ~bit_of(i) : ~UINT64_C(0);
        for (int read = 0; set & bit_of(i) && read < arranger->held[i]->reads.count; read++) {
            const Buffer *source =
                source_of_read(arranger->plan, arranger->held[i]->reads.items[read]);
            for (int maker = 0; maker < i; maker++)
                set |= arranger->held[maker] == source->producer ? bit_of(maker) : 0;
        }
    }
    return set;
}

static Held makers_of(const Arranger *arranger, const Buffer *buffer) {
    for (int i = 0; i < arranger->held_count; i++)
        if (arranger->held[i] == buffer->producer)
            return with_makers(arranger, bit_of(i));
    return 0;
}

/* Returns their seconds. */
static double place_held(Arranger *arranger, Held set) {
    set = with_makers(arranger, set);
    for (int i = 0; i < arranger->held_count; i++)
        if (set & bit_of(i))
            place(arranger, arranger->held[i]);
    return held_seconds(arranger, set);
}

/* Places the oldest, until no more than `most` are held. */
static void release(Arranger *arranger, int most) {
    int kept = 0;
    for (int i = 0; i < arranger->held_count; i++) {
        if (i < arranger->held_count - most)
            place(arranger, arranger->held[i]);
        if (!arranger->placed[arranger->held[i]->position])
            arranger->held[kept++] = arranger->held[i];
    }
    arranger->held_count = kept;
}

static int64_t arena_bytes(const Buffer *buffer) {
    const Task *producer = buffer->held.move ? buffer->held.move->from->producer : buffer->producer;
    bool passes = producer && producer->node.phase != PHASE_SETUP;
    return passes && !tensor_is_port(buffer->tensor) ? buffer->layout.bytes : 0;
}

static int64_t bytes_stored(const Plan *plan, const Task *task) {
    int64_t bytes = 0;
    for (int i = 0; i < task->node.store_count; i++)
        bytes += arena_bytes(buffer_of(plan, task->node.stores[i].access->tensor));
    return bytes;
}

/* At most, while it is put off. */
static int64_t bytes_kept(const Plan *plan, const Task *task) {
    int64_t bytes = -bytes_stored(plan, task);
    FOR_EACH (read, task->reads)
        bytes += arena_bytes(buffer_of(plan, (*read)->tensor));
    return bytes;
}

static Wait describe_wait(const Arranger *arranger, const Exchange *exchange) {
    Plan *plan = arranger->plan;
    Wait wait = {0};
    Held shared = 0;
    FOR_EACH (move, exchange->moves) {
        Exchange alone = {.moves = {move, 1, 1}};
        Job job = {makers_of(arranger, (*move)->from),
                   .sending = timeline_time_exchange(arranger->timeline, &alone)};
        PUSH(plan->cx, wait.jobs, job);
        shared |= wait.makers & job.makers;
        wait.makers |= job.makers;
        wait.room += arena_bytes((*move)->from) + arena_bytes((*move)->to);
    }
    FOR_EACH (job, wait.jobs)
        job->making = held_seconds(arranger, job->makers & ~shared);
    return wait;
}

/* The tasks that stood before the exchange could start, and whose operands are too large to keep.
 */
static Held find_urgent(const Arranger *arranger, Wait *wait) {
    Held urgent = 0;
    int64_t kept = 0;
    for (int i = arranger->held_count - 1; i >= 0; i--) {
        if (bit_of(i) > wait->makers || (urgent | wait->makers) & bit_of(i))
            continue;
        int64_t more = bytes_kept(arranger->plan, arranger->held[i]);
        if (kept + more > wait->room)
            urgent |= with_makers(arranger, bit_of(i));
        else
            kept += more;
    }
    wait->room -= max64(kept, 0);
    return urgent;
}

/* Johnson's rule gives the shortest time for jobs that pass two machines in turn. */
static bool goes_before(const Job *a, const Job *b) {
    bool quick = a->making < a->sending;
    if (quick != (b->making < b->sending))
        return quick;
    return quick ? a->making < b->making : a->sending > b->sending;
}

static void place_makers(Arranger *arranger, Wait *wait) {
    Job *jobs = wait->jobs.items;
    for (int i = 1; i < wait->jobs.count; i++)
        for (Job *at = jobs + i; at > jobs && goes_before(at, at - 1); at--) {
            Job earlier = *at;
            *at = at[-1];
            at[-1] = earlier;
        }
    FOR_EACH (job, wait->jobs)
        place_held(arranger, job->makers);
}

static bool can_run(const Arranger *arranger, const Task *task) {
    FOR_EACH (read, task->reads) {
        const Task *producer = source_of_read(arranger->plan, *read)->producer;
        if (move_awaited(arranger, task, *read) ||
            (producer && !arranger->placed[producer->position]))
            return false;
    }
    return !arranger->placed[task->position];
}

static void bring_forward(Arranger *arranger, Wait *wait, const Task *consumer) {
    int end = (int)min64(consumer->position + TASKS_IN_SIGHT, arranger->tasks.count);
    for (int position = consumer->position + 1; position < end && wait->seconds > 0; position++) {
        Task *task = arranger->tasks.items[position];
        if (task->node.phase != consumer->node.phase || task->schedule.deferrable)
            return;
        int64_t bytes = bytes_stored(arranger->plan, task);
        if (bytes > wait->room || !can_run(arranger, task))
            continue;
        place(arranger, task);
        wait->room -= bytes;
        wait->seconds -= task_seconds(arranger, task);
    }
}

/* What this wait does not need stays held back for the next. */
static void fill_wait(Arranger *arranger, Exchange *exchange) {
    const Task *consumer = exchange->consumer;
    Wait wait = describe_wait(arranger, exchange);
    wait.seconds = timeline_time_exchange(arranger->timeline, exchange);
    place_held(arranger, find_urgent(arranger, &wait));
    place_makers(arranger, &wait);
    FOR_EACH (read, consumer->reads)
        wait.seconds -=
            place_held(arranger, makers_of(arranger, source_of_read(arranger->plan, *read)));
    for (int i = 0; i < arranger->held_count && wait.seconds > 0; i++)
        wait.seconds -= place_held(arranger, bit_of(i));
    bring_forward(arranger, &wait, consumer);
}

static Exchange exchange_before(const Arranger *arranger, const Task *task) {
    Exchange exchange = {.consumer = task};
    FOR_EACH (read, task->reads) {
        Move *move = move_awaited(arranger, task, *read);
        if (move && move->kind != MOVE_WEIGHT && !CONTAINS(exchange.moves, move))
            exchange_add(arranger->plan, &exchange, move);
    }
    return exchange;
}

/* Halos, rings and buckets of gradients have ways of their own to travel under arithmetic. */
static void arrange(Arranger *arranger, Task *task) {
    Exchange exchange = exchange_before(arranger, task);
    if (!exchange.moves.count && !task->schedule.deferrable) {
        release(arranger, TASKS_IN_SIGHT - 1);
        arranger->held[arranger->held_count++] = task;
        return;
    }
    if (task->schedule.deferrable || task->place.in_ring || can_split(&exchange))
        release(arranger, 0);
    else
        fill_wait(arranger, &exchange);
    place(arranger, task);
}

static TaskList find_order(Plan *plan, Timeline *timeline) {
    Arranger arranger = {plan, timeline, plan->tasks,
                         .placed = NEW_ARRAY(plan->cx, bool, plan->tasks.count),
                         .fetched = NEW_ARRAY(plan->cx, bool, plan->buffers.count)};
    FOR_EACH (task, arranger.tasks) {
        if ((*task)->position && task[-1]->node.phase != (*task)->node.phase)
            release(&arranger, 0);
        if (!arranger.placed[(*task)->position])
            arrange(&arranger, *task);
    }
    release(&arranger, 0);
    return arranger.order;
}

static bool is_in_order(const TaskList *tasks) {
    FOR_EACH (task, *tasks)
        if ((*task)->position != task - tasks->items)
            return false;
    return true;
}

static void take_order(Plan *plan, TaskList order) {
    plan_take_tasks(plan);
    FOR_EACH (task, order)
        plan_append(plan, *task);
}

/* Each wait is filled as if the link had nothing else to carry. Weights and gradients may be on
 * their way too, so the new order has to win as a whole. */
void fill_waits(Plan *plan) {
    Overlap overlap = plan->graph.parallel.overlap;
    if (!plan->exchange_count || overlap == OVERLAP_NEVER)
        return;
    const Plan old = *plan;
    Timeline *timeline = timeline_start(plan);
    double before = timeline_time(timeline, plan->steps.items, plan->steps.count);
    TaskList order = find_order(plan, timeline);
    if (!is_in_order(&order)) {
        take_order(plan, order);
        schedule_steps(plan);
        route_moves(plan);
        stagger_exchanges(plan);
        if (overlap == OVERLAP_ALWAYS ||
            timeline_time(timeline_start(plan), plan->steps.items, plan->steps.count) < before)
            return;
    }
    take_order(plan, old.tasks);
    plan->steps = old.steps;
    plan->exchange_count = old.exchange_count;
    route_moves(plan);
}
