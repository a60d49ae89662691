/* spgen run SPEC --weights W --input I --output O */
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "destinations.h"
#include "files.h"
#include "nonfinite.h"

/* Whoever trusts such a name cannot read what spgen writes. */
static bool names_another_format(const char *path) {
    static const char *const endings[] = {".npy",  ".npz", ".pt",   ".pth",  ".ckpt", ".pkl",
                                          ".gguf", ".h5",  ".onnx", ".json", ".csv",  ".gz",
                                          ".zip",  ".png", ".jpg",  ".mp4",  ".wav"};
    const char *dot = strrchr(path, '.');
    for (int i = 0; dot && i < COUNT_OF(endings); i++)
        if (strcasecmp(dot, endings[i]) == 0)
            return true;
    return false;
}

static bool wants_npy(Context *cx, const char *path, const Model *model) {
    bool npy = sp_ends_with(path, ".npy");
    if (!npy && names_another_format(path))
        fail(cx, "--output %s: spgen writes only .safetensors and .npy", path);
    if (npy && model->outputs.count > 1)
        fail(cx,
             "--output %s: a .npy file holds one tensor, but %s has %d outputs; name a "
             ".safetensors file",
             path, model->options.name, model->outputs.count);
    return npy;
}

void command_run(Session *session) {
    const Options *options = &session->options;
    Model model = model_plan(session, &options->spec);
    require_writable(session, options->output);
    require_writable(session, options->stats);
    destination_claim(session, "--output", options->output, model.files);
    destination_claim(session, "--stats", options->stats, model.files);
    const sp_tensor_file *given = tensors_given(session, &model);
    bool npy = wants_npy(session->cx, options->output, &model);
    Launcher launcher = launcher_open(session, &model, tensors_feed(session, &model, given, false));
    launcher.or_direct = true;
    Results results = launch_pass(&launcher, &model);

    Batch batch = {.session = session};
    const char *outputs = npy ? tensors_as_npy(session, results.outputs) : results.outputs;
    batch_copy(&batch, options->output, outputs);
    if (options->stats)
        batch_copy(&batch, options->stats, results.stats);
    batch_commit(&batch);
    session->destinations.count = 0; /* they are written, and may be links to the scratch files */
    explain_nonfinite(&launcher, &model, results.outputs);
}
