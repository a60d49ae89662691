/* spgen SPEC -o DIR */
#include <errno.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/model.h"
#include "emit/emit.h"

static const char *output_path(Session *session, const Model *model, const char *ending) {
    return path_join(session->cx, session->options.output,
                     format(session->cx, "%s%s", model->graph->name, ending));
}

/* Make has no way to write some characters, and would run what follows a semicolon. */
static bool fits_depfile(const char *path) {
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || *at == ';' || *at == '|')
            return false;
    return !path_ends_with(path, "\\");
}

static void add_depfile_path(Text *text, const char *path) {
    if (!fits_depfile(path))
        fail(text->cx,
             "a depfile cannot name '%s': it has a control character, ';', '|' or a final '\\'",
             path);
    for (const char *at = path; *at; at++) {
        /* Backslashes are doubled only where they lead up to an escaped character. */
        char next = at[strspn(at, "\\")];
        if (next && strchr(" #:", next))
            text_add(text, "\\");
        else if (*at == '$')
            text_add(text, "$");
        text_append(text, at, 1);
    }
}

static const char *depfile_text(Session *session, const Model *model) {
    Text text = {.cx = session->cx};
    add_depfile_path(&text, output_path(session, model, ".cu"));
    text_add(&text, " ");
    add_depfile_path(&text, output_path(session, model, ".h"));
    text_add(&text, ":");
    FOR_EACH (file, model->report.files) {
        text_add(&text, " ");
        add_depfile_path(&text, *file);
    }
    text_add(&text, "\n");
    return text_string(&text);
}

static void list_outputs(Session *session) {
    Model model = model_load(session, &session->options.spec);
    write_text(session, NULL,
               format(session->cx, "%s\n%s\n", output_path(session, &model, ".h"),
                      output_path(session, &model, ".cu")));
}

static void write_sources(Session *session, const Model *model, Sources sources) {
    const Options *options = &session->options;
    const char *dependencies = options->depfile ? depfile_text(session, model) : NULL;
    if (!make_folders(session->cx, options->output))
        fail(session->cx, "cannot make the folder %s: %s", options->output, strerror(errno));
    Batch batch = {.session = session};
    batch_write(&batch, output_path(session, model, ".h"), sources.header);
    batch_write(&batch, output_path(session, model, ".cu"), sources.source);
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
