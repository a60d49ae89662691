/* What the planner's tests share. */
#ifndef SPGEN_TESTS_PLAN_PLANNING_H
#define SPGEN_TESTS_PLAN_PLANNING_H

#include "pipeline/pipeline.h"
#include "report/summary.h"
#include "support.h"

/* Fails the test on an error. */
Plan *plan_text(Context *cx, const char *text);

void assert_plan_refused(Context *cx, const char *text, const char *message_part);

/* Runs body(cx, data), which must fail with such a message. */
void assert_fails(Context *cx, void (*body)(Context *, void *), void *data,
                  const char *message_part);

/* The task of the forward pass with that label. */
Task *task_named(const Plan *plan, const char *label);

/* The buffer of its first read. */
Buffer *input_of(const Plan *plan, const char *label);

/* Each part's spans, as in "0-3 7-8 | 3-6 | ". */
const char *cut_text(Context *cx, const Cut *cut);

#endif
