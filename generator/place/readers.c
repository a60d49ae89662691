/* Placement follows operands, so it leaves work that has no split operand whole on every rank. This
 * pass goes backwards, and so knows what each rank's readers want of a result.
 *
 * - Whole work is narrowed to that. It then costs no exchange.
 * - If all of a product is wanted, it is split and gathered where that is faster.
 * - A map that lies between two exchanges is cut as its readers are, which leaves one.
 *
 * Only free variables are cut, so no sum changes. */
#include "place/price.h"
#include "place/site.h"

typedef struct {
    Region wanted; /* by the readers seen so far */
    bool pinned;   /* the caller gets it as it lies, or a `gather` has asked for it whole */
    bool adrift;   /* its producer is a map whose split operands all have to travel anyway */
} Note;

typedef struct {
    Plan *plan;
    Note *notes; /* by tensor id */
} Fitter;

static Note *note_of(const Fitter *fitter, const Access *access) {
    return &fitter->notes[access->tensor->id];
}

static bool is_whole_along(const Task *task, int mesh_axis) {
    return !region_varies(&task->place.work, task->node.var_count, mesh_axis);
}

bool is_repeated(const Plan *plan, const Task *task) {
    for (int m = 0; m < plan->mesh_axes; m++)
        if (plan->mesh[m] > 1 && is_whole_along(task, m))
            return true;
    return false;
}

static bool is_held_whole(const Plan *plan, const Buffer *buffer) {
    for (int m = 0; m < plan->mesh_axes && !buffer->place.on_demand; m++)
        if (region_varies(&buffer->place.owned, buffer->tensor->shape.rank, m))
            return false;
    return true;
}

static bool drifts(const Fitter *fitter, const Task *task) {
    Plan *plan = fitter->plan;
    bool travels = false;
    if (task->node.kind != NODE_MAP)
        return false;
    FOR_EACH (read, task->reads) {
        const Buffer *buffer = buffer_of(plan, (*read)->tensor);
        if (is_held_whole(plan, buffer))
            continue;
        Region need = access_region(plan, task, &task->place.work, *read, false);
        if (!note_of(fitter, *read)->adrift &&
            region_contains(&buffer->place.owned, &need, buffer->tensor->shape.rank))
            return false;
        travels = true;
    }
    return travels;
}

static bool follows_a_gather(const Fitter *fitter, const Task *task) {
    bool follows = task->node.hint.kind == HINT_GATHER;
    FOR_EACH (read, task->reads)
        follows |= note_of(fitter, *read)->pinned;
    return follows && is_repeated(fitter->plan, task);
}

static void take_notes(const Fitter *fitter) {
    FOR_EACH (entry, fitter->plan->tasks) {
        const Task *task = *entry;
        Note note = {.pinned = follows_a_gather(fitter, task), .adrift = drifts(fitter, task)};
        for (int i = 0; i < task->node.store_count; i++)
            *note_of(fitter, task->node.stores[i].access) = note;
    }
    FOR_EACH (buffer, fitter->plan->buffers)
        if ((*buffer)->tensor->role == TENSOR_OUTPUT) {
            const Move *move = (*buffer)->held.move;
            fitter->notes[(move ? move->from : *buffer)->tensor->id].pinned = true;
        }
}

/* Blocks may share the sums of reductions and correlations, in a way that depends on their cuts;
 * but not those of a few terms, as over the batch of a modulation. */
static bool may_share_sums(const Node *node) {
    enum { FEW_TERMS = 16 };
    return node->kind == NODE_REDUCE ||
           (node->kind == NODE_CORRELATE && count_points(node, summed_vars(node)) > FEW_TERMS);
}

/* Winograd's transforms are cut only between their tiles. */
static bool may_change(const Fitter *fitter, const Task *task) {
    const Node *node = &task->node;
    for (int i = 0; i < node->store_count; i++)
        if (note_of(fitter, node->stores[i].access)->pinned)
            return false;
    return !may_share_sums(node) && !(node->kind == NODE_WINDOW && task->winograd.axes.count) &&
           node->hint.kind == HINT_NONE && !task->packing.prepares_weight &&
           !task_result(fitter->plan, task)->place.on_demand &&
           (is_repeated(fitter->plan, task) || note_of(fitter, node->stores[0].access)->adrift);
}

