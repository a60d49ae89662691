/* The phrases and figures that the forms of a report share. */
#ifndef SPGEN_REPORT_DESCRIBE_H
#define SPGEN_REPORT_DESCRIBE_H

#include "report/summary.h"

extern const char *const phase_names[PHASE_COUNT];

/* Each figure at its largest over the ranks. */
Cost cost_most(const Cost *costs, int ranks);

/* The busiest rank's arithmetic over the mean. */
double imbalance(const Summary *summary);

/* "tiny: bf16, 4 ranks along H" */
const char *describe_plan(Context *cx, const Summary *summary);

/* "N1 C16 H60" */
const char *describe_shape(Context *cx, const Shape *shape);

/* "halo 1+1, 2 peers" */
const char *describe_fetch(Context *cx, const FetchSummary *fetch);

#endif
