/* The program as a whole: its ports' order, its mesh and its memory. */
#include "program/program.h"

sp_port_kind port_kind(const Tensor *tensor) {
    bool input = tensor->role == TENSOR_INPUT;
    if (tensor->phase != PHASE_BACKWARD)
        return input ? SP_PORT_INPUT : SP_PORT_OUTPUT;
    if (tensor_accumulates(tensor))
        return SP_PORT_WEIGHT_GRADIENT;
    return input ? SP_PORT_OUTPUT_GRADIENT : SP_PORT_INPUT_GRADIENT;
}

static void number_ports(Program *program) {
    const Plan *plan = program->plan;
    program->port_numbers = NEW_ARRAY(program->cx, int, plan->buffers.count);
    for (sp_port_kind kind = SP_PORT_INPUT; kind <= SP_PORT_WEIGHT_GRADIENT; kind++)
        FOR_EACH (buffer, plan->buffers) {
            const Tensor *tensor = (*buffer)->tensor;
            if (!tensor_is_port(tensor) || tensor->borrowed || port_kind(tensor) != kind)
                continue;
            program->port_numbers[tensor->id] = program->ports.count;
            PUSH(program->cx, program->ports, *buffer);
        }
    int next = program->ports.count;
    FOR_EACH (buffer, plan->buffers)
        if ((*buffer)->tensor->borrowed)
            program->port_numbers[(*buffer)->tensor->id] = next++;
}

static void build_stream(Program *program) {
    const Plan *plan = program->plan;
    const sp_clock **ends = NEW_ARRAY(program->cx, const sp_clock *, plan->ends.count);
    for (int i = 0; i < plan->ends.count; i++)
        ends[i] = clock_table(program, plan->ends.items[i]->stream.clock);
    program->tables.least_calls = plan->finish.least_calls;
    program->tables.pass_row = plan->pass.row;
    program->tables.end_count = plan->ends.count;
    program->tables.ends = ends;
}

static bool raises_alarms(const Program *program) {
    FOR_EACH (entry, program->kernels) {
        const sp_kernel *kernel = &((const ProgramKernel *)(*entry)->table)->table;
        for (int i = 0; i < kernel->field_count; i++)
            if (kernel->fields[i].kind == SP_ALARM)
                return true;
    }
    return false;
}

static const char *name_layer(Context *cx, const Origin *origin) {
    return *origin->path ? format(cx, "the %s '%s'", origin->op, origin->path)
                         : format(cx, "the %s at line %d", origin->op, origin->at.line);
}

static void build_checks(Program *program) {
    const Graph *graph = &program->plan->graph;
    int count = raises_alarms(program) ? graph->checks.count : 0;
    sp_check *checks = NEW_ARRAY(program->cx, sp_check, count);
    for (int i = 0; i < count; i++) {
        const Check *check = &graph->checks.items[i];
        checks[i] = (sp_check){name_layer(program->cx, check->origin), check->kind, check->limit};
    }
    program->tables.check_count = count;
    program->tables.checks = checks;
}

Program *program_build(const Plan *plan) {
    Program *program = NEW(plan->cx, Program);
    int64_t memory_bytes = plan_memory_bytes(plan);
    *program = (Program){.cx = plan->cx,
                         .plan = plan,
                         .tables = {.interface = SP_PROGRAM_INTERFACE,
                                    .rows = plan->rows,
                                    .cycle = plan->cycle,
                                    .memory_bytes = memory_bytes,
                                    .packing_offset = memory_bytes - plan->packing_bytes,
                                    .workspace_bytes = plan->workspace_bytes,
                                    .weight_bytes = plan->weight_bytes,
                                    .cache_bytes = plan->cache_bytes}};
    for (int m = 0; m < MAX_MESH_AXES; m++) {
        program->tables.mesh[m] = plan->mesh[m];
        NOTE_NUMBERS(program, plan->mesh[m]);
    }
    NOTE_NUMBERS(program, plan->calls, plan->rows, plan->cycle, memory_bytes);
    number_ports(program);
    build_steps(program);
    build_signature(program);
    build_stream(program);
    build_checks(program);
    return program;
}
