/* The schedule, with the kernels and exchanges that it names. */
#include <string.h>

#include "base/text.h"
#include "program/program.h"
#include "render/render.h"

/* "conv3d + silu", "backward of linear" or "repack weights" */
static const char *task_role(Context *cx, const Task *task) {
    if (task->packing.prepares_weight)
        return task_ops(cx, task);
    return format(cx, task->node.phase == PHASE_BACKWARD ? "backward of %s" : "%s",
                  task_ops(cx, task));
}

static const char *describe_task(Context *cx, const Task *task) {
    const Tensor *input = task->reads.count ? task->reads.items[0]->tensor : NULL;
    if (task->packing.prepares_weight)
        return format(cx, "%s: repack its weights%s", task_label(task),
                      task->node.phase == PHASE_SETUP ? ", once" : "");
    Text shapes = {.cx = cx};
    if (input)
        text_add(&shapes, spell_shape(cx, &input->shape));
    if (task->node.store_count)
        text_join(&shapes, " -> ", spell_shape(cx, &task->node.stores[0].access->tensor->shape));
    return format(cx, "%s: %s; %s", task_label(task), task_role(cx, task), text_string(&shapes));
}

static const sp_kernel *kernel_for(Program *program, const Task *task, const Launch *launch) {
    Context *cx = program->cx;
    size_t size = strlen(launch->signature) + 1;
    Entry *entry = program_look_up(program, 'K', launch->signature, size);
    if (entry->table)
        return entry->table;
    ProgramKernel *kernel = NEW(cx, ProgramKernel);
    *kernel =
        (ProgramKernel){kernel_table(launch->kernel), launch->signature, task, launch->kernel};
    program_note(program, launch->signature, size);
    const char *stem = task->packing.prepares_weight ? "repack" : task->family->name;
    program_add(
        program, &program->kernels, entry,
        (Entry){.table = kernel,
                .name = format(cx, "%s_%d", stem, program->kernels.count + 1),
                .about = format(cx, "%s, first for %s", task_role(cx, task), task_label(task))});
    return &kernel->table;
}

static const double *sizes_for(Program *program, const Launch *launch) {
    size_t bytes = (size_t)launch->sizes.count * sizeof(double);
    if (!bytes)
        return NULL;
    Entry *entry = program_look_up(program, 'z', launch->sizes.items, bytes);
    program_note(program, launch->sizes.items, bytes);
    if (!entry->table)
        program_add(program, &program->sizes, entry,
                    (Entry){.table = launch->sizes.items,
                            .name = format(program->cx, "sizes_%d", program->sizes.count + 1),
                            .count = launch->sizes.count});
    return entry->table;
}

static const sp_gemm *gemm_for(Program *program, const Task *task, const sp_gemm *gemm) {
    Entry *entry = program_look_up(program, 'g', gemm, sizeof *gemm);
    program_note(program, gemm, sizeof *gemm);
    if (!entry->table)
        program_add(program, &program->gemms, entry,
                    (Entry){.table = gemm,
                            .name = format(program->cx, "gemm_%d", program->gemms.count + 1),
                            .about = task_label(task)});
    return entry->table;
}

sp_step task_step(Program *program, const Task *task) {
    sp_step step = {.label = task_label(task),
                    .clock = clock_table(program, task->stream.clock),
                    .stream_var = task->stream.clock ? task->stream.var : 0};
    BufferList operands;
    if (task->family->call) {
        const LibraryCall *call = task->family->call(task);
        step.action = SP_GEMM;
        step.gemm = gemm_for(program, task, &call->gemm);
        operands = call->operands;
    } else {
        Launch launch = describe_launch(program->plan, task);
        step.action = SP_LAUNCH;
        step.kernel = kernel_for(program, task, &launch);
        step.sizes = sizes_for(program, &launch);
        step.flops_per_point = task_flops_per_point(task);
        operands = launch.operands;
    }
    for (int i = 0; i < operands.count; i++)
        step.operands[i] = buffer_table(program, operands.items[i]);
    return step;
}

static int nearest_int(int64_t value) {
    return (int)min64(max64(value, -INT32_MAX), INT32_MAX);
}

