/* A plan as a table, as JSON and as a picture. */
#ifndef SPGEN_REPORT_REPORT_H
#define SPGEN_REPORT_REPORT_H

#include "report/estimate.h"

/* `estimate` may be NULL. */
const char *report_text(Context *cx, const Summary *summary, const Estimate *estimate);
const char *report_json(Context *cx, const Summary *summary, const Estimate *estimate,
                        const TensorList *weights);
const char *report_svg(Context *cx, const Summary *summary);

/* The state of a plan after any of its passes. */
const char *report_dump(const Plan *plan);

#endif
