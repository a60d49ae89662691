#include "cli/model.h"

#include <stdlib.h>
#include <string.h>

Model model_load(Session *session, const SpecOptions *spec) {
    Context *cx = session->cx;
    Model model = {0};
    model.graph = spec_load(cx, session->options.spec_path, spec, &model.report);
    FOR_EACH (tensor, model.graph->tensors) {
        if ((*tensor)->role == TENSOR_INPUT)
            PUSH(cx, model.inputs, *tensor);
        else if ((*tensor)->role == TENSOR_OUTPUT)
            PUSH(cx, model.outputs, *tensor);
        else if ((*tensor)->role == TENSOR_WEIGHT)
            PUSH(cx, model.weights, *tensor);
    }
    return model;
}

Model model_plan(Session *session, const SpecOptions *spec) {
    const Options *options = &session->options;
    const PlanOptions choices = {
        .arch = options->arch ? (int)strtol(options->arch + strlen("sm_"), NULL, 10) : 0,
        .wide_offsets = options->wide_offsets,
        .generated_gemm = options->gemm && strcmp(options->gemm, "generated") == 0,
    };
    Model model = model_load(session, spec);
    model.plan = plan_build(model.graph, &choices);
    return model;
}
