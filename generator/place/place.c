/* Placement: along each mesh axis, which of a task's variables is cut, and where.
 *
 * Any choice gives the right result, since exchanges are derived from it afterwards. A task
 * follows its largest operand. Axes of space are cut afresh by their size, which rebalances the
 * ranks where the resolution changes. Features (channels, heads, groups) stay cut only for as long
 * as that is free, and then the task goes home to the chunk dim. */
#include <ctype.h>

#include "place/site.h"

/* An operand that is split, and the variable that runs along the split. */
typedef struct {
    const Access *read;
    int axis, var;
} Lead;

bool is_feature(const Task *task, int var) {
    char letter = task->node.vars[var].letter;
    return letter == 'C' || islower((unsigned char)letter);
}

static bool is_free(const Task *task, int var) {
    return var >= 0 && var < task->node.free_count;
}

int64_t grain_of(const Task *task, int var) {
    if (var == task->channel && task->family && task->family->channel_grain)
        return task->family->channel_grain;
    for (int i = 0; i < task->node.operand_count; i++)
        if (task->operand_channel[i] == var)
            return VECTOR_WIDTH;
    return var == task->channel ? VECTOR_WIDTH : 1;
}

static bool stores_whole_rows(const Plan *plan, const Task *task) {
    for (int i = 0; i < task->node.store_count; i++)
        if (buffer_of(plan, task->node.stores[i].access->tensor)->packing.whole_rows)
            return true;
    return false;
}

bool can_cut(Site site, int var) {
    const Task *task = site.task;
    if (!task_may_cut(task, var) || !has_room_for_parts(site.plan, task, var))
        return false;
    if (task->node.kind == NODE_ATTEND) /* a score takes a whole head */
        return var != task->channel && var != depth_var(&task->node);
    return var != task->channel ||
           (!task_has_row_sum(site.plan->cx, task) && !stores_whole_rows(site.plan, task));
}

static bool cut_afresh(Site site, int var, int64_t multiple_of) {
    if (!can_cut(site, var))
        return false;
    Plan *plan = site.plan;
    int64_t size = site.task->node.vars[var].size;
    int64_t grain = lcm64(grain_of(site.task, var), min64(max64(multiple_of, 1), size));
    site.task->place.work.along[var] =
        tiled_along(&site.task->winograd.axes, var)
            ? cut_between_tiles(plan, site.task, var, site.mesh_axis)
        : grain == 1 && !is_feature(site.task, var)
            ? default_cut(plan, site.mesh_axis, size)
            : cut_balanced(plan->cx, site.mesh_axis, plan->mesh[site.mesh_axis], size, grain);
    return true;
}

/* The least value of the lead's variable that reads nothing before `position`. */
static int64_t first_reaching(Site site, Lead lead, int64_t position) {
    Span vars[MAX_VARS];
    task_ranges(site.plan, site.task, vars);
    Span search = vars[lead.var];
    while (search.lo < search.hi) {
        int64_t middle = search.lo + (search.hi - search.lo) / 2;
        vars[lead.var] = (Span){middle, middle + 1};
        if (index_range(lead.read->index[lead.axis], vars).lo >= position)
            search.hi = middle;
        else
            search.lo = middle + 1;
    }
    return search.lo;
}

/* A part of a concatenation, as of the gradients of q, k and v, would leave all that lies before
 * it to the first rank. */
static bool is_lopsided(Lead lead, const Cut *owned, const Cut *cut, int64_t size) {
    double share = (double)cut_longest(owned) / (double)lead.read->tensor->shape.size[lead.axis];
    return lead.read->index[lead.axis]->guarded &&
           (double)cut_longest(cut) > 1.25 * share * (double)size;
}

