/* Building a model and starting its ranks. */
#ifndef SPGEN_CLI_LAUNCH_H
#define SPGEN_CLI_LAUNCH_H

#include "process.h"
#include "tensors.h"
#include "venue.h"

/* What all runs of one command share. */
typedef struct {
    Session *session;
    Feed feed;
    Venue venue;
    bool or_direct; /* values matter, and not whether the generated code can give them */
} Launcher;

/* Files in the scratch folder. */
typedef struct {
    const char *outputs, *stats;
} Results;

/* With no --arch, this and all later models are planned for the GPU that it finds. */
Launcher launcher_open(Session *session, Model *model, Feed feed);

/* NULL if the runner got to the end of the trials or of the time, or else how it ended. */
const char *launch_trials(const Launcher *launcher, Job job);

Results launch_pass(const Launcher *launcher, const Model *model);

/* The path of the timings, as JSON. */
const char *launch_bench(const Launcher *launcher, const Model *model);

#endif
