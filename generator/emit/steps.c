/* The schedule as a table, with the kernels and exchanges that it names. */
#include <inttypes.h>
#include <string.h>

#include "emit/kernel.h"
#include "emit/program.h"

typedef struct {
    const char *kernel, *operands;
} Launch;

static void add_with_name(Text *out, const char *text, const char *name) {
    for (const char *at = strstr(text, KERNEL_NAME); at; at = strstr(text, KERNEL_NAME)) {
        text_append(out, text, (size_t)(at - text));
        text_add(out, name);
        text = at + strlen(KERNEL_NAME);
    }
    text_add(out, text);
}

static const char *task_role(Context *cx, const Task *task) {
    if (task->node.phase == PHASE_SETUP)
        return "repack weights";
    return format(cx, task->node.phase == PHASE_BACKWARD ? "backward of %s" : "%s",
                  task_ops(cx, task));
}

/* Layers whose kernels would read the same share one. */
static char *define_kernel(Program *program, Kernel *kernel) {
    Context *cx = program->cx;
    const Task *task = kernel->task;
    const char *text = kernel_text(kernel);
    char *name = table_get(&program->names, text);
    if (name)
        return name;
    name = format(cx, "%s_%d",
                  task->node.phase == PHASE_SETUP ? "repack" : primitive_name(task->node.kind),
                  ++program->kernel_count);
    table_put(cx, &program->names, text, name);
    text_printf(&program->kernels, "\n/* %s: %s, first for %s.\n", name,
                spell_comment(cx, task_role(cx, task)), spell_comment(cx, task_label(task)));
    add_with_name(&program->kernels, text, name);
    return name;
}

static Launch prepare_launch(Program *program, const Task *task) {
    Kernel *kernel = kernel_start(program->plan, task);
    Text operands = {.cx = program->cx};
    FOR_EACH (operand, kernel->operands)
        text_join(&operands, ", ", refer_to_buffer(program, operand->buffer));
    Text key = kernel_likeness(kernel);
    TableEntry *known = table_entry(program->cx, &program->likenesses, key.data, key.length);
    if (!known->value)
        known->value = define_kernel(program, kernel);
    return (Launch){known->value, text_string(&operands)};
}

static Launch prepare_gemm(Program *program, const Task *task) {
    const Matrix *matrices = task->library->matrices;
    Text operands = {.cx = program->cx};
    for (int i = 0; i < MATRIX_COUNT && matrices[i].buffer; i++)
        text_join(&operands, ", ", refer_to_buffer(program, matrices[i].buffer));
    return (Launch){refer_to_gemm(program, task), text_string(&operands)};
}

static const char *describe_task(Program *program, const Task *task) {
    Context *cx = program->cx;
    const Tensor *input = task->reads.count ? task->reads.items[0]->tensor : NULL;
    const Tensor *result = task->node.stores[0].access->tensor;
    if (task->node.phase == PHASE_SETUP)
        return format(cx, "%s: repack its weights, once", spell_comment(cx, task_label(task)));
    return format(cx, "%s: %s; %s%s", spell_comment(cx, task_label(task)),
                  spell_comment(cx, task_role(cx, task)),
                  input ? format(cx, "%s -> ", spell_shape(cx, &input->shape)) : "",
                  spell_shape(cx, &result->shape));
}

static const char *write_launch(Program *program, const Step *step, Launch launch, bool first) {
    Context *cx = program->cx;
    const Task *task = step->task;
    Bindings bindings = {.cx = cx};
    bind_text(&bindings, "about", first ? describe_task(program, task) : "");
    bind_text(&bindings, "label", spell_string(cx, task_label(task)));
    bind_number(&bindings, "behind", step->exchange != NULL);
    bind_number(&bindings, "exchange", step->exchange ? step->exchange->id : 0);
    bind_number(&bindings, "library", task->library != NULL);
    bind_text(&bindings, "kernel", launch.kernel);
    bind_text(&bindings, "box", refer_to_region(program, &step->box, task->node.var_count));
    bind_text(&bindings, "operands", launch.operands);
    bind_text(&bindings, "clock", task->clock ? refer_to_clock(program, task->clock) : "");
    bind_number(&bindings, "stream_var", task->stream_var);
    bind_text(&bindings, "hole", step->hole ? refer_to_cut(program, step->hole) : "");
    bind_number(&bindings, "hole_var", step->hole_var);
    bind_number(&bindings, "setup", step->phase == PHASE_SETUP);
    bind_number(&bindings, "bytes", step_bytes_moved(program->plan, step));
    return render("launch.cu.in", &bindings);
}

