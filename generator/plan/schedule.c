/* The order of launches and exchanges.
 *
 * Exchanges run on a second stream. One starts as soon as its sources are written, and is waited
 * for just before its first reader. A convolution that would have to wait at once is split: the
 * tiles that need no halo run meanwhile, and the others follow the exchange on its stream.
 *
 *     main     producer --+-- core tiles ------------+-- next
 *     second              +-- exchange -- seam tiles +
 */
#include "plan/passes.h"

/* Weight gradients are summed over the ranks in a few buckets, of at most about this size. */
#define MAX_BUCKET_BYTES (INT64_C(64) << 20)

enum { FEWEST_BUCKETS = 4, SMALL_ELEMENTS = 1 << 16 };

typedef LIST(Exchange *) ExchangeList;

typedef struct {
    Plan *plan;
    ExchangeList *starting;  /* before each task */
    Exchange **feeding;      /* each task */
    Exchange **finishing;    /* outputs that are whole before each task, or after the last */
    ExchangeList completing; /* outputs, and not yet waited for */
} Scheduler;

static Buffer *source_of(const Plan *plan, const Access *read) {
    Buffer *buffer = buffer_of(plan, read->tensor);
    return buffer->move ? buffer->move->from : buffer;
}

/* A task is deferrable if it waits for partial sums, and all that waits for it in turn is small or
 * ends in a weight's gradient. */
static void mark_deferrable(Plan *plan) {
    bool *urgent = NEW_ARRAY(plan->cx, bool, plan->buffers.count);
    bool *leisurely = NEW_ARRAY(plan->cx, bool, plan->tasks.count);
    for (int i = plan->tasks.count - 1; i >= 0; i--) {
        const Task *task = plan->tasks.items[i];
        leisurely[i] = task->node.phase == PHASE_BACKWARD;
        for (int store = 0; store < task->node.store_count; store++) {
            const Tensor *tensor = task->node.stores[store].access->tensor;
            bool small = shape_elements(&tensor->shape) <= SMALL_ELEMENTS;
            leisurely[i] &= !urgent[tensor->id] &&
                            (tensor->role != TENSOR_OUTPUT || small || tensor_accumulates(tensor));
        }
        FOR_EACH (read, task->reads)
            urgent[source_of(plan, *read)->tensor->id] |= !leisurely[i];
    }
    FOR_EACH (task, plan->tasks)
        FOR_EACH (read, (*task)->reads) {
            const Buffer *source = source_of(plan, *read);
            if (source->partial || (source->producer && source->producer->deferrable))
                (*task)->deferrable = leisurely[(*task)->position];
        }
}

static void flush(Plan *plan, TaskList *bucket) {
    FOR_EACH (task, *bucket)
        plan_append(plan, *task);
    *bucket = (TaskList){0};
}

static int64_t bytes_awaited(const Plan *plan, const Task *task) {
    return task->deferrable ? source_of(plan, task->reads.items[0])->bytes : 0;
}

static int64_t bucket_bytes(const Plan *plan) {
    int64_t total = 0;
    FOR_EACH (task, plan->tasks)
        total += bytes_awaited(plan, *task);
    return min64(total / FEWEST_BUCKETS, MAX_BUCKET_BYTES);
}

/* Setup comes first, weight by weight. A full bucket's exchange runs while the next one fills. */
static void order_tasks(Plan *plan) {
    mark_deferrable(plan);
    int64_t full = bucket_bytes(plan);
    TaskList tasks = plan_take_tasks(plan);
    TaskList *packers = NEW_ARRAY(plan->cx, TaskList, plan->buffers.count);
    FOR_EACH (task, tasks)
        if ((*task)->node.phase == PHASE_SETUP)
            PUSH(plan->cx, packers[(*task)->reads.items[0]->tensor->id], *task);
    for (int id = 0; id < plan->buffers.count; id++)
        flush(plan, &packers[id]);

    TaskList filling = {0};
    TaskList travelling = {0};
    int64_t bytes = 0;
    FOR_EACH (task, tasks) {
        if (!(*task)->deferrable) {
            if ((*task)->node.phase != PHASE_SETUP)
                plan_append(plan, *task);
            continue;
        }
        PUSH(plan->cx, filling, *task);
        bytes += bytes_awaited(plan, *task);
        if (bytes >= full) {
            flush(plan, &travelling);
            travelling = filling;
            filling = (TaskList){0};
            bytes = 0;
        }
    }
    flush(plan, &travelling);
    flush(plan, &filling);
}

static int ready_position(const Move *move) {
    return move->from->producer ? move->from->producer->position + 1 : 0;
}

/* Wider elements first, so that each stays aligned where several share a message. */
static void add_move(Plan *plan, Exchange **exchange, Move *move) {
    if (!*exchange)
        *exchange = NEW(plan->cx, Exchange);
    move->scheduled = true;
    PUSH(plan->cx, (*exchange)->moves, move);
    Move **moves = (*exchange)->moves.items;
    int bytes = dtype_bytes(move->to->tensor->dtype);
    int at = (*exchange)->moves.count - 1;
    for (; at > 0 && dtype_bytes(moves[at - 1]->to->tensor->dtype) < bytes; at--)
        moves[at] = moves[at - 1];
    moves[at] = move;
}

