/* The pipeline from a spec to a plan, as the command line sets it up. */
#ifndef SPGEN_CLI_MODEL_H
#define SPGEN_CLI_MODEL_H

#include "cli/session.h"
#include "plan/plan.h"

typedef struct {
    Graph *graph;
    SpecReport report;
    Plan *plan;
    TensorList inputs, outputs, weights; /* as the spec declares them, gradients included */
} Model;

/* Its plan is NULL. */
Model model_load(Session *session, const SpecOptions *spec);

Model model_plan(Session *session, const SpecOptions *spec);

#endif
