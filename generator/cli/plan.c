/* spgen plan SPEC */
#include "cli/commands.h"
#include "cli/destinations.h"
#include "cli/files.h"
#include "cli/model.h"
#include "report/report.h"

void command_plan(Session *session) {
    Context *cx = session->cx;
    const Options *options = &session->options;
    const Machine *machine = options->gpu ? machine_named(cx, options->gpu, options->link) : NULL;
    Model model = model_plan(session, &options->spec);
    const Summary *summary = plan_summary(model.plan);
    const Estimate *estimate = machine ? estimate_time(cx, summary, machine) : NULL;
    const char *text = options->svg    ? report_svg(cx, summary)
                       : options->json ? report_json(cx, summary, estimate, &model.weights)
                                       : report_text(cx, summary, estimate);
    destination_claim(session, "-o", options->output, &model.report.files);
    write_text(session, options->output, text);
}
