/* The two files as a whole. */
#include "emit/emit.h"

#include <inttypes.h>

#include "base/text.h"

static const char *describe_mesh(const Plan *plan) {
    if (plan->ranks == 1)
        return "one rank";
    Text counts = {.cx = plan->cx};
    Text dims = {.cx = plan->cx};
    for (int m = 0; m < plan->mesh_axes; m++) {
        text_join(&counts, " x ", format(plan->cx, "%d", plan->mesh[m]));
        text_join(&dims, m + 1 < plan->mesh_axes ? ", " : " and ",
                  format(plan->cx, "%.1s", &plan->chunk_dims[m]));
    }
    return format(plan->cx, "%s ranks along %s", text_string(&counts), text_string(&dims));
}

static const char *mesh_counts(const Program *program) {
    Text counts = {.cx = program->cx};
    for (int m = 0; m < SP_MAX_MESH_AXES; m++)
        text_join(&counts, ", ", format(program->cx, "%d", program->tables.mesh[m]));
    return text_string(&counts);
}

static void bind_program(const Program *program, Bindings *bindings) {
    const sp_program *tables = &program->tables;
    const sp_signature *signature = &tables->signature;
    bind_text(bindings, "name", signature->name);
    bind_text(bindings, "dtype", dtype_name(program->plan->graph.dtype));
    bind_text(bindings, "mesh", describe_mesh(program->plan));
    bind_text(bindings, "fingerprint",
              format(program->cx, "0x%016" PRIx64 "U", tables->fingerprint));
    bind_number(bindings, "interface", tables->interface);
    bind_number(bindings, "ranks", signature->ranks);
    bind_number(bindings, "port_count", signature->port_count);
    bind_number(bindings, "calls", signature->calls);
    bind_number(bindings, "backward", signature->backward);
    bind_number(bindings, "borrows", signature->borrows_weights);
    bind_text(bindings, "mesh_counts", mesh_counts(program));
    bind_number(bindings, "rows", tables->rows);
    bind_number(bindings, "cycle", tables->cycle);
    bind_number(bindings, "looks_ahead", signature->looks_ahead);
    bind_number(bindings, "least_calls", tables->least_calls);
    bind_number(bindings, "pass_row", tables->pass_row);
    bind_number(bindings, "end_count", tables->end_count);
    bind_number(bindings, "memory_bytes", tables->memory_bytes);
    bind_number(bindings, "weight_bytes", tables->weight_bytes);
    bind_number(bindings, "cache_bytes", tables->cache_bytes);
    bind_number(bindings, "packing_offset", tables->packing_offset);
    bind_number(bindings, "workspace_bytes", tables->workspace_bytes);
    bind_number(bindings, "forward_step", tables->forward_step);
    bind_number(bindings, "backward_step", tables->backward_step);
    bind_number(bindings, "step_count", tables->step_count);
}

static void bind_checks(const Program *program, Bindings *bindings) {
    static const char *const kinds[] = {[SP_CHECK_WHOLE] = "SP_CHECK_WHOLE",
                                        [SP_CHECK_INDEX] = "SP_CHECK_INDEX",
                                        [SP_CHECK_DIGITS] = "SP_CHECK_DIGITS"};
    Items checks = {0};
    for (int i = 0; i < program->tables.check_count; i++) {
        const sp_check *check = &program->tables.checks[i];
        Bindings *item = add_item(program->cx, &checks);
        bind_text(item, "layer", spell_string(program->cx, check->layer));
        bind_text(item, "kind", kinds[check->kind]);
        bind_number(item, "limit", check->limit);
    }
    bind_items(bindings, "checks", checks);
}

Sources emit_sources(const Program *program) {
    Context *cx = program->cx;
    Bindings bindings = {.cx = cx};
    bind_program(program, &bindings);
    bind_kernels(program, &bindings);
    bind_tables(program, &bindings);
    bind_steps(program, &bindings);
    bind_checks(program, &bindings);
    bind_api(program, &bindings);
    bind_text(&bindings, "tables", render("program/tables.cu.in", &bindings));
    bind_text(&bindings, "api", render("api.cu.in", &bindings));
    return (Sources){wrap_lines(cx, render("model.h.in", &bindings)),
                     wrap_lines(cx, render("model.cu.in", &bindings))};
}
