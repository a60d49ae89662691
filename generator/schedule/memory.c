/* One allocation holds the weights, the stream's caches, the arena and the packing buffer. */
#include "schedule/schedule.h"

enum { MESSAGE_ALIGNMENT = 16 };

typedef struct {
    Plan *plan;
    BufferList by_birth;
    int *starts, *ends; /* the steps that start and await each exchange */
} Lifetimes;

static Storage storage_of(const Plan *plan, const Buffer *buffer) {
    if (tensor_is_port(buffer->tensor))
        return STORAGE_PORT;
    if (buffer->producer && buffer->producer->node.phase == PHASE_SETUP)
        return plan->graph.borrows_weights ? STORAGE_CACHE : STORAGE_WEIGHT;
    if (!buffer->producer && !buffer->held.move)
        return STORAGE_WEIGHT;
    return buffer->held.kept_from ? STORAGE_CACHE : STORAGE_ARENA;
}

static void touch(Lifetimes *lifetimes, Buffer *buffer, int from, int to) {
    if (buffer->memory.storage == STORAGE_NONE) {
        buffer->memory.storage = storage_of(lifetimes->plan, buffer);
        buffer->memory.birth = from;
        PUSH(lifetimes->plan->cx, lifetimes->by_birth, buffer);
    }
    buffer->memory.birth = (int)min64(buffer->memory.birth, from);
    buffer->memory.death = (int)max64(buffer->memory.death, to);
}

/* Setup runs such a task again when one of them is set, so all must be kept. */
static bool reads_several_weights(const Plan *plan, const Task *task) {
    FOR_EACH (read, task->reads)
        if (weight_source(plan, buffer_of(plan, (*read)->tensor)) !=
            weight_source(plan, task_result(plan, task)))
            return true;
    return false;
}

/* What runs on the second CUDA stream holds its buffers from the exchange's start to its wait. */
static void touch_step(Lifetimes *lifetimes, const Step *step, int index) {
    const Plan *plan = lifetimes->plan;
    int from = step->exchange ? lifetimes->starts[step->exchange->id] : index;
    int to = step->exchange ? lifetimes->ends[step->exchange->id] : index;
    if (step->kind == STEP_EXCHANGE)
        FOR_EACH (move, step->exchange->moves) {
            touch(lifetimes, (*move)->from, from, to);
            touch(lifetimes, (*move)->to, from, to);
        }
    if (step->kind != STEP_LAUNCH)
        return;
    FOR_EACH (read, step->task->reads)
        if (step->phase != PHASE_SETUP || reads_several_weights(plan, step->task))
            touch(lifetimes, buffer_of(plan, (*read)->tensor), from, to);
    for (int i = 0; i < step->task->node.store_count; i++)
        touch(lifetimes, buffer_of(plan, step->task->node.stores[i].access->tensor), from, to);
}

static Lifetimes find_lifetimes(Plan *plan) {
    Lifetimes lifetimes = {.plan = plan,
                           .starts = NEW_ARRAY(plan->cx, int, plan->exchange_count),
                           .ends = NEW_ARRAY(plan->cx, int, plan->exchange_count)};
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind != STEP_LAUNCH)
            (step->kind == STEP_WAIT ? lifetimes.ends : lifetimes.starts)[step->exchange->id] = i;
    }
    for (int i = 0; i < plan->steps.count; i++)
        touch_step(&lifetimes, &plan->steps.items[i], i);
    FOR_EACH (part, plan->buffers)
        if (((*part)->memory.reuses = (*part)->layout.within))
            touch(&lifetimes, (*part)->layout.within, (*part)->memory.birth, (*part)->memory.death);
    return lifetimes;
}

static bool lie_alike(const Buffer *a, const Buffer *b) {
    for (int axis = 0; axis < a->tensor->shape.rank; axis++)
        if (a->layout.stride[axis] != b->layout.stride[axis] ||
            a->held.stored.along[axis] != b->held.stored.along[axis])
            return false;
    return a->memory.storage == STORAGE_ARENA && b->memory.storage == STORAGE_ARENA &&
           a->stream.clock == b->stream.clock && a->tensor->dtype == b->tensor->dtype &&
           a->layout.bytes == b->layout.bytes && !a->held.move && !b->held.move;
}

/* Whether the task reads a tensor only at the element that it is about to store. */
static bool reads_only_at(const Task *task, const Tensor *tensor, const Access *store,
                          Context *cx) {
    if (tensor->shape.rank != store->tensor->shape.rank || task->node.kind == NODE_WINDOW ||
        task->node.term_count)
        return false;
    for (int i = 0; i < task->node.operand_count; i++)
        if (task->node.operands[i]->tensor == tensor)
            return false;
    FOR_EACH (read, task->reads)
        if ((*read)->tensor == tensor && access_retarget(cx, *read, store->tensor) != store)
            return false;
    return true;
}

static Buffer *root_of(Buffer *buffer) {
    return buffer->memory.reuses ? buffer->memory.reuses : buffer;
}