static bool is_wanted(const Fitter *fitter, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++)
        if (!note_of(fitter, task->node.stores[i].access)->wanted.along[0])
            return false;
    return true;
}

/* The values of a free variable whose results are wanted. It must be one that can be cut. */
static const Cut *wanted_values(const Fitter *fitter, const Task *task, int var) {
    Context *cx = fitter->plan->cx;
    int64_t size = task->node.vars[var].size;
    const Cut *all = NULL;
    for (int i = 0; i < task->node.store_count; i++) {
        const Access *store = task->node.stores[i].access;
        int axis = store_axis(store, var);
        const Cut *own = store_var(store, axis) == var ? note_of(fitter, store)->wanted.along[axis]
                                                       : cut_whole(cx, size);
        all = all ? cut_union(cx, all, own) : own;
    }
    return cut_close_gaps(cx, all, grain_of(task, var), size);
}

static void cut_as_wanted(const Fitter *fitter, Site site) {
    FOR_EACH_VAR (var, free_vars(&site.task->node)) {
        const Cut *wanted = can_cut(site, var) ? wanted_values(fitter, site.task, var) : NULL;
        if (wanted && wanted->mesh_axis == site.mesh_axis)
            site.task->place.work.along[var] = wanted;
    }
}

static bool serves_its_readers(const Fitter *fitter, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++) {
        const Access *store = task->node.stores[i].access;
        Region made = access_region(fitter->plan, task, &task->place.work, store, false);
        if (!region_contains(&made, &note_of(fitter, store)->wanted, store->tensor->shape.rank))
            return false;
    }
    return true;
}

/* What travels must have one owner. */
static bool has_overlaps(const Task *task) {
    FOR_EACH_VAR (var, free_vars(&task->node)) {
        const Cut *cut = task->place.work.along[var];
        for (int64_t part = 0, end = 0; part < cut->parts; part++) {
            Span span = cut_hull(cut, (int)part);
            if (!span_is_empty(span) && span.lo < end)
                return true;
            end = max64(end, span.hi);
        }
    }
    return false;
}

static void narrow(const Fitter *fitter, Site site) {
    Task candidate = *site.task;
    cut_as_wanted(fitter, (Site){site.plan, &candidate, site.mesh_axis});
    if (!has_overlaps(&candidate) || serves_its_readers(fitter, &candidate))
        site.task->place.work = candidate.place.work;
}

/* With the gather of its one result. */
static double delivered_price(const Fitter *fitter, const Task *task, const Region *work) {
    Plan *plan = fitter->plan;
    const Access *store = task->node.stores[0].access;
    Region made = access_region(plan, task, work, store, false);
    Haul haul = {0};
    haul_add_fetch(plan, &haul, task_result(plan, task), &made, &note_of(fitter, store)->wanted);
    haul.copied = 0; /* it is gathered where it lies */
    return work_price(plan, task, work) + haul_price(plan, &haul);
}

/* A rank owns one box, which the phases of a folded upsampling would not make: they interleave. */
static bool makes_boxes(Plan *plan, const Task *task, const Region *work) {
    const Access *store = task->node.stores[0].access;
    Region made = access_region(plan, task, work, store, false);
    for (int axis = 0; axis < store->tensor->shape.rank; axis++)
        if (made.along[axis]->width > 1)
            return false;
    return true;
}

/* Few tokens take as long as reading the weight, so they are split by its columns. */
static bool split_if_faster(const Fitter *fitter, Site site) {
    Plan *plan = site.plan;
    Task *task = site.task;
    if (!task->node.operand_count || task->node.store_count != 1 || has_overlaps(task))
        return false;
    Region best = task->place.work;
    double whole = delivered_price(fitter, task, &best), least = whole;
    FOR_EACH_VAR (var, free_vars(&task->node)) {
        if (task->node.vars[var].size == 1 || !can_cut(site, var))
            continue;
        Region work = task->place.work;
        work.along[var] = cut_balanced(plan->cx, site.mesh_axis, plan->mesh[site.mesh_axis],
                                       task->node.vars[var].size, grain_of(task, var));
        if (!makes_boxes(plan, task, &work))
            continue;
        double seconds = delivered_price(fitter, task, &work);
        best = seconds < least ? work : best;
        least = seconds < least ? seconds : least;
    }
    task->place.work = best;
    return least < whole;
}

