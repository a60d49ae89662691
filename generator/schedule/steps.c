/* The order of launches and exchanges.
 *
 * Exchanges run on a second CUDA stream. One starts as soon as its sources are written, and is
 * waited for just before its first reader. Shares of weights are always written, so there memory
 * sets the limit: they travel by themselves, a layer or two ahead. */
#include <math.h>

#include "schedule/duration.h"
#include "schedule/schedule.h"

enum { MOST_LAYERS_AHEAD = 2 };

typedef struct {
    Plan *plan;
    ExchangeList *starting;  /* before each task */
    Exchange **feeding;      /* each task */
    Exchange **supplying;    /* the weights of each task, and of those up to the next heavy one */
    Exchange **finishing;    /* outputs that are whole before each task, or after the last */
    ExchangeList completing; /* outputs, and not yet waited for */
    bool *scheduled;         /* whether a move is in an exchange, by the tensor that it fills */
} Scheduler;

static int ready_position(const Move *move) {
    return move->from->producer ? move->from->producer->position + 1 : 0;
}

/* Wider elements first, so that each stays aligned where several share a message. */
void exchange_add(Plan *plan, Exchange *exchange, Move *move) {
    PUSH(plan->cx, exchange->moves, move);
    Move **moves = exchange->moves.items;
    int bytes = dtype_bytes(move->to->tensor->dtype);
    int at = exchange->moves.count - 1;
    for (; at > 0 && dtype_bytes(moves[at - 1]->to->tensor->dtype) < bytes; at--)
        moves[at] = moves[at - 1];
    moves[at] = move;
}

int64_t bytes_brought(const Exchange *exchange) {
    int64_t bytes = 0;
    FOR_EACH (move, exchange->moves)
        bytes += (*move)->to->layout.bytes;
    return bytes;
}

static void add_move(Scheduler *scheduler, Exchange **exchange, Move *move) {
    if (!*exchange)
        *exchange = NEW(scheduler->plan->cx, Exchange);
    scheduler->scheduled[move->to->tensor->id] = true;
    exchange_add(scheduler->plan, *exchange, move);
}

/* The position after a task, or after the whole bucket that it opens. */
static int run_end(const Plan *plan, int position) {
    int end = position + 1;
    while (plan->tasks.items[position]->schedule.deferrable && end < plan->tasks.count &&
           plan->tasks.items[end]->schedule.deferrable)
        end++;
    return end;
}

static Exchange *gather_moves(Scheduler *scheduler, int position) {
    const Plan *plan = scheduler->plan;
    Exchange *exchange = NULL;
    for (int i = position, end = run_end(plan, position); i < end; i++)
        FOR_EACH (read, plan->tasks.items[i]->reads) {
            Move *move = move_before(plan, plan->tasks.items[i], *read);
            if (move && move->kind != MOVE_WEIGHT && !scheduler->scheduled[move->to->tensor->id] &&
                ready_position(move) <= position)
                add_move(scheduler, &exchange, move);
        }
    return exchange;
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
        if (plan->tasks.items[--start]->node.operand_count && !consumer->schedule.deferrable)
            break;
    return start;
}

static void plan_exchanges(Scheduler *scheduler) {
    Plan *plan = scheduler->plan;
    for (int position = 0; position < plan->tasks.count; position++) {
        Exchange *exchange = scheduler->feeding[position] = gather_moves(scheduler, position);
        if (!exchange)
            continue;
        exchange->consumer = plan->tasks.items[position];
        int start = start_position(plan, exchange);
        PUSH(plan->cx, scheduler->starting[start], exchange);
    }
    Exchange **after = NEW_ARRAY(plan->cx, Exchange *, plan->tasks.count + 1);
    FOR_EACH (buffer, plan->buffers) {
        Move *move = (*buffer)->held.move;
        if (move && (*buffer)->tensor->role == TENSOR_OUTPUT)
            add_move(scheduler, &after[run_end(plan, move->from->producer->position)], move);
    }
    scheduler->finishing = after;
}

static double seconds_to_bring(const Plan *plan, const Exchange *exchange) {
    double seconds = 0;
    FOR_EACH (move, exchange->moves)
        seconds += gather_passage(&plan->target.link, (double)(*move)->to->layout.bytes).seconds;
    return seconds;
}

/* Attention whose last wave has no room for NCCL's blocks ends later by all of their time. */
static bool is_held_up(const Work *work, Round round) {
    int all = work->plan->target.card.multiprocessors;
    return work->whole.task->node.kind == NODE_ATTEND && runs_in_waves(work->whole.task) &&
           floor_mod(-launch_tiles(work->plan, &work->whole, work->busiest, round), all) <
               gather_passage(&work->plan->target.link, INFINITY).blocks;
}

