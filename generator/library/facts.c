/* "generator/facts.h" */
#include "generator/facts.h"

#include <string.h>

#include "base/text.h"
#include "library/result.h"
#include "pipeline/pipeline.h"
#include "report/report.h"

_Static_assert((int)SP_MAX_EXACT_INTEGER == MAX_EXACT_INTEGER, "inputs are held to the same limit");

static sp_tensor_facts shaped(const char *name, const Origin *origin, const Shape *shape) {
    return (sp_tensor_facts){name,
                             origin,
                             .dims = shape->rank,
                             .axes = shape->axes,
                             .shape = shape->size,
                             .elements = shape_elements(shape)};
}

static void add_tensor(Context *cx, sp_tensor_list *list, const Tensor *tensor) {
    sp_tensor_facts facts = shaped(tensor->name, tensor->origin, &tensor->shape);
    facts.dtype = runtime_dtype(tensor->dtype);
    facts.is_weight = tensor->role == TENSOR_WEIGHT;
    facts.is_gradient = tensor->phase == PHASE_BACKWARD;
    facts.is_integer = dtype_is_integer(tensor->dtype);
    facts.any_shape = tensor->any_shape || (tensor->gradient_of && tensor->gradient_of->any_shape);
    PUSH(cx, *list, facts);
}

static void list_tensors(const sp_generated *result, sp_facts *facts) {
    Context *cx = result->cx;
    sp_tensor_list *by_role[TENSOR_CONSTANT + 1] = {[TENSOR_INPUT] = &facts->inputs,
                                                    [TENSOR_OUTPUT] = &facts->outputs,
                                                    [TENSOR_WEIGHT] = &facts->weights};
    LIST(sp_weight) keys = {0};
    FOR_EACH (tensor, result->graph->tensors) {
        if (by_role[(*tensor)->role])
            add_tensor(cx, by_role[(*tensor)->role], *tensor);
        if ((*tensor)->role == TENSOR_WEIGHT)
            PUSH(cx, keys, weight_of(*tensor));
    }
    facts->keys = keys.items;
    FOR_EACH (layer, result->report.layers)
        PUSH(cx, facts->layers, shaped(layer->path, NULL, &layer->shape));
    FOR_EACH (op, result->report.ops)
        PUSH(cx, facts->ops, shaped(spec_probe_name(cx, facts->ops.count), op->origin, &op->shape));
}

static DType coarsest_dtype(const Graph *graph) {
    DType dtype = graph->dtype == DTYPE_F32 && graph_uses_tf32(graph) ? DTYPE_F16 : graph->dtype;
    FOR_EACH (tensor, graph->tensors)
        if (dtype != DTYPE_BF16 &&
            ((*tensor)->dtype == DTYPE_F16 || (*tensor)->dtype == DTYPE_BF16))
            dtype = (*tensor)->dtype;
    return dtype;
}

/* A mesh in the spec is named, since a model at run time would factor its ranks anew. */
static sp_generator_options options_to_repeat(const sp_generated *result) {
    sp_generator_options options = result->options;
    const Parallel *asked = &result->graph->parallel;
    Text mesh = {.cx = result->cx};
    for (int m = 0; m < asked->count_count; m++)
        text_join(&mesh, "x", format(mesh.cx, "%d", asked->counts[m]));
    if (!options.ranks && asked->count_count > 1)
        options.ranks = text_string(&mesh);
    options.text = result->report.text;
    options.name = result->graph->name;
    return options;
}

static void read_facts(const Request *request) {
    sp_facts *facts = request->answer;
    result_load(request->result, request->options);
    const Graph *graph = request->result->graph;
    facts->options = options_to_repeat(request->result);
    facts->files = &request->result->report.files;
    facts->dtype = runtime_dtype(graph->dtype);
    facts->coarsest = runtime_dtype(coarsest_dtype(graph));
    FOR_EACH (check, graph->checks)
        if (check->kind == SP_CHECK_INDEX)
            facts->smallest_table = min64(facts->smallest_table, check->limit);
    list_tensors(request->result, facts);
}

sp_status sp_generate_facts(sp_facts *facts, const sp_generator_options *options) {
    *facts = (sp_facts){.smallest_table = MAX_EXACT_INTEGER};
    return result_start(&facts->generated, read_facts,
                        (Request){.options = options, .answer = facts});
}

static sp_shards shards_of(Context *cx, const Shape *shape, const SplitSummary *split, int count) {
    int dim = split->axis ? shape_find(shape, split->axis) : SP_NONE;
    sp_interval *spans = NEW_ARRAY(cx, sp_interval, count);
    for (int part = 0; dim >= 0 && part < count; part++) {
        Span span = cut_span(split->owned, part);
        spans[part] = (sp_interval){(int)span.lo, (int)min64(span.hi, INT32_MAX)};
    }
    return (sp_shards){dim, count, spans};
}

static void add_plan(const Request *request) {
    Context *cx = request->result->cx;
    sp_facts *facts = request->answer;
    const Summary *summary = plan_summary(result_plan(request->result));
    facts->ranks = summary->ranks;
    facts->mesh_axes = summary->mesh_axes;
    for (int rank = 0; rank < summary->ranks; rank++) {
        facts->flops += summary->costs[rank].flops;
        facts->bytes_moved += summary->costs[rank].bytes_moved;
    }
    sp_tensor_facts *output = facts->outputs.items;
    FOR_EACH (port, summary->ports) {
        if (port->tensor->role != TENSOR_OUTPUT)
            continue;
        ENSURE(cx, !strcmp(output->name, port->tensor->name));
        for (int m = 0; m < summary->mesh_axes; m++)
            output->shards[m] =
                shards_of(cx, &port->tensor->shape, &port->splits[m], summary->mesh[m]);
        output++;
    }
}

sp_status sp_generated_plan(sp_facts *facts) {
    return result_try(add_plan, (Request){facts->generated, .answer = facts});
}

/* The mesh is chosen by whole plans, so the passes run again on that one. */
static void dump(const Request *request) {
    sp_generated *result = request->result;
    int pass = pass_named(result->cx, request->pass);
    const Plan *plan = result_plan(result);
    *(const char **)request->answer =
        report_dump(plan_until(result->graph, &plan->options, plan_mesh(plan), pass));
}

static void show(const Request *request) {
    sp_generated *result = request->result;
    Context *cx = result->cx;
    const Summary *summary = plan_summary(result_plan(result));
    const Estimate *estimate = result->options.gpu ? estimate_time(result->plan, summary) : NULL;
    TensorList weights = {0};
    FOR_EACH (tensor, result->graph->tensors)
        if ((*tensor)->role == TENSOR_WEIGHT)
            PUSH(cx, weights, *tensor);
    *(const char **)request->answer = request->index == SP_SHOW_SVG ? report_svg(cx, summary)
                                      : request->index == SP_SHOW_JSON
                                          ? report_json(cx, summary, estimate, &weights)
                                          : report_text(cx, summary, estimate);
}

sp_status sp_generated_show(sp_generated *result, sp_show_form form, const char *pass,
                            const char **text) {
    return result_try(pass ? dump : show,
                      (Request){result, .pass = pass, .index = (int)form, .answer = text});
}

static void write_schema(const Request *request) {
    *(const char **)request->answer = spec_schema(request->result->cx);
}

sp_status sp_generate_schema(sp_generated **result, const char **text) {
    return result_start(result, write_schema, (Request){.answer = text});
}