/* Readers of different channels would otherwise each fetch a copy of their own. */
static void gather_in_place(const Fitter *fitter, Buffer *buffer) {
    Context *cx = fitter->plan->cx;
    const Tensor *tensor = buffer->tensor;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        buffer->held.stored.along[axis] =
            cut_close_gaps(cx, fitter->notes[tensor->id].wanted.along[axis], 1, INT64_MAX);
    plan_add_move(fitter->plan, MOVE_GATHER, buffer, buffer, buffer->held.stored);
}

static void share_out(const Fitter *fitter, Task *task) {
    Plan *plan = fitter->plan;
    bool split = false;
    for (Site site = {plan, task, 0}; site.mesh_axis < plan->mesh_axes; site.mesh_axis++)
        if (plan->mesh[site.mesh_axis] > 1 && is_whole_along(task, site.mesh_axis))
            narrow(fitter, site);
    for (Site site = {plan, task, 0}; site.mesh_axis < plan->mesh_axes; site.mesh_axis++)
        if (plan->mesh[site.mesh_axis] > 1 && is_whole_along(task, site.mesh_axis))
            split |= split_if_faster(fitter, site);
    if (split)
        gather_in_place(fitter, task_result(plan, task));
}

static bool cuts_other_vars(const Plan *plan, const Task *task, const Task *other) {
    int vars = task->node.free_count;
    for (int m = 0; m < plan->mesh_axes; m++)
        if (region_cut_axes(&other->place.work, vars, m) &
            ~region_cut_axes(&task->place.work, vars, m))
            return true;
    return false;
}

/* As a concatenation of tokens that attention then wants by heads. A mere halo is left alone. */
static void move_to_readers(const Fitter *fitter, Task *task) {
    Plan *plan = fitter->plan;
    Task candidate = *task;
    FOR_EACH_VAR (var, free_vars(&task->node))
        candidate.place.work.along[var] = cut_whole(plan->cx, task->node.vars[var].size);
    for (int m = 0; m < plan->mesh_axes; m++)
        cut_as_wanted(fitter, (Site){plan, &candidate, m});
    if (cuts_other_vars(plan, task, &candidate) &&
        work_price(plan, task, &candidate.place.work) <
            work_price(plan, task, &task->place.work) + plan->target.link.group_seconds)
        task->place.work = candidate.place.work;
}

static void fit(const Fitter *fitter, Task *task) {
    Plan *plan = fitter->plan;
    if (note_of(fitter, task->node.stores[0].access)->adrift)
        move_to_readers(fitter, task);
    share_out(fitter, task);
    for (int i = 0; i < task->node.store_count; i++) {
        const Access *store = task->node.stores[i].access;
        buffer_of(plan, store->tensor)->place.owned =
            access_region(plan, task, &task->place.work, store, false);
    }
}

static void note_wants(const Fitter *fitter, const bool *changeable, const Task *task) {
    Plan *plan = fitter->plan;
    FOR_EACH (read, task->reads) {
        const Task *producer = buffer_of(plan, (*read)->tensor)->producer;
        if (!producer || !changeable[producer->position])
            continue;
        Region touched = access_region(plan, task, &task->place.work, *read, true);
        region_widen(plan->cx, &note_of(fitter, *read)->wanted, &touched,
                     (*read)->tensor->shape.rank);
    }
}

void fit_to_readers(Plan *plan) {
    if (plan->ranks == 1)
        return;
    Fitter fitter = {plan, NEW_ARRAY(plan->cx, Note, plan->buffers.count)};
    take_notes(&fitter);
    bool *changeable = NEW_ARRAY(plan->cx, bool, plan->tasks.count);
    FOR_EACH (task, plan->tasks)
        changeable[(*task)->position] = may_change(&fitter, *task);
    for (int i = plan->tasks.count - 1; i >= 0; i--) {
        if (changeable[i] && is_wanted(&fitter, plan->tasks.items[i]))
            fit(&fitter, plan->tasks.items[i]);
        note_wants(&fitter, changeable, plan->tasks.items[i]);
    }
}