/* Cuts the variable where its operand is cut, if each rank then reads only what it owns. */
static bool cut_like_operand(Site site, Lead lead) {
    Plan *plan = site.plan;
    Task *task = site.task;
    const Cut *owned = buffer_of(plan, lead.read->tensor)->place.owned.along[lead.axis];
    if (!can_cut(site, lead.var) || owned->mesh_axis != site.mesh_axis)
        return false;
    int64_t size = task->node.vars[lead.var].size;
    CutBuilder builder = {.cx = plan->cx, .mesh_axis = site.mesh_axis};
    Span span = {0};
    for (int part = 0; part < owned->parts; part++) {
        span.lo = span.hi;
        if (!span_is_empty(cut_span(owned, part)))
            span.hi = max64(span.lo, first_reaching(site, lead, cut_span(owned, part).hi));
        if (span.hi != size && span.hi % grain_of(task, lead.var))
            return false;
        cut_add_part(&builder, &span, 1);
    }
    Region work = task->place.work;
    work.along[lead.var] = cut_finish(&builder);
    Region need = access_region(plan, task, &work, lead.read, false);
    if (span.hi != size || !cut_contains(owned, need.along[lead.axis]) ||
        is_lopsided(lead, owned, work.along[lead.var], size))
        return false;
    task->place.work = work;
    return true;
}

static Lead lead_of(Site site, const Access *read, bool by_home) {
    const Buffer *buffer = buffer_of(site.plan, read->tensor);
    int axis = (by_home ? buffer->place.home : buffer->place.split)[site.mesh_axis];
    return (Lead){read, axis,
                  axis < 0 ? -1 : principal_var(site.plan, site.task, read->index[axis])};
}

static int64_t precedence(const Task *task, Lead lead) {
    const Node *node = &task->node;
    int main = node->attention.pass == ATTEND_KEY_GRADIENT ? ATTEND_KEY : 0;
    if (node->operand_count && lead.read == node->operands[main])
        return INT64_MAX;
    return 2 * shape_elements(&lead.read->tensor->shape) + !is_feature(task, lead.var);
}

static Lead find_lead(Site site, bool by_home) {
    Lead best = {.var = -1};
    FOR_EACH (read, site.task->reads) {
        Lead lead = lead_of(site, *read, by_home);
        if (lead.var >= 0 && (!by_home || is_free(site.task, lead.var)) &&
            (best.var < 0 || precedence(site.task, lead) > precedence(site.task, best)))
            best = lead;
    }
    return best;
}

int split_key_var(Site site) {
    for (int i = 0; i < site.task->node.operand_count; i++) {
        int var = lead_of(site, site.task->node.operands[i], false).var;
        if (has_var(summed_vars(&site.task->node), var) && var != depth_var(&site.task->node))
            return var;
    }
    return -1;
}

/* Whether the mesh axis splits both attention's own tokens and those that they meet. */
static bool splits_tokens(Site site) {
    const Task *task = site.task;
    if (task->node.kind != NODE_ATTEND)
        return false;
    int var = find_lead(site, false).var;
    return split_key_var(site) >= 0 && is_free(task, var) && !is_feature(task, var);
}

static bool obey_hint(Site site) {
    Task *task = site.task;
    Lead lead = find_lead(site, false);
    Hint hint = task->node.hint;
    bool correlates = task->node.kind == NODE_CORRELATE;
    int output_features = correlates ? task->operand_channel[CORRELATE_GRADIENT] : task->channel;
    int input_features = correlates ? task->channel : depth_var(&task->node);
    switch (hint.kind) {
    case HINT_COLUMN: return cut_afresh(site, output_features, hint.multiple_of);
    case HINT_ROW:
        return (lead.read && lead.var == input_features && cut_like_operand(site, lead)) ||
               cut_afresh(site, input_features, hint.multiple_of);
    case HINT_SHARD: return cut_afresh(site, task->place.home[site.mesh_axis], 1);
    default: return false;
    }
}

static bool sums_across_ranks(const Node *node) {
    return node->kind == NODE_REDUCE || node->kind == NODE_CORRELATE ||
           (node->kind == NODE_ATTEND && node->attention.pass == ATTEND_KEY_GRADIENT);
}

