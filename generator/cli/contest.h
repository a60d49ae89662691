/* The trials of a model, and what became of each candidate on a device. */
#ifndef SPGEN_CLI_CONTEST_H
#define SPGEN_CLI_CONTEST_H

#include "cli/launch.h"
#include "runner/protocol.h"
#include "trial/trial.h"

typedef struct {
    TrialEvent event; /* the last one */
    double number;
    const char *message;
} Fate;

typedef struct {
    sp_trial trial;
    Fate *fates; /* by candidate */
} Contest;

typedef LIST(Contest) Contests;

/* Within the time of --budget. */
Contests contests_hold(const Launcher *launcher, const Model *model);

static inline bool is_rejected(Fate fate) {
    return fate.event == TRIAL_DIFFERED || fate.event == TRIAL_FAILED;
}

/* The candidate that a table should name, or -1 if the contest has no result. */
int contest_winner(const Contest *contest);

#endif
