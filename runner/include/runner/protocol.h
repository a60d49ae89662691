/* How spgen talks to a runner: the program that makes a model of a spec and is one of its ranks.
 *
 * Each message is a record below, as a JSON object with the names of its members. Text that is not
 * UTF-8, as a path may be, is an array of bytes.
 *
 * The runner's one argument is the path of a Job. Or it is RUNNER_PROBE, and the runner prints a
 * Gpu, or fails and says why there is none. */
#ifndef SPGEN_RUNNER_PROTOCOL_H
#define SPGEN_RUNNER_PROTOCOL_H

#include <jansson.h>

#include "generator/options.h"

#define RUNNER_PROBE "probe"

/* Starts a line that is meant for spgen's status line. */
#define RUNNER_PROGRESS "spgen-progress "

/* The exit status after a failure that has left the device unusable. */
enum { RUNNER_WRECKED = 4 };

/* It has one of four tasks: `compile`, `outputs`, `timings` or `trials`. */
typedef struct {
    sp_generator_options spec;
    const char *scratch; /* a folder for the compiler's files */
    int patience;        /* in seconds: for a silent peer, or for a candidate */

    const char *compile; /* only fill the cache, for this architecture; "" is the simulator */

    const char *inputs; /* whole tensors, in the ports' dtypes */
    sp_texts weights;   /* files to be merged */
    const char *prefix;
    int ranks;
    bool whole, graph;
    bool or_direct;              /* after SP_ERROR_DIGITS, it starts again with direct layers */
    const char *outputs, *stats; /* files to write after one pass */
    const char *timings;         /* a file to write after many */
    int warmup, repeat;

    const char *trials; /* a file for a Note on each line */
    int first_trial, first_candidate, seconds;
    sp_texts only_trials; /* the numbers of those to hold, with only their planned tiles; or NULL */
} Job;

typedef struct {
    const char *name;
    int capability, multiprocessors, shared_bytes;
} Gpu;

/* Besides the sp_outcome of a candidate: that it starts, and that the reference has run. */
enum { TRIAL_BEGUN = -1, TRIAL_READY = -2 };

typedef struct {
    int trial, candidate, event;
    double number; /* these two are as in sp_fate */
    const char *message;
} Note;

/* Each ends with a NULL name. */
extern const sp_member job_members[], gpu_members[], note_members[];

/* One line, from malloc(); NULL if memory is short. */
char *record_text(const sp_member *members, const void *record);

/* Reads the object at the start of `text` into a zeroed record, and gives what holds its texts and
 * lists; or NULL if it is malformed. */
json_t *record_read(const sp_member *members, void *record, const char *text);
void record_free(const sp_member *members, void *record, json_t *holder);

#endif