/* Of a sum over the chunk dim: the variable that runs along it, or -1. */
static int summed_home(Site site) {
    const Node *node = &site.task->node;
    FOR_EACH (read, site.task->reads) {
        int var = lead_of(site, *read, true).var;
        if (sums_across_ranks(node) && node->kind != NODE_ATTEND && var >= node->free_count)
            return var;
    }
    return -1;
}

/* Attention leaves a gradient cut by heads. A weight's gradient that followed it would gather the
 * layer's input, where one that is cut by tokens sends only its own parts. */
static bool gathers_more_than_it_sums(Site site) {
    const Node *node = &site.task->node;
    if (node->kind != NODE_CORRELATE)
        return false;
    const Access *input = node->operands[CORRELATE_INPUT];
    return lead_of(site, input, false).var >= node->free_count &&
           shape_elements(&input->tensor->shape) * dtype_bytes(input->tensor->dtype) >
               count_values(node, free_vars(node)) * dtype_bytes(DTYPE_F32);
}

static void follow_lead(Site site, Lead lead) {
    Task *task = site.task;
    int home = task->place.home[site.mesh_axis];
    if (is_free(task, lead.var) && is_feature(task, lead.var) && gathers_more_than_it_sums(site) &&
        cut_afresh(site, summed_home(site), 1))
        return;
    bool usable = is_free(task, lead.var) ||
                  (sums_across_ranks(&task->node) && (task->node.kind != NODE_ATTEND || home < 0));
    bool spatial = !is_feature(task, lead.var) || !is_free(task, lead.var);
    if (usable && (spatial ? cut_afresh(site, lead.var, 1) : cut_like_operand(site, lead)))
        return;
    cut_afresh(site, home < 0 ? summed_home(site) : home, 1);
}

static void follow_operands(Site site) {
    Lead lead = find_lead(site, false);
    if (lead.var >= 0)
        follow_lead(site, lead);
}

/* How well a mesh axis suits a hint. Features go where the chunk dim is C, or else to ranks that
 * the batch leaves idle. Otherwise tokens give way, since a split batch costs no traffic.
 *
 * For a linear layer this does not depend on the layer, so that a column layer, the row layer after
 * it and their gradients all agree. */
static int suitability(const Plan *plan, const Task *task, int mesh_axis, int64_t batch) {
    enum { ONE_RANK, BATCH, CHANNELS, TOKENS, IDLE, NAMED, HOME };
    Hint hint = task->node.hint;
    bool shards = hint.kind == HINT_SHARD;
    char chunk_dim = plan->chunk_dims[mesh_axis];
    if (shards && hint.var == task->place.home[mesh_axis])
        return HOME;
    if (plan->mesh[mesh_axis] == 1)
        return ONE_RANK;
    if (chunk_dim == (shards ? task->node.vars[hint.var].letter : 'C'))
        return NAMED;
    if (chunk_dim == 'N')
        return batch < plan->mesh[mesh_axis] ? IDLE : BATCH;
    return chunk_dim == 'C' ? CHANNELS : TOKENS;
}

static int find_hinted_axis(const Plan *plan, const Task *task, int64_t batch) {
    int best = 0;
    for (int m = 1; m < plan->mesh_axes; m++)
        if (suitability(plan, task, m, batch) > suitability(plan, task, best, batch))
            best = m;
    return best;
}

/* A variable is cut along only one mesh axis. So a hint chooses first, and a strategy last, when it
 * knows whether the heads have an axis of their own. */
