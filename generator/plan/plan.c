#include "plan/passes.h"

Buffer *buffer_of(const Plan *plan, const Tensor *tensor) {
    return plan->buffers.items[tensor->id];
}

static Buffer *track(Plan *plan, Tensor *tensor) {
    Buffer *buffer = NEW(plan->cx, Buffer);
    *buffer = (Buffer){.tensor = tensor, .stream_axis = -1, .home = {-1, -1}, .split = {-1, -1}};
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

void **plan_memo(Plan *plan, const void *key, size_t size) {
    TableEntry *entry = table_entry(plan->cx, &plan->memo, key, size);
    if (!entry->value)
        entry->value = NEW(plan->cx, void *);
    return entry->value;
}

void fail_in(const Plan *plan, const Origin *origin, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *message = format_list(plan->cx, pattern, arguments);
    va_end(arguments);
    if (!origin)
        fail(plan->cx, "%s", message);
    fail_at(plan->cx, origin->at, origin->use, "%s", message);
}

int64_t plan_memory_bytes(const Plan *plan) {
    return plan->weight_bytes + plan->cache_bytes + plan->arena_bytes + plan->staging_bytes;
}

Coordinates plan_coordinates(const Plan *plan, int rank) {
    return (Coordinates){{rank / plan->mesh[1], rank % plan->mesh[1]}};
}

bool tensor_is_port(const Tensor *tensor) {
    return tensor->role == TENSOR_INPUT || tensor->role == TENSOR_OUTPUT;
}

bool tensor_accumulates(const Tensor *tensor) {
    return tensor->gradient_of && tensor->gradient_of->role == TENSOR_WEIGHT;
}

/* With no architecture named, the shared memory that all of them have. */
static Device device_for(int arch) {
    const int64_t kib = 1024;
    switch (arch) {
    case 80: return (Device){163 * kib, 108};
    case 86: return (Device){99 * kib, 82};
    case 89: return (Device){99 * kib, 128};
    case 90: return (Device){227 * kib, 132};
    case 100: return (Device){227 * kib, 148};
    case 120: return (Device){99 * kib, 170};
    default: return (Device){99 * kib, 132};
    }
}

static Plan *start_plan(const Graph *graph, const PlanOptions *options, Mesh mesh) {
    Plan *plan = NEW(graph->cx, Plan);
    *plan = (Plan){.cx = graph->cx,
                   .graph = *graph,
                   .options = *options,
                   .device = device_for(options->arch),
                   .ranks = mesh.counts[0] * mesh.counts[1],
                   .mesh_axes = mesh.axes,
                   .mesh = {mesh.counts[0], mesh.counts[1]},
                   .chunk_dims = {mesh.chunk_dims[0], mesh.chunk_dims[1]}};
    plan->graph.tensors = (TensorList){0};
    FOR_EACH (tensor, graph->tensors)
        track(plan, *tensor);
    return plan;
}

Plan *plan_on_mesh(const Graph *graph, const PlanOptions *options, Mesh mesh) {
    Plan *plan = start_plan(graph, options, mesh);

    import_nodes(plan);
    choose_plain_products(plan);
    stage_operands(plan);
    time_stream(plan);
    fuse_tasks(plan);
    settle_stream(plan);
    copy_fleeting_inputs(plan);
    pack_weights(plan);

    place_tasks(plan);
    take_moments_early(plan);
    split_long_sums(plan);
    derive_moves(plan);
    find_kept_positions(plan);
    lay_out_buffers(plan);
    call_library(plan);
    tile_tasks(plan);
    schedule_steps(plan);
    allocate_memory(plan);

    verify_plan(plan);
    return plan;
}
