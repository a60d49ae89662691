#include "planning.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

typedef struct {
    Graph *graph;
    Plan *plan;
} Job;

static void build(Context *cx, void *data) {
    Job *job = data;
    (void)cx;
    job->plan = plan_build(job->graph, &(PlanOptions){0});
}

Plan *plan_text(Context *cx, const char *text) {
    Job job = {load_text(cx, text, NULL), NULL};
    if (!context_try(cx, build, &job))
        fail_msg("%s", context_error(cx));
    return job.plan;
}

void assert_fails(Context *cx, void (*body)(Context *, void *), void *data,
                  const char *message_part) {
    assert_refused((Loaded){.error = context_try(cx, body, data) ? NULL : context_error(cx)},
                   message_part);
}

void assert_plan_refused(Context *cx, const char *text, const char *message_part) {
    assert_fails(cx, build, &(Job){load_text(cx, text, NULL), NULL}, message_part);
}

Task *task_named(const Plan *plan, const char *label) {
    FOR_EACH (task, plan->tasks)
        if ((*task)->node.phase == PHASE_FORWARD && !strcmp(task_label(*task), label))
            return *task;
    fail_msg("no task is labelled %s", label);
    return plan->tasks.items[0];
}

Buffer *input_of(const Plan *plan, const char *label) {
    return buffer_of(plan, task_named(plan, label)->reads.items[0]->tensor);
}

const char *cut_text(Context *cx, const Cut *cut) {
    Text text = {.cx = cx};
    for (int part = 0; part < cut->parts; part++) {
        const Span *spans = cut_part(cut, part);
        text_add(&text, part ? " | " : "");
        for (int i = 0; i < cut->width && !span_is_empty(spans[i]); i++)
            text_printf(&text, "%s%" PRId64 "-%" PRId64, i ? " " : "", spans[i].lo, spans[i].hi);
    }
    return text_string(&text);
}
