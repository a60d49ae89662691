/* spgen check SPEC [--weights W --reference R] */
#include <math.h>
#include <string.h>

#include "base/table.h"
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/launch.h"
#include "cli/verdict.h"

static Errors choose_tolerance(const Options *options, DType dtype) {
    Errors usual = default_tolerance(dtype), chosen = usual;
    if (options->tolerance >= 0)
        chosen = (Errors){options->tolerance, options->tolerance * usual.worst / usual.relative};
    if (options->worst_tolerance >= 0)
        chosen.worst = options->worst_tolerance;
    return chosen;
}

static bool names_tensor(const TensorList *tensors, const char *name) {
    FOR_EACH (tensor, *tensors)
        if (strcmp((*tensor)->name, name) == 0)
            return true;
    return false;
}

/* The layers of which the reference holds a result. */
static StringList find_probes(Context *cx, const Model *model, const sp_tensor_file *reference,
                              Verdict *verdict) {
    StringList probes = {0};
    FOR_EACH (layer, model->report.layers) {
        if (!sp_tensor_file_find(reference, layer->path) ||
            names_tensor(&model->inputs, layer->path) || names_tensor(&model->outputs, layer->path))
            continue;
        if (tensor_fits(reference, layer->path, &layer->shape))
            PUSH(cx, probes, layer->path);
        else
            PUSH(cx, verdict->unfit_layers, layer->path);
    }
    return probes;
}

static const char *first_keys(Context *cx, const sp_tensor_file *file) {
    enum { SHOWN = 8 };
    Text keys = {.cx = cx};
    for (int i = 0; i < sp_tensor_file_count(file) && i <= SHOWN; i++)
        text_join(&keys, ", ", i < SHOWN ? sp_tensor_file_at(file, i)->key : "...");
    return text_string(&keys);
}

static void require_expectations(Context *cx, const Model *model, const sp_tensor_file *reference,
                                 const StringList *probes) {
    TensorList present = {0};
    FOR_EACH (output, model->outputs)
        if (sp_tensor_file_find(reference, (*output)->name))
            PUSH(cx, present, *output);
    if (!present.count && !probes->count)
        fail(cx,
             "the reference has nothing to compare: no output, such as '%s', and no layer in its "
             "shape. Its keys are: %s",
             model->outputs.items[0]->name, first_keys(cx, reference));
    tensors_require(cx, reference, &present, "the reference");
}

static StringList output_names(Context *cx, const Model *model) {
    StringList names = {0};
    FOR_EACH (output, model->outputs)
        PUSH(cx, names, (*output)->name);
    return names;
}

/* Some gradients are zero by symmetry, such as that of a key's bias: only noise is left of them,
 * so they take their scale from the largest gradient. */
static void judge(Comparisons *comparisons, const Table *ports, Errors tolerance) {
    double gradient_rms = 0;
    for (int pass = 0; pass < 2; pass++) {
        FOR_EACH (comparison, *comparisons) {
            const PortSummary *port = table_get(ports, comparison->name);
            bool is_gradient = port->tensor->phase == PHASE_BACKWARD;
            gradient_rms =
                is_gradient ? fmax(gradient_rms, comparison->expected_rms) : gradient_rms;
            compare_judge(comparison, tolerance, is_gradient ? gradient_rms : 0);
        }
    }
}

static Comparisons compare_named(Session *session, const Model *model, const StringList *names,
                                 const char *outputs, const sp_tensor_file *expected) {
    Context *cx = session->cx;
    const sp_tensor_file *got = tensors_open(session, outputs, NULL);
    const Summary *summary = plan_summary(model->plan);
    Table ports = {0};
    FOR_EACH (port, summary->ports)
        if (port->tensor->role == TENSOR_OUTPUT)
            table_put(cx, &ports, port->tensor->name, (void *)port);
    Comparisons comparisons = {0};
    FOR_EACH (name, *names) {
        const PortSummary *port = table_get(&ports, *name);
        const sp_tensor *result = sp_tensor_file_find(got, *name);
        ENSURE(cx, port && result);
        PUSH(cx, comparisons,
             compare_port(cx, summary, port, result, sp_tensor_file_find(expected, *name)));
        session_poll(session);
    }
    judge(&comparisons, &ports, choose_tolerance(&session->options, model->graph->dtype));
    return comparisons;
}

static const sp_tensor_file *run_on_one_rank(const Launcher *launcher) {
    SpecOptions spec = launcher->session->options.spec;
    spec.ranks = "1";
    Model model = model_plan(launcher->session, &spec);
    return tensors_open(launcher->session, launch_pass(launcher, &model).outputs, NULL);
}

/* Outputs for layers change what is fused, so they get a run of their own, and the outputs are
 * checked on the very code that the user will generate. */
static Comparisons compare_layers(const Launcher *launcher, const StringList *probes,
                                  const sp_tensor_file *reference) {
    SpecOptions spec = launcher->session->options.spec;
    spec.probes = *probes;
    spec.backward = false;
    spec.frozen = (StringList){0};
    Model model = model_plan(launcher->session, &spec);
    return compare_named(launcher->session, &model, probes, launch_pass(launcher, &model).outputs,
                         reference);
}

static void conclude(Session *session, const Verdict *verdict, const Results *results) {
    const Options *options = &session->options;
    write_text(session, NULL, (options->json ? verdict_json : verdict_text)(session->cx, verdict));
    if (options->stats) {
        Batch batch = {.session = session};
        batch_copy(&batch, options->stats, results->stats);
        batch_commit(&batch);
    }
    session->status = verdict_passed(verdict) ? STATUS_DONE : STATUS_DIFFERENT;
}

void command_check(Session *session) {
    Context *cx = session->cx;
    const Options *options = &session->options;
    Model model = model_plan(session, &options->spec);
    Verdict verdict = {.name = model.graph->name,
                       .dtype = dtype_name(model.graph->dtype),
                       .ranks = model.plan->ranks,
                       .against_one_rank = !options->references.count,
                       .tolerance = choose_tolerance(options, model.graph->dtype)};
    require_writable(session, options->stats);
    const sp_tensor_file *given = tensors_given(session, &model);
    StringList names = output_names(cx, &model), probes = {0};
    if (!verdict.against_one_rank) {
        probes = find_probes(cx, &model, given, &verdict);
        require_expectations(cx, &model, given, &probes);
    } else if (verdict.ranks == 1) {
        fail(cx, "one rank has nothing to be compared with: give --reference FILE or --ranks N");
    }

    Launcher launcher = launcher_open(session, &model, given, verdict.against_one_rank);
    Results results = launch_pass(&launcher, &model);
    const sp_tensor_file *expected = verdict.against_one_rank ? run_on_one_rank(&launcher) : given;
    verdict.on = launcher.target.name;
    verdict.outputs = compare_named(session, &model, &names, results.outputs, expected);
    if (probes.count)
        verdict.layers = compare_layers(&launcher, &probes, given);
    conclude(session, &verdict, &results);
}
