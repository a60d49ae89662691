/* The tables that say where things lie: cuts, clocks, buffers, ports and weights. */
#include <ctype.h>
#include <inttypes.h>

#include "emit/program.h"

static TableEntry *name_entry(Program *program, const void *thing) {
    return table_entry(program->cx, &program->names, (const void *)&thing, sizeof thing);
}

static const char *spell_dtype(Context *cx, DType dtype) {
    char *name = format(cx, "SP_%s", dtype_name(dtype));
    for (char *c = name; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    return name;
}

const char *refer_to_clock(Program *program, const Clock *clock) {
    TableEntry *entry = name_entry(program, clock);
    if (entry->value)
        return entry->value;
    char *name = format(program->cx, "&clock_%d", ++program->clock_count);
    text_printf(&program->clocks, "static const int %s_known[] = %s;\n", name + 1,
                spell_numbers(program->cx, clock->known, program->plan->rows + 1));
    text_printf(&program->clocks, "static const sp_clock %s = {%" PRId64 ", %s_known};\n", name + 1,
                clock->advance, name + 1);
    return entry->value = name;
}

const char *refer_to_cut(Program *program, const Cut *cut) {
    Context *cx = program->cx;
    TableEntry *entry = name_entry(program, cut);
    if (entry->value)
        return entry->value;
    bool uniform = cut->mesh_axis == UNCUT;
    char *name = uniform && cut->width == 1 && !cut->spans[0].lo
                     ? format(cx, "&all_%" PRId64, cut->spans[0].hi)
                     : format(cx, "&cut_%d", ++program->cut_count);
    Text spans = {.cx = cx};
    for (int64_t i = 0; i < cut->parts * cut->width; i++)
        text_printf(&spans, "%s{%" PRId64 ", %" PRId64 "}", i ? ", " : "", cut->spans[i].lo,
                    cut->spans[i].hi);
    text_printf(&program->cuts, "static const sp_interval %s_spans[] = {%s};\n", name + 1,
                text_string(&spans));
    text_printf(&program->cuts, "static const sp_cut %s = {%s, %" PRId64 ", %s_spans};\n", name + 1,
                uniform ? "SP_UNCUT" : format(cx, "%d", cut->mesh_axis), cut->width, name + 1);
    return entry->value = name;
}

const char *refer_to_region(Program *program, const Region *region, int count) {
    Text list = {.cx = program->cx};
    for (int i = 0; i < count; i++)
        text_join(&list, ", ", refer_to_cut(program, region->along[i]));
    return format(program->cx, "{%s}", count ? text_string(&list) : "NULL");
}

static const char *describe_storage(const Buffer *buffer) {
    switch (buffer->storage) {
    case STORAGE_PORT: return "the caller's";
    case STORAGE_WEIGHT: return buffer->producer ? "weights, repacked" : "weights";
    case STORAGE_CACHE: return "kept between calls";
    case STORAGE_SCRATCH: return "until it is repacked";
    default: return buffer->reuses ? "in place" : "in the arena";
    }
}

static void bind_buffer(Program *program, Bindings *bindings, const Buffer *buffer) {
    Context *cx = program->cx;
    const Tensor *tensor = buffer->tensor;
    int dims = tensor->shape.rank;
    bool wraps = false;
    for (int axis = 0; axis < dims; axis++)
        wraps |= buffer->period[axis] != 0;
    bind_text(bindings, "label", spell_comment(cx, buffer_label(buffer)));
    bind_text(bindings, "shape", spell_shape(cx, &tensor->shape));
    bind_text(bindings, "storage", describe_storage(buffer));
    bind_number(bindings, "is_port", buffer->storage == STORAGE_PORT);
    bind_number(bindings, "port", program->port_numbers[tensor->id]);
    bind_number(bindings, "offset", buffer->offset);
    bind_text(bindings, "dtype", spell_dtype(cx, tensor->dtype));
    bind_number(bindings, "dims", dims);
    bind_text(bindings, "stored", refer_to_region(program, &buffer->stored, dims));
    bind_text(bindings, "stride", spell_numbers(cx, buffer->stride, dims));
    bind_text(bindings, "period", wraps ? spell_numbers(cx, buffer->period, dims) : "");
    bind_text(bindings, "clock", buffer->clock ? refer_to_clock(program, buffer->clock) : "");
    bind_number(bindings, "stream_dim", buffer->stream_axis);
    bind_number(bindings, "turn", buffer->turn);
}

const char *refer_to_buffer(Program *program, const Buffer *buffer) {
    Context *cx = program->cx;
    TableEntry *entry = name_entry(program, buffer);
    if (entry->value)
        return entry->value;
    char *name = format(cx, "&t%d_%s", buffer->tensor->id,
                        spell_identifier(cx, last_word(buffer_label(buffer)), 24));
    entry->value = name;
    Bindings bindings = {.cx = cx};
    bind_text(&bindings, "name", name + 1);
    bind_buffer(program, &bindings, buffer);
    text_add(&program->buffers, render("buffer.cu.in", &bindings));
    return name;
}

static const char *port_table(Program *program) {
    static const char *const kinds[] = {"INPUT", "OUTPUT", "OUTPUT_GRADIENT", "INPUT_GRADIENT",
                                        "WEIGHT_GRADIENT"};
    Context *cx = program->cx;
    Text table = {.cx = cx};
    FOR_EACH (port, program->ports) {
        const Tensor *tensor = (*port)->tensor;
        text_printf(&table, "{%s, SP_PORT_%s, %s, \"%s\", %s, %d, %s, %s},\n",
                    spell_string(cx, tensor->name), kinds[port_kind(tensor)],
                    spell_dtype(cx, tensor->dtype), tensor->shape.axes,
                    spell_numbers(cx, tensor->shape.size, tensor->shape.rank), (*port)->stream_axis,
                    tensor->sharded ? "true" : "false", refer_to_buffer(program, *port));
    }
    return text_string(&table);
}

/* The steps that repack a weight stand together, in the order of the weights. */
static int count_packers(const Plan *plan, int first, const Tensor *weight) {
    int end = first;
    while (end < plan->steps.count && plan->steps.items[end].phase == PHASE_SETUP &&
           plan->steps.items[end].task->reads.items[0]->tensor == weight)
        end++;
    return end - first;
}

static void bind_weights(Program *program) {
    Context *cx = program->cx;
    Text table = {.cx = cx};
    int count = 0;
    int step = 0;
    FOR_EACH (buffer, program->plan->buffers) {
        const Tensor *tensor = (*buffer)->tensor;
        if (tensor->role != TENSOR_WEIGHT || !(*buffer)->used)
            continue;
        int packers = count_packers(program->plan, step, tensor);
        text_printf(&table, "{%s, %s, %d, %s, %s, %s, %d, %d},\n", spell_string(cx, tensor->name),
                    spell_dtype(cx, tensor->dtype), tensor->shape.rank,
                    spell_numbers(cx, tensor->shape.size, tensor->shape.rank),
                    tensor->any_shape ? "true" : "false", refer_to_buffer(program, *buffer), step,
                    packers);
        step += packers;
        count++;
    }
    bind_text(&program->bindings, "weights", text_string(&table));
    bind_number(&program->bindings, "weight_count", count);
}

static void bind_constants(Program *program) {
    Context *cx = program->cx;
    Text arrays = {.cx = cx};
    Text table = {.cx = cx};
    int count = 0;
    FOR_EACH (buffer, program->plan->buffers) {
        const Tensor *tensor = (*buffer)->tensor;
        if (tensor->role != TENSOR_CONSTANT || !(*buffer)->used)
            continue;
        ENSURE(cx, tensor->shape.rank == 1);
        Text values = {.cx = cx};
        for (int64_t i = 0; i < tensor->shape.size[0]; i++)
            text_join(&values, ", ", spell_real(cx, tensor->values[i], true));
        text_printf(&arrays, "static const double values_%d[] = {%s};\n", ++count,
                    text_string(&values));
        text_printf(&table, "{%s, %" PRId64 ", values_%d},\n", refer_to_buffer(program, *buffer),
                    tensor->shape.size[0], count);
    }
    bind_text(&program->bindings, "constant_values", text_string(&arrays));
    bind_text(&program->bindings, "constants", text_string(&table));
    bind_number(&program->bindings, "constant_count", count);
}

void bind_signature(Program *program) {
    bind_text(&program->bindings, "ports", port_table(program));
    bind_number(&program->bindings, "port_count", program->ports.count);
    bind_weights(program);
    bind_constants(program);
}
