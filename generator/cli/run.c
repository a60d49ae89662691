/* spgen run SPEC --weights W --input I --output O */
#include "cli/commands.h"
#include "cli/files.h"
#include "cli/launch.h"

void command_run(Session *session) {
    const Options *options = &session->options;
    Model model = model_plan(session, &options->spec);
    require_writable(session, options->output);
    require_writable(session, options->stats);
    Launcher launcher = launcher_open(session, &model, tensors_given(session, &model), false);
    Results results = launch_pass(&launcher, &model);

    Batch batch = {.session = session};
    batch_copy(&batch, options->output, results.outputs);
    if (options->stats)
        batch_copy(&batch, options->stats, results.stats);
    batch_commit(&batch);
}