/* A residual is updated where it lies. */
static void reuse_in_place(Plan *plan, const Task *task, int last_step) {
    const Access *store = task->node.stores[0].access;
    Buffer *result = buffer_of(plan, store->tensor);
    FOR_EACH (read, task->reads) {
        Buffer *old = buffer_of(plan, (*read)->tensor);
        if (result->memory.reuses || root_of(old)->memory.death > last_step || task->family->call ||
            !reads_only_at(task, old->tensor, store, plan->cx) || !lie_alike(old, result))
            continue;
        result->memory.reuses = root_of(old);
        result->memory.reuses->memory.death = result->memory.death;
    }
}

/* A weight that is only repacked passes through the arena, before any pass uses that. */
static int64_t allocate_scratch(Plan *plan, int64_t start) {
    int64_t bytes = 0;
    FOR_EACH (buffer, plan->buffers) {
        if (!(*buffer)->held.used || (*buffer)->memory.storage != STORAGE_NONE)
            continue;
        (*buffer)->memory.storage =
            tensor_is_port((*buffer)->tensor) ? STORAGE_PORT : STORAGE_SCRATCH;
        (*buffer)->memory.offset = start;
        bytes = max64(bytes,
                      (*buffer)->memory.storage == STORAGE_SCRATCH ? (*buffer)->layout.bytes : 0);
    }
    return bytes;
}

/* Each rank's share of a gather is as long as the longest. */
static int64_t gathered_bytes(Plan *plan, const Move *move) {
    int64_t most = packed_traffic(plan, move, most_traffic(plan, move)).sent;
    return plan->ranks * round_up(most * move_unit_bytes(plan, move), MESSAGE_ALIGNMENT);
}

/* Exchanges follow one another on their CUDA stream, so all share the room of the largest. */
static int64_t packing_bytes(Plan *plan, const Exchange *exchange) {
    int64_t gathered = 0;
    int64_t most = 0;
    int64_t *bytes = NULL;
    FOR_EACH (entry, exchange->moves) {
        const Move *move = *entry;
        gathered += move->route.kind == SP_PACKED_GATHER ? gathered_bytes(plan, move) : 0;
        if (move->route.kind == SP_PACKED_GATHER)
            continue;
        bytes = bytes ? bytes : NEW_ARRAY(plan->cx, int64_t, plan->ranks);
        const Traffic *traffic = move_traffic(plan, move);
        int64_t unit = move_unit_bytes(plan, move);
        for (int rank = 0; rank < plan->ranks; rank++) {
            Traffic own = packed_traffic(plan, move, traffic[rank]);
            bytes[rank] += (own.sent + own.received) * unit +
                           (own.boxes_sent + own.boxes_received) * MESSAGE_ALIGNMENT;
            most = max64(most, bytes[rank]);
        }
    }
    return round_up(gathered + most, BUFFER_ALIGNMENT);
}

const Tensor *weight_source(const Plan *plan, const Buffer *buffer) {
    const Tensor *last = buffer->producer ? NULL : buffer->tensor;
    for (int i = 0; buffer->producer && i < buffer->producer->reads.count; i++) {
        const Tensor *source =
            weight_source(plan, buffer_of(plan, buffer->producer->reads.items[i]->tensor));
        last = last && last->id > source->id ? last : source;
    }
    return last;
}

/* All that is kept of one weight lies together, so that other shapes of the model can share it. */
static int64_t allocate_weights(Plan *plan) {
    BufferList *forms = NEW_ARRAY(plan->cx, BufferList, plan->buffers.count);
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->memory.storage == STORAGE_WEIGHT)
            PUSH(plan->cx, forms[weight_source(plan, *buffer)->id], *buffer);
    int64_t end = 0;
    for (int id = 0; id < plan->buffers.count; id++)
        FOR_EACH (form, forms[id]) {
            (*form)->memory.offset = end;
            end += (*form)->layout.bytes;
        }
    return end;
}

static int64_t largest_workspace(const Plan *plan) {
    int64_t bytes = 0;
    FOR_EACH (task, plan->tasks)
        if ((*task)->family->workspace)
            bytes = max64(bytes, (*task)->family->workspace(&plan->target));
    return bytes;
}

void allocate_memory(Plan *plan) {
    Lifetimes lifetimes = find_lifetimes(plan);
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_LAUNCH && step->phase != PHASE_SETUP && !is_audit(step->task))
            reuse_in_place(plan, step->task,
                           step->exchange ? lifetimes.ends[step->exchange->id] : i);
        if (step->kind == STEP_EXCHANGE)
            plan->packing_bytes = max64(plan->packing_bytes, packing_bytes(plan, step->exchange));
    }
    plan->weight_bytes = allocate_weights(plan);
    plan->cache_bytes = allocate_caches(plan, &lifetimes.by_birth, plan->weight_bytes);
    int64_t arena = plan->weight_bytes + plan->cache_bytes;
    plan->arena_bytes =
        max64(allocate_arena(plan, &lifetimes.by_birth, arena), allocate_scratch(plan, arena));
    plan->workspace_bytes = largest_workspace(plan);
    plan->arena_bytes += plan->workspace_bytes;
}
