/* Starting a plan, and adding tensors to it. */
#include "plan/plan.h"

#include <string.h>

Buffer *buffer_of(const Plan *plan, const Tensor *tensor) {
    return plan->buffers.items[tensor->id];
}

static Buffer *track(Plan *plan, Tensor *tensor) {
    Buffer *buffer = NEW(plan->cx, Buffer);
    *buffer = (Buffer){.tensor = tensor, .stream.axis = -1};
    for (int m = 0; m < MAX_MESH_AXES; m++)
        buffer->place.home[m] = buffer->place.split[m] = -1;
    PUSH(plan->cx, plan->graph.tensors, tensor);
    PUSH(plan->cx, plan->buffers, buffer);
    return buffer;
}

Buffer *plan_add_buffer(Plan *plan, DType dtype, const Shape *shape, const Origin *origin) {
    Tensor *tensor = NEW(plan->cx, Tensor);
    *tensor =
        (Tensor){.id = plan->buffers.count, .dtype = dtype, .shape = *shape, .origin = origin};
    return track(plan, tensor);
}

void plan_add_move(const Plan *plan, MoveKind kind, Buffer *from, Buffer *to, Region need) {
    to->held.move = NEW(plan->cx, Move);
    *to->held.move = (Move){.kind = kind, .from = from, .to = to, .need = need};
}

bool runs_in_calls(const Plan *plan, const Step *step) {
    return step->phase != PHASE_SETUP || plan->graph.borrows_weights;
}

int64_t plan_memory_bytes(const Plan *plan) {
    return plan->weight_bytes + plan->cache_bytes + plan->arena_bytes + plan->packing_bytes;
}

Mesh plan_mesh(const Plan *plan) {
    Mesh mesh = {.axes = plan->mesh_axes, .manner = plan->manner};
    memcpy(mesh.counts, plan->mesh, sizeof mesh.counts);
    memcpy(mesh.chunk_dims, plan->chunk_dims, sizeof mesh.chunk_dims);
    return mesh;
}

int mesh_ranks(Mesh mesh) {
    int ranks = 1;
    for (int m = 0; m < mesh.axes; m++)
        ranks *= mesh.counts[m];
    return ranks;
}

Coordinates plan_coordinates(const Plan *plan, int rank) {
    Coordinates place = {.number = rank};
    for (int m = plan->mesh_axes - 1; m >= 0; rank /= plan->mesh[m--])
        place.at[m] = rank % plan->mesh[m];
    return place;
}

Plan *plan_start(const Graph *graph, const PlanOptions *options, Mesh mesh) {
    Plan *plan = NEW(graph->cx, Plan);
    *plan = (Plan){.cx = graph->cx,
                   .graph = *graph,
                   .options = *options,
                   .target = *target_for(graph->cx, &options->target),
                   .ranks = mesh_ranks(mesh),
                   .mesh_axes = mesh.axes,
                   .manner = mesh.manner};
    for (int m = 0; m < MAX_MESH_AXES; m++)
        plan->mesh[m] = m < mesh.axes ? mesh.counts[m] : 1;
    memcpy(plan->chunk_dims, mesh.chunk_dims, sizeof plan->chunk_dims);
    if (plan->ranks <= plan->target.link.ranks_per_node)
        plan->target.link.between_nodes = NULL;
    if (plan->target.link.between_nodes) {
        const char *note =
            format(plan->cx, "The plan is for %s.", describe_link(plan->cx, &plan->target.link));
        PUSH(plan->cx, plan->notes, note);
    }
    plan->graph.caveats.capacity = graph->caveats.count; /* so that more go into a copy */
    plan->graph.checks.capacity = graph->checks.count;
    plan->graph.tensors = (TensorList){0};
    FOR_EACH (tensor, graph->tensors)
        track(plan, *tensor);
    return plan;
}

void note_caveats(Plan *plan) {
    typedef struct {
        const Caveat *first;
        Table origins;
        int count;
    } Kind;
    Context *cx = plan->cx;
    Table by_text = {0};
    LIST(Kind *) kinds = {0};
    FOR_EACH (caveat, plan->graph.caveats) {
        Kind *kind = table_place(cx, &by_text, caveat->rest, strlen(caveat->rest), sizeof *kind);
        if (!kind->first) {
            kind->first = caveat;
            PUSH(cx, kinds, kind);
        }
        bool *counted = table_place(cx, &kind->origins, &caveat->origin, sizeof(Origin *), 1);
        kind->count += !*counted;
        *counted = true;
    }
    FOR_EACH (kind, kinds) {
        const Caveat *first = (*kind)->first;
        int more = (*kind)->count - 1;
        PUSH(cx, plan->notes,
             format(cx, "'%s' %s%s%s %s.", origin_label(first->origin),
                    more ? format(cx, "and %d more ", more) : "", first->verb, more ? "" : "s",
                    first->rest));
    }
}
