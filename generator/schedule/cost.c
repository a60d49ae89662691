/* What a step costs each rank over one pass of the declared input. These are counts, which the
 * runtime's own counters must equal. */
#include <math.h>

#include "plan/taps.h"
#include "schedule/schedule.h"

static int64_t bytes_touched(const Plan *plan, const Access *access, const Span *vars) {
    const Tensor *tensor = access->tensor;
    int64_t bytes = dtype_bytes(tensor->dtype);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        bool streamed = axis == buffer_of(plan, tensor)->stream.axis;
        Span all = {0, streamed ? UNBOUNDED : tensor->shape.size[axis]};
        bytes *= span_length(span_intersect(index_range(access->index[axis], vars), all));
    }
    return bytes;
}

/* Each operand once: the box, less what only its hole touches. */
static int64_t operand_bytes(const Plan *plan, const Step *step, const Access *access, Span *vars,
                             Span hole) {
    int64_t whole = bytes_touched(plan, access, vars);
    if (span_is_empty(hole) || !(access_vars(access) >> step->hole_var & 1U))
        return whole;
    Span box = vars[step->hole_var];
    vars[step->hole_var] = (Span){box.lo, hole.lo};
    int64_t before = bytes_touched(plan, access, vars);
    vars[step->hole_var] = (Span){hole.hi, box.hi};
    int64_t after = bytes_touched(plan, access, vars);
    vars[step->hole_var] = box;
    return min64(whole, before + after);
}

/* Of usual data, an audit takes at most the first rows of each line, and a vector of each tile. To
 * watch for drowned outputs, as trained biases leave it to, it takes a sector of each group. */
static int64_t bytes_glanced_at(const Task *audit, const Access *read, const Span *vars) {
    int64_t of_lines = AUDIT_GLANCE * span_length(vars[depth_var(&audit->node)]);
    const TiledAxes *watched = &audit->winograd.watched;
    int64_t of_tiles = watched->count ? 2 * VECTOR_WIDTH * tile_products(watched) : VECTOR_WIDTH;
    FOR_EACH_VAR (var, free_vars(&audit->node)) {
        of_lines *= ceil_div(span_length(vars[var]), audit->tiling.tile[var]);
        of_tiles *= span_length(vars[var]);
    }
    return (of_lines + of_tiles) * dtype_bytes(read->tensor->dtype);
}

/* A look-up touches no more of its table than it picks. */
static int64_t most_bytes_read(const Task *task, const Access *read, const Span *vars) {
    const Node *node = &task->node;
    if (is_audit(task) && read == task->reads.items[AUDIT_INPUT])
        return bytes_glanced_at(task, read, vars);
    if (node->fold != FOLD_PICK || !has_var(access_vars(read), depth_var(node)))
        return INT64_MAX;
    int64_t bytes = dtype_bytes(read->tensor->dtype);
    FOR_EACH_VAR (var, free_vars(node))
        bytes *= span_length(vars[var]);
    return bytes;
}

static bool touches_within(const Access *inner, const Access *outer, const Span *vars) {
    for (int axis = 0; axis < inner->tensor->shape.rank; axis++)
        if (!span_contains(index_range(outer->index[axis], vars),
                           index_range(inner->index[axis], vars)))
            return false;
    return true;
}

/* A map that reads the same elements again, as rope does, finds them in the cache. */
static bool repeats_a_read(const Task *task, const Access *const *read, const Span *vars) {
    for (const Access *const *earlier = task->reads.items; earlier < read; earlier++)
        if (task->node.kind == NODE_MAP && (*earlier)->tensor == (*read)->tensor &&
            touches_within(*read, *earlier, vars))
            return true;
    return false;
}

static Cost box_cost(const Plan *plan, const Step *step, Span *vars, Span hole) {
    const Task *task = step->task;
    const Node *node = &task->node;
    double points = 1;
    for (int var = 0; var < node->var_count; var++) {
        int64_t length = span_length(vars[var]) - (var == step->hole_var ? span_length(hole) : 0);
        if (length <= 0 && var < node->free_count)
            return (Cost){0};
        points *= (double)length;
    }
    Cost cost = {.launches = 1, .flops = llround(points * task_flops_per_point(task))};
    FOR_EACH (read, task->reads)
        if (!repeats_a_read(task, read, vars))
            cost.bytes_moved += min64(operand_bytes(plan, step, *read, vars, hole),
                                      most_bytes_read(task, *read, vars));
    for (int i = 0; i < node->store_count; i++)
        cost.bytes_moved += operand_bytes(plan, step, node->stores[i].access, vars, hole);
    return cost;
}