/* Under the heavy task before its first reader; and if that is too short, under one more. */
static int supply_position(const Plan *plan, const Exchange *exchange, int reader) {
    Phase phase = plan->tasks.items[reader]->node.phase;
    double exposed = seconds_to_bring(plan, exchange);
    int start = reader;
    for (int layers = 0; start > 0 && plan->tasks.items[start - 1]->node.phase == phase;) {
        Task *task = plan->tasks.items[--start];
        Work work = work_of(plan, task);
        Round round = {round_kinds(plan, false) - 1, false};
        double seconds = work_duration(&work, round).seconds;
        exposed -= is_held_up(&work, round) ? 0 : seconds;
        if (task->node.operand_count && (++layers == MOST_LAYERS_AHEAD || exposed <= 0))
            break;
    }
    return start;
}

/* Exchanges that start together queue in the order in which they are needed. */
static void start_supply(Scheduler *scheduler, Exchange *supply, int reader) {
    ExchangeList *queue = &scheduler->starting[supply_position(scheduler->plan, supply, reader)];
    PUSH(scheduler->plan->cx, *queue, supply);
    for (Exchange **at = queue->items + queue->count - 1;
         at > queue->items && at[-1]->consumer && at[-1]->consumer->position > reader; at--) {
        *at = at[-1];
        at[-1] = supply;
    }
}

static void plan_supplies(Scheduler *scheduler) {
    Plan *plan = scheduler->plan;
    Exchange **open = NULL;
    FOR_EACH (entry, plan->tasks) {
        const Task *task = *entry;
        if (task->position &&
            (entry[-1]->node.operand_count || entry[-1]->node.phase != task->node.phase))
            open = NULL;
        FOR_EACH (read, task->reads) {
            Move *move = buffer_of(plan, (*read)->tensor)->held.move;
            if (!move || scheduler->scheduled[move->to->tensor->id])
                continue;
            open = open ? open : &scheduler->supplying[task->position];
            add_move(scheduler, open, move);
        }
    }
    for (int reader = 0; reader < plan->tasks.count; reader++)
        if (scheduler->supplying[reader])
            start_supply(scheduler, scheduler->supplying[reader], reader);
}

Step exchange_step(StepKind kind, Phase phase, Exchange *exchange) {
    return (Step){.kind = kind, .phase = phase, .exchange = exchange};
}

Step whole_launch(Task *task) {
    return (Step){STEP_LAUNCH, task->node.phase, .task = task, .box = task->place.work,
                  .hole_var = -1};
}

static void add_exchange_step(Plan *plan, StepKind kind, Phase phase, Exchange *exchange) {
    if (kind == STEP_EXCHANGE)
        exchange->id = plan->exchange_count++;
    PUSH(plan->cx, plan->steps, exchange_step(kind, phase, exchange));
}

static void add_task(Plan *plan, Task *task, Exchange *exchange) {
    if (exchange)
        add_exchange_step(plan, STEP_WAIT, task->node.phase, exchange);
    PUSH(plan->cx, plan->steps, whole_launch(task));
}

static void end_phase(Scheduler *scheduler, Phase phase) {
    Plan *plan = scheduler->plan;
    FOR_EACH (exchange, scheduler->completing) {
        add_exchange_step(plan, STEP_WAIT, phase, *exchange);
        bool in_ports = true;
        FOR_EACH (move, (*exchange)->moves)
            in_ports &= (*move)->from == (*move)->to && (*move)->to->stream.clock;
        plan->steps.items[plan->steps.count - 1].trailing = in_ports;
    }
    scheduler->completing.count = 0;
}

void schedule_steps(Plan *plan) {
    int count = plan->tasks.count;
    plan->steps = (StepList){0};
    plan->exchange_count = 0;
    Scheduler scheduler = {.plan = plan,
                           .starting = NEW_ARRAY(plan->cx, ExchangeList, count),
                           .feeding = NEW_ARRAY(plan->cx, Exchange *, count),
                           .supplying = NEW_ARRAY(plan->cx, Exchange *, count),
                           .scheduled = NEW_ARRAY(plan->cx, bool, plan->buffers.count)};
    plan_exchanges(&scheduler);
    plan_supplies(&scheduler);
    for (int position = 0; position < count; position++) {
        Task *task = plan->tasks.items[position];
        Phase phase = task->node.phase;
        FOR_EACH (exchange, scheduler.starting[position])
            add_exchange_step(plan, STEP_EXCHANGE, phase, *exchange);
        if (scheduler.supplying[position])
            add_exchange_step(plan, STEP_WAIT, phase, scheduler.supplying[position]);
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
