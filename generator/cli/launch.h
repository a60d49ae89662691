/* Building a model and starting its ranks. */
#ifndef SPGEN_CLI_LAUNCH_H
#define SPGEN_CLI_LAUNCH_H

#include "cli/target.h"
#include "cli/tensors.h"

/* What all runs of one command share. */
typedef struct {
    Session *session;
    Scratch *scratch;
    Feed feed;
    Target target;
} Launcher;

/* Files in the scratch folder. */
typedef struct {
    const char *outputs, *stats;
} Results;

/* See tensors_feed(). With no --arch, this and all later models are planned for the GPU it finds.
 */
Launcher launcher_open(Session *session, Model *model, const sp_tensor_file *given,
                       bool may_invent);

Results launch_pass(const Launcher *launcher, const Model *model);

/* The path of the timings, as JSON. */
const char *launch_bench(const Launcher *launcher, const Model *model);

#endif
