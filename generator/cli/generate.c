/* spgen SPEC -o DIR */
#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/depfile.h"
#include "cli/destinations.h"
#include "cli/files.h"
#include "cli/model.h"
#include "emit/emit.h"

static const char *output_path(Session *session, const Model *model, const char *ending) {
    return path_join(session->cx, session->options.output,
                     format(session->cx, "%s%s", model->graph->name, ending));
}

static void list_outputs(Session *session) {
    Model model = model_load(session, &session->options.spec);
    write_text(session, NULL,
               format(session->cx, "%s\n%s\n", output_path(session, &model, ".h"),
                      output_path(session, &model, ".cu")));
}

static void write_sources(Session *session, const Model *model, Sources sources) {
    Context *cx = session->cx;
    const Options *options = &session->options;
    const char *source = output_path(session, model, ".cu");
    const char *header = output_path(session, model, ".h");
    const char *dependencies = options->depfile ? depfile_text(cx, options->depfile_reader, source,
                                                               header, &model->report.files)
                                                : NULL;
    if (!make_folders(cx, options->output))
        fail(cx, "cannot make the folder %s: %s", options->output, strerror(errno));
    destination_claim(session, "-o", header, &model->report.files);
    destination_claim(session, "-o", source, &model->report.files);
    destination_claim(session, "--depfile", options->depfile, &model->report.files);
    Batch batch = {.session = session};
    batch_write(&batch, header, sources.header);
    batch_write(&batch, source, sources.source);
    if (dependencies)
        batch_write(&batch, options->depfile, dependencies);
    batch_commit(&batch);
}

void command_generate(Session *session) {
    const Options *options = &session->options;
    if (options->list_outputs) {
        list_outputs(session);
        return;
    }
    Model model = model_plan(session, &options->spec);
    Sources sources = emit_sources(model.plan);
    if (!options->validate_only)
        write_sources(session, &model, sources);
}
