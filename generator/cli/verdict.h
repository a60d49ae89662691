/* What `check` found, for people and for programs. */
#ifndef SPGEN_CLI_VERDICT_H
#define SPGEN_CLI_VERDICT_H

#include "cli/compare.h"
#include "spec/spec.h"

typedef struct {
    const char *name, *on, *dtype;
    int ranks;
    bool against_one_rank; /* rather than a reference */
    Errors tolerance;
    Comparisons outputs, layers; /* layers in the order in which they finish */
    StringList unfit_layers;     /* of which the reference has another shape */
} Verdict;

bool verdict_passed(const Verdict *verdict);
const char *verdict_text(Context *cx, const Verdict *verdict);
const char *verdict_json(Context *cx, const Verdict *verdict);

#endif