static sp_skipping skipping_table(const Task *task) {
    const Index *guard = task->skipping.guard;
    const Index *sum = guard->x;
    int tap = task->skipping.tap;
    int tap_term = sum->terms[1].index->value == tap;
    return (sp_skipping){.var = task->slides[tap].var,
                         .stride = (int)sum->terms[!tap_term].scale,
                         .tap = tap,
                         .dilation = (int)sum->terms[tap_term].scale,
                         .lo = nearest_int(guard->lo - sum->value),
                         .hi = nearest_int(guard->hi - sum->value),
                         .apart = task->skipping.apart};
}

static sp_step launch_step(Program *program, const Step *step, sp_step table) {
    table.action = step->exchange ? SP_LAUNCH_BEHIND : table.action;
    table.exchange = step->exchange ? step->exchange->id : 0;
    region_tables(program, &step->box, step->task->node.var_count, table.box);
    table.hole = step->hole ? cut_table(program, step->hole) : NULL;
    table.hole_var = step->hole ? step->hole_var : 0;
    table.spared = step->spared;
    if (step->task->skipping.guard)
        table.skipping = skipping_table(step->task);
    table.bytes = runs_in_calls(program->plan, step) ? step_bytes_moved(program->plan, step) : 0;
    return table;
}

static sp_move move_table(Program *program, const Move *move) {
    int dims = move->to->tensor->shape.rank;
    sp_move table = {.from = buffer_table(program, move->from),
                     .route = move->route.kind,
                     .looped = move->route.kind == SP_DIRECT ? move->route.looped_axes : 0,
                     .to_self = move->route.to_self};
    table.to = buffer_table(program, move->to);
    region_tables(program, move_source(move), dims, table.owned);
    region_tables(program, &move->need, dims, table.need);
    memcpy(table.order, move->route.order, (size_t)dims * sizeof *table.order);
    program_note(program, table.order, sizeof table.order);
    NOTE_NUMBERS(program, table.route, table.looped, table.to_self);
    return table;
}

static sp_step start_step(Program *program, const Exchange *exchange, sp_exchange *table) {
    Context *cx = program->cx;
    sp_move *moves = NEW_ARRAY(cx, sp_move, exchange->moves.count);
    for (int i = 0; i < exchange->moves.count; i++)
        moves[i] = move_table(program, exchange->moves.items[i]);
    *table = (sp_exchange){exchange->moves.count, moves};
    const Move *first = exchange->moves.items[0];
    const char *label =
        format(cx, "%s of %s", move_kind_name(first->kind), buffer_label(first->to));
    if (exchange->moves.count > 1)
        label = format(cx, "%s and %d more", label, exchange->moves.count - 1);
    return (sp_step){.action = SP_START, .label = label, .exchange = exchange->id};
}

void build_steps(Program *program) {
    Context *cx = program->cx;
    const Plan *plan = program->plan;
    sp_program *tables = &program->tables;
    sp_step *steps = NEW_ARRAY(cx, sp_step, plan->steps.count);
    sp_exchange *exchanges = NEW_ARRAY(cx, sp_exchange, plan->exchange_count);
    sp_step of_task = {0};
    program->step_abouts = NEW_ARRAY(cx, const char *, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_LAUNCH && (!i || step[-1].task != step->task)) {
            of_task =
                step->task->is_idle ? (sp_step){.action = SP_IDLE} : task_step(program, step->task);
            program->step_abouts[i] = describe_task(cx, step->task);
        }
        if (step->kind == STEP_LAUNCH)
            steps[i] = launch_step(program, step, of_task);
        else if (step->kind == STEP_EXCHANGE)
            steps[i] = start_step(program, step->exchange, &exchanges[step->exchange->id]);
        else
            steps[i] = (sp_step){.action = step->trailing ? SP_WAIT_LAST : SP_WAIT,
                                 .exchange = step->exchange->id};
        NOTE_NUMBERS(program, steps[i].action, steps[i].exchange, steps[i].hole_var,
                     steps[i].stream_var, step->phase);
        tables->forward_step += step->phase == PHASE_SETUP;
        tables->backward_step += step->phase != PHASE_BACKWARD;
    }
    tables->step_count = plan->steps.count;
    tables->steps = steps;
    tables->exchange_count = plan->exchange_count;
    tables->exchanges = exchanges;
}