static Cost skipping_cost(const Plan *plan, const Step *step, Span *vars, Span hole) {
    const Task *task = step->task;
    int tap = task->skipping.tap;
    int var = task->slides[tap].var;
    Cost cost = {.flops_skipped = box_cost(plan, step, vars, hole).flops};
    for (Span left = vars[var]; !span_is_empty(left); left.lo = vars[var].hi) {
        vars[var] = first_launch(task, left);
        vars[tap] = taps_at(task, vars[var]);
        cost_add(&cost, box_cost(plan, step, vars, hole), 1);
    }
    cost.flops_skipped -= cost.flops;
    return cost;
}

Cost launch_cost(const Plan *plan, const Step *step, Coordinates rank, Span chunk) {
    const Task *task = step->task;
    if (task->is_idle)
        return (Cost){0};
    Span hole = step->hole_var < 0 ? (Span){0} : cut_hull_at(step->hole, rank);
    Span vars[MAX_VARS] = {0};
    for (int var = 0; var < task->node.var_count; var++)
        vars[var] = var == task->stream.var ? chunk : cut_hull_at(step->box.along[var], rank);
    return (task->skipping.guard ? skipping_cost : box_cost)(plan, step, vars, hole);
}

static Cost exchange_cost(const Plan *plan, const Exchange *exchange, const Traffic *const *traffic,
                          int rank, Round round) {
    Cost cost = {0};
    int64_t copied = 0;
    int64_t packed = 0;
    int64_t unpacked = 0;
    bool copies_first = false;
    for (int i = 0; i < exchange->moves.count; i++) {
        const Move *move = exchange->moves.items[i];
        Traffic own = traffic[i][rank];
        int64_t unit = span_length(chunk_in(plan, move->to->stream.clock, round)) *
                       dtype_bytes(move->to->tensor->dtype);
        if (!unit)
            continue;
        cost.exchanges |= own.boxes_sent || own.boxes_received;
        cost.bytes_sent += own.sent * unit;
        Traffic buffered = packed_traffic(plan, move, own);
        cost.bytes_moved += 2 * unit * (own.copied + buffered.sent + buffered.received);
        copied += move->route.to_self ? 0 : own.boxes_copied;
        copies_first |= own.boxes_copied && move->route.kind == SP_ALL_GATHER;
        packed += buffered.boxes_sent;
        unpacked += buffered.boxes_received;
    }
    *(unpacked && !packed && !copies_first ? &unpacked : &packed) += copied;
    cost.launches = ceil_div(packed, COPIES_PER_LAUNCH) + ceil_div(unpacked, COPIES_PER_LAUNCH);
    return cost;
}

void cost_add(Cost *total, Cost cost, int64_t times) {
    total->launches += times * cost.launches;
    total->exchanges += times * cost.exchanges;
    total->bytes_sent += times * cost.bytes_sent;
    total->flops += times * cost.flops;
    total->bytes_moved += times * cost.bytes_moved;
    total->flops_skipped += times * cost.flops_skipped;
}

/* In the rounds of one kind. Setup runs once, before the first. */
static int64_t times_run(const Plan *plan, const Step *step, Round round) {
    return step->phase == PHASE_SETUP ? round.kind == 0 : rounds_like(plan, round);
}

void add_step_costs(Plan *plan, const Step *step, bool pass, Cost *costs) {
    if (step->kind == STEP_WAIT || !runs_in_calls(plan, step))
        return;
    LIST(const Traffic *) traffic = {0};
    if (step->kind == STEP_EXCHANGE)
        FOR_EACH (move, step->exchange->moves)
            PUSH(plan->cx, traffic, move_traffic(plan, *move));
    for (Round round = {0, pass}; round.kind < round_kinds(plan, pass); round.kind++)
        for (int rank = 0; rank < plan->ranks; rank++) {
            Span chunk = chunk_in(
                plan, step->kind == STEP_EXCHANGE ? NULL : step->task->stream.clock, round);
            if (step->kind == STEP_EXCHANGE)
                cost_add(&costs[rank],
                         exchange_cost(plan, step->exchange, traffic.items, rank, round),
                         rounds_like(plan, round));
            else if (!span_is_empty(chunk))
                cost_add(&costs[rank], launch_cost(plan, step, plan_coordinates(plan, rank), chunk),
                         times_run(plan, step, round));
        }
}

int64_t step_bytes_moved(const Plan *plan, const Step *step) {
    int64_t bytes = 0;
    for (Round round = {0, true}; round.kind < round_kinds(plan, true); round.kind++) {
        Span chunk = chunk_in(plan, step->task->stream.clock, round);
        if (!span_is_empty(chunk))
            bytes += times_run(plan, step, round) *
                     launch_cost(plan, step, (Coordinates){0}, chunk).bytes_moved;
    }
    return bytes;
}