static const char *write_move(Program *program, const Move *move) {
    Context *cx = program->cx;
    int dims = move->to->tensor->shape.rank;
    int64_t order[MAX_AXES];
    for (int i = 0; i < dims; i++)
        order[i] = move->order[i];
    Bindings bindings = {.cx = cx};
    bind_text(&bindings, "from", refer_to_buffer(program, move->from));
    bind_text(&bindings, "to", refer_to_buffer(program, move->to));
    bind_text(&bindings, "owned", refer_to_region(program, &move->from->owned, dims));
    bind_text(&bindings, "need", refer_to_region(program, &move->need, dims));
    bind_text(&bindings, "order", spell_numbers(cx, order, dims));
    bind_text(&bindings, "route",
              move->all_gather ? "SP_ALL_GATHER"
              : move->direct   ? "SP_DIRECT"
                               : "SP_PACKED");
    bind_number(&bindings, "looped", move->direct ? move->looped_axes : 0);
    return render("move.cu.in", &bindings);
}

static const char *describe_exchange(Context *cx, const Exchange *exchange) {
    const Move *first = exchange->moves.items[0];
    const char *text = format(cx, "%s of %s", move_kind_name(first->kind), buffer_label(first->to));
    return exchange->moves.count == 1
               ? text
               : format(cx, "%s and %d more", text, exchange->moves.count - 1);
}

typedef struct {
    Text steps, moves, exchanges;
    Launch launch; /* of the latest task */
} Schedule;

static void write_start(Program *program, Schedule *schedule, const Exchange *exchange) {
    Context *cx = program->cx;
    const char *about = describe_exchange(cx, exchange);
    Text moves = {.cx = cx};
    FOR_EACH (move, exchange->moves)
        text_add(&moves, write_move(program, *move));
    Bindings bindings = {.cx = cx};
    bind_text(&bindings, "about", spell_comment(cx, about));
    bind_number(&bindings, "id", exchange->id);
    bind_text(&bindings, "moves", text_string(&moves));
    text_add(&schedule->moves, render("exchange.cu.in", &bindings));
    text_printf(&schedule->exchanges, "{%d, moves_%d},\n", exchange->moves.count, exchange->id);
    text_printf(&schedule->steps, "\n{.action = SP_START, .label = %s, .exchange = %d},\n",
                spell_string(cx, about), exchange->id);
}

static void write_step(Program *program, Schedule *schedule, const Step *step, const Step *before) {
    if (step->kind == STEP_EXCHANGE) {
        write_start(program, schedule, step->exchange);
    } else if (step->kind == STEP_WAIT) {
        text_printf(&schedule->steps, "{.action = %s, .exchange = %d},\n",
                    step->trailing ? "SP_WAIT_LAST" : "SP_WAIT", step->exchange->id);
    } else {
        bool first = !before || before->task != step->task;
        if (first)
            schedule->launch =
                (step->task->library ? prepare_gemm : prepare_launch)(program, step->task);
        if (first && before && before->kind != STEP_EXCHANGE)
            text_add(&schedule->steps, "\n");
        text_add(&schedule->steps, write_launch(program, step, schedule->launch, first));
    }
}

void bind_steps(Program *program) {
    const Plan *plan = program->plan;
    Schedule schedule = {{.cx = plan->cx}, {.cx = plan->cx}, {.cx = plan->cx}, {0}};
    int counts[PHASE_COUNT] = {0};
    FOR_EACH (step, plan->steps) {
        write_step(program, &schedule, step, step == plan->steps.items ? NULL : step - 1);
        counts[step->phase]++;
    }
    Bindings *bindings = &program->bindings;
    bind_text(bindings, "steps", text_string(&schedule.steps));
    bind_text(bindings, "moves", text_string(&schedule.moves));
    bind_text(bindings, "exchanges", text_string(&schedule.exchanges));
    bind_number(bindings, "exchange_count", plan->exchange_count);
    bind_number(bindings, "forward_step", counts[PHASE_SETUP]);
    bind_number(bindings, "backward_step", counts[PHASE_SETUP] + counts[PHASE_FORWARD]);
    bind_number(bindings, "step_count", plan->steps.count);
}