static Ring cut_work(Plan *plan, Task *task, int hinted_axis) {
    Hint hint = task->node.hint;
    bool open[MAX_MESH_AXES] = {false};
    for (int m = 0; m < plan->mesh_axes; m++) {
        open[m] = plan->mesh[m] > 1 && hint.kind != HINT_GATHER;
        if (open[m] && (m == hinted_axis || hint.kind == HINT_SHARD)) /* it undoes a `gather` */
            open[m] = !obey_hint((Site){plan, task, m});
    }
    for (int m = 0; m < plan->mesh_axes; m++)
        if (open[m] && !splits_tokens((Site){plan, task, m})) {
            follow_operands((Site){plan, task, m});
            if (task->node.attention.window.run)
                cut_to_reach(plan, task, m);
            open[m] = false;
        }
    bool tokens_meet = false;
    for (int m = 0; m < plan->mesh_axes; m++)
        if (open[m]) {
            follow_operands((Site){plan, task, m});
            tokens_meet = true;
        }
    return tokens_meet ? apply_strategy(plan, task, open) : (Ring){.mesh_axis = -1};
}

/* A map of what every rank holds is cheaper to repeat at the seams than to exchange. */
static bool is_cheap_to_repeat(const Plan *plan, const Task *task) {
    FOR_EACH (read, task->reads) {
        const Tensor *tensor = (*read)->tensor;
        if (!buffer_of(plan, tensor)->place.on_demand &&
            (tensor->role != TENSOR_INPUT || tensor->sharded))
            return false;
    }
    return task->node.kind == NODE_MAP && task->node.hint.kind == HINT_NONE &&
           task->node.store_count == 1 && task_result(plan, task)->tensor->role == TENSOR_VALUE;
}

static void place_task(Plan *plan, Task *task, int64_t batch) {
    for (int var = 0; var < task->node.var_count; var++)
        task->place.work.along[var] = cut_whole(plan->cx, task->node.vars[var].size);
    for (int m = 0; m < plan->mesh_axes; m++)
        task->place.home[m] = find_lead((Site){plan, task, m}, true).var;
    int hinted_axis = find_hinted_axis(plan, task, batch);
    if (task->node.hint.kind == HINT_SHARD && task->node.hint.var != task->stream.var)
        task->place.home[hinted_axis] = task->node.hint.var;
    Ring ring = cut_work(plan, task, hinted_axis);
    if (task->node.fold == FOLD_LISTED)
        cut_listed_sum(plan, task);
    task_result(plan, task)->place.on_demand = is_cheap_to_repeat(plan, task);
    if (ring.mesh_axis >= 0)
        append_as_ring(plan, task, ring.mesh_axis, ring.key_var);
    else
        append_with_partial_sums(plan, task);
}

/* Of any other weight, a rank loads what it turns out to read. */
static void place_weight(Plan *plan, Buffer *weight) {
    const Tensor *tensor = weight->tensor;
    weight->place.owned = tensor->sharded ? share_region(plan, &tensor->shape)
                                          : whole_region(plan->cx, &tensor->shape);
    if (tensor->borrowed || tensor->sharded)
        weight->held.stored = weight->place.owned;
}

/* Gradients lie as their tensors do, so the backward pass's inputs wait for the outputs. */
static void place_sources(Plan *plan, Phase phase) {
    FOR_EACH (buffer, plan->buffers) {
        const Tensor *tensor = (*buffer)->tensor;
        if (tensor->role == TENSOR_INPUT && tensor->phase == phase)
            place_input(plan, *buffer);
        (*buffer)->place.on_demand |=
            tensor->role == TENSOR_WEIGHT || tensor->role == TENSOR_CONSTANT;
        if (phase == PHASE_FORWARD && (*buffer)->place.on_demand)
            place_weight(plan, *buffer);
    }
}

void place_tasks(Plan *plan) {
    find_joins(plan);
    TaskList tasks = plan_take_tasks(plan);
    int64_t batch = graph_input_length(&plan->graph, 'N');
    Phase phase = PHASE_FORWARD;
    place_sources(plan, phase);
    FOR_EACH (task, tasks) {
        if ((*task)->node.phase > phase)
            place_sources(plan, phase = (*task)->node.phase);
        place_task(plan, *task, batch);
    }
    FOR_EACH (task, plan->tasks)
        note_slow_split(plan, *task);
}