/* The position after a task, or after the whole bucket that it opens. */
static int run_end(const Plan *plan, int position) {
    int end = position + 1;
    while (plan->tasks.items[position]->deferrable && end < plan->tasks.count &&
           plan->tasks.items[end]->deferrable)
        end++;
    return end;
}

static Exchange *gather_moves(Plan *plan, int position) {
    Exchange *exchange = NULL;
    for (int i = position, end = run_end(plan, position); i < end; i++)
        FOR_EACH (read, plan->tasks.items[i]->reads) {
            Move *move = buffer_of(plan, (*read)->tensor)->move;
            if (move && !move->scheduled && ready_position(move) <= position)
                add_move(plan, &exchange, move);
        }
    return exchange;
}

static bool can_split(const Exchange *exchange) {
    FOR_EACH (move, exchange->moves)
        if ((*move)->from != (*move)->to)
            return false;
    return exchange->consumer->node.kind == NODE_CONTRACT && !exchange->consumer->library;
}

/* A copy takes memory from when it starts, so it is started under one heavy task at most. */
static int start_position(const Plan *plan, const Exchange *exchange) {
    const Task *consumer = exchange->consumer;
    int ready = 0;
    FOR_EACH (move, exchange->moves)
        ready = (int)max64(ready, ready_position(*move));
    int start = consumer->position;
    while (start > ready && !can_split(exchange) &&
           plan->tasks.items[start - 1]->node.phase == consumer->node.phase)
        if (plan->tasks.items[--start]->node.operand_count && !consumer->deferrable)
            break;
    return start;
}

static void plan_exchanges(Scheduler *scheduler) {
    Plan *plan = scheduler->plan;
    for (int position = 0; position < plan->tasks.count; position++) {
        Exchange *exchange = scheduler->feeding[position] = gather_moves(plan, position);
        if (!exchange)
            continue;
        exchange->consumer = plan->tasks.items[position];
        int start = start_position(plan, exchange);
        PUSH(plan->cx, scheduler->starting[start], exchange);
    }
    Exchange **after = NEW_ARRAY(plan->cx, Exchange *, plan->tasks.count + 1);
    FOR_EACH (buffer, plan->buffers) {
        Move *move = (*buffer)->move;
        if (move && (*buffer)->tensor->role == TENSOR_OUTPUT)
            add_move(plan, &after[run_end(plan, move->from->producer->position)], move);
    }
    scheduler->finishing = after;
}

static void add_launch(Plan *plan, Task *task, Region box, Exchange *after) {
    PUSH(plan->cx, plan->steps,
         (Step){STEP_LAUNCH, task->node.phase, after, task, box, -1, NULL, false});
}

static void add_exchange_step(Plan *plan, StepKind kind, Phase phase, Exchange *exchange) {
    if (kind == STEP_EXCHANGE)
        exchange->id = plan->exchange_count++;
    PUSH(plan->cx, plan->steps, (Step){.kind = kind, .phase = phase, .exchange = exchange});
}

static void add_task(Plan *plan, Task *task, Exchange *exchange) {
    Region core = task->work;
    if (!exchange || !can_split(exchange) || !find_core(plan, task, exchange, &core)) {
        if (exchange)
            add_exchange_step(plan, STEP_WAIT, task->node.phase, exchange);
        add_launch(plan, task, task->work, NULL);
        return;
    }
    add_launch(plan, task, core, NULL);
    Region rest = task->work;
    for (int var = 0; var < task->node.free_count; var++) {
        if (core.along[var] == rest.along[var])
            continue;
        add_launch(plan, task, rest, exchange);
        Step *seam = &plan->steps.items[plan->steps.count - 1];
        seam->hole_var = var;
        seam->hole = rest.along[var] = core.along[var];
    }
    add_exchange_step(plan, STEP_WAIT, task->node.phase, exchange);
}

static void end_phase(Scheduler *scheduler, Phase phase) {
    Plan *plan = scheduler->plan;
    FOR_EACH (exchange, scheduler->completing) {
        add_exchange_step(plan, STEP_WAIT, phase, *exchange);
        bool in_ports = true;
        FOR_EACH (move, (*exchange)->moves)
            in_ports &= (*move)->from == (*move)->to && (*move)->to->clock;
        plan->steps.items[plan->steps.count - 1].trailing = in_ports;
    }
    scheduler->completing.count = 0;
}

void schedule_steps(Plan *plan) {
    order_tasks(plan);
    int count = plan->tasks.count;
    Scheduler scheduler = {.plan = plan,
                           .starting = NEW_ARRAY(plan->cx, ExchangeList, count),
                           .feeding = NEW_ARRAY(plan->cx, Exchange *, count)};
    plan_exchanges(&scheduler);
    for (int position = 0; position < count; position++) {
        Task *task = plan->tasks.items[position];
        Phase phase = task->node.phase;
        FOR_EACH (exchange, scheduler.starting[position])
            add_exchange_step(plan, STEP_EXCHANGE, phase, *exchange);
        add_task(plan, task, scheduler.feeding[position]);
        Exchange *finishing = scheduler.finishing[position + 1];
        if (finishing) {
            add_exchange_step(plan, STEP_EXCHANGE, phase, finishing);
            PUSH(plan->cx, scheduler.completing, finishing);
        }
        if (position + 1 == count || plan->tasks.items[position + 1]->node.phase != phase)
            end_phase(&scheduler, phase);
    }
}
