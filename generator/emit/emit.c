#include "emit/emit.h"

#include <inttypes.h>
#include <string.h>

#include "emit/program.h"
#include "emit/tidy.h"

PortKind port_kind(const Tensor *tensor) {
    bool input = tensor->role == TENSOR_INPUT;
    if (tensor->phase != PHASE_BACKWARD)
        return input ? PORT_INPUT : PORT_OUTPUT;
    if (tensor_accumulates(tensor))
        return PORT_WEIGHT_GRADIENT;
    return input ? PORT_OUTPUT_GRADIENT : PORT_INPUT_GRADIENT;
}

static void number_ports(Program *program) {
    const Plan *plan = program->plan;
    program->port_numbers = NEW_ARRAY(program->cx, int, plan->buffers.count);
    for (PortKind kind = PORT_INPUT; kind < PORT_KINDS; kind++)
        FOR_EACH (buffer, plan->buffers) {
            const Tensor *tensor = (*buffer)->tensor;
            if (!tensor_is_port(tensor) || port_kind(tensor) != kind)
                continue;
            program->port_numbers[tensor->id] = program->ports.count;
            PUSH(program->cx, program->ports, *buffer);
        }
}

static const char *describe_mesh(const Plan *plan) {
    if (plan->ranks == 1)
        return "one rank";
    if (plan->mesh_axes == 1)
        return format(plan->cx, "%d ranks along %s", plan->ranks, plan->chunk_dims);
    return format(plan->cx, "%d x %d ranks along %c and %c", plan->mesh[0], plan->mesh[1],
                  plan->chunk_dims[0], plan->chunk_dims[1]);
}

static void bind_plan(Bindings *bindings, const Plan *plan) {
    bind_text(bindings, "name", plan->graph.name);
    bind_text(bindings, "dtype", dtype_name(plan->graph.dtype));
    bind_text(bindings, "mesh", describe_mesh(plan));
    bind_number(bindings, "ranks", plan->ranks);
    bind_number(bindings, "mesh_rows", plan->mesh[0]);
    bind_number(bindings, "mesh_columns", plan->mesh[1]);
    bind_number(bindings, "calls", plan->calls);
    bind_number(bindings, "rows", plan->rows);
    bind_number(bindings, "cycle", plan->cycle);
    bind_number(bindings, "backward", plan->graph.backward);
    bind_number(bindings, "memory_bytes", plan_memory_bytes(plan));
    bind_number(bindings, "weight_bytes", plan->weight_bytes);
    bind_number(bindings, "cache_bytes", plan->cache_bytes);
    bind_number(bindings, "arena_bytes", plan->arena_bytes);
    bind_number(bindings, "workspace_bytes", plan->workspace_bytes);
    bind_number(bindings, "staging_bytes", plan->staging_bytes);
}

Sources emit_sources(const Plan *plan) {
    Context *cx = plan->cx;
    const Text empty = {.cx = cx};
    Program program = {.cx = cx,
                       .plan = plan,
                       .bindings.cx = cx,
                       .kernels = empty,
                       .cuts = empty,
                       .clocks = empty,
                       .buffers = empty};
    Bindings *bindings = &program.bindings;
    number_ports(&program);
    bind_plan(bindings, plan);
    bind_steps(&program);
    bind_signature(&program);
    bind_api(&program);
    bind_text(bindings, "kernels", text_string(&program.kernels));
    bind_text(bindings, "cuts", text_string(&program.cuts));
    bind_text(bindings, "clocks", text_string(&program.clocks));
    bind_text(bindings, "buffers", text_string(&program.buffers));

    /* Ranks compare this when a model is created. */
    const char *tables = render("tables.cu.in", bindings);
    uint64_t fingerprint = hash_bytes(tables, strlen(tables)) ^
                           hash_bytes(program.kernels.data, program.kernels.length);
    bind_text(bindings, "tables", tables);
    bind_text(bindings, "api", render("api.cu.in", bindings));
    bind_text(bindings, "fingerprint", format(cx, "0x%016" PRIx64 "U", fingerprint));
    return (Sources){wrap_lines(cx, render("model.h.in", bindings)),
                     wrap_lines(cx, render("model.cu.in", bindings))};
}
