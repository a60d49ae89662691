#include "launch.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/format.h"
#include "config.h"
#include "files.h"

/* The simulator may rightly keep a peer waiting for hours. */
enum { SIM_PATIENCE_SECONDS = 24 * 3600 };

enum { CANDIDATE_PATIENCE_SECONDS = 30, SIM_CANDIDATE_PATIENCE_SECONDS = 600 };

/* Open MPI reads these, and other MPIs ignore them; the user's own settings win. */
static const char *const mpi_defaults[] = {
    "OMPI_ALLOW_RUN_AS_ROOT=1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    "OMPI_MCA_rmaps_base_oversubscribe=1",
    "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
    /* Runs side by side would all be bound to the first cores. */
    "OMPI_MCA_hwloc_base_binding_policy=none",
    "OMPI_MCA_mpi_yield_when_idle=1",
    /* A rank that fails has said why; neither a banner nor a pause adds to that. */
    "OMPI_MCA_orte_execute_quiet=1",
    "OMPI_MCA_odls_base_sigkill_timeout=0",
};

/* On one host, not looking for networks and accelerators halves the time to start. */
static const char *const one_host_defaults[] = {
    "OMPI_MCA_pml=ob1",
    "OMPI_MCA_btl=self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism=none", /* containers forbid it */
    "HWLOC_PLUGINS_PATH=/nonexistent",
};

static bool may_span_hosts(void) {
    static const char *const signs[] = {
        "SPGEN_MPIEXEC", "SLURM_JOB_ID", "PBS_NODEFILE",
        "LSB_HOSTS",     "PE_HOSTFILE",  "OMPI_MCA_orte_default_hostfile",
    };
    for (int i = 0; i < COUNT_OF(signs); i++)
        if (getenv(signs[i]))
            return true;
    return false;
}

static void add_mpiexec(Session *session, Process *process, int ranks) {
    Context *cx = session->cx;
    const char *usual =
        access(SPGEN_DEFAULT_MPIEXEC, X_OK) == 0 ? SPGEN_DEFAULT_MPIEXEC : "mpiexec";
    process->words = find_command(session, "SPGEN_MPIEXEC", usual, "MPI's launcher");
    add_words(cx, &process->words, "-n", format(cx, "%d", ranks), NULL);
    for (int i = 0; i < COUNT_OF(mpi_defaults); i++)
        PUSH(cx, process->defaults, mpi_defaults[i]);
    for (int i = 0; i < COUNT_OF(one_host_defaults) && !may_span_hosts(); i++)
        PUSH(cx, process->defaults, one_host_defaults[i]);
    /* In a build with sanitizers: MPI keeps memory to the end, from modules it has unloaded. */
    PUSH(cx, process->defaults, "LSAN_OPTIONS=detect_leaks=0");
}

static const char *absolute(Context *cx, const char *path) {
    char here[PATH_MAX];
    return *path == '/' || !getcwd(here, sizeof here) ? path : path_join(cx, here, path);
}

/* The runner plans the spec again, perhaps in another folder. */
static void add_runner(const Launcher *launcher, Process *process, Job job) {
    Session *session = launcher->session;
    Context *cx = session->cx;
    job.spec.path = absolute(cx, job.spec.path);
    job.spec.tuning = job.spec.tuning ? absolute(cx, job.spec.tuning) : NULL;
    const char *path = scratch_path(session, "job.json");
    job.scratch = session->scratch;
    char *text = record_text(job_members, &job);
    if (!text)
        context_out_of_memory(cx);
    session_defer(session, free, text);
    write_text(session, path, text);
    add_words(cx, &process->words, launcher->venue.runner, path, NULL);
}

/* Before the ranks start, so that an error is shown once and --timeout bounds only the run. */
static void compile(const Launcher *launcher, const Model *model) {
    const char *name = model->options.name, *arch = launcher->venue.arch;
    Process process = {.activity = format(launcher->session->cx, "compiling %s", name)};
    add_runner(launcher, &process, (Job){model->options, .compile = arch ? arch : ""});
    const char *ending = process_run(launcher->session, &process);
    if (ending)
        session_fail(launcher->session, "compiling %s %s", name, ending);
}

/* `job` has only its task. With no MPI, the runner starts the other ranks itself. */
static void run_ranks(const Launcher *launcher, const Model *model, Job job) {
    Session *session = launcher->session;
    const Options *options = &session->options;
    int patience = launcher->venue.arch ? 0 : SIM_PATIENCE_SECONDS;
    job.spec = model->options;
    job.inputs = launcher->feed.inputs;
    job.weights = launcher->feed.weights;
    job.prefix = options->weight_prefix;
    job.ranks = model->ranks;
    job.whole = options->whole;
    job.graph = options->graph;
    job.or_direct = launcher->or_direct;
    job.patience = options->timeout ? options->timeout : patience;
    Process process = {.activity = "running", .timeout = options->timeout};
    if (job.ranks > 1 && SPGEN_DEFAULT_MPIEXEC[0] != '\0')
        add_mpiexec(session, &process, job.ranks);
    compile(launcher, model);
    add_runner(launcher, &process, job);
    (void)fprintf(stderr, "spgen: running %s with %s on %s\n", job.spec.name,
                  counted(session->cx, job.ranks, "rank"), launcher->venue.device);
    const char *ending = process_run(session, &process);
    if (ending)
        session_fail(session, "the run of %s %s", job.spec.name, ending);
}

/* What the options leave open is as the GPU reports it. */
Launcher launcher_open(Session *session, Model *model, Feed feed) {
    Venue venue = venue_choose(session);
    sp_generator_options *spec = &session->options.spec;
    if (venue.arch) {
        spec->shared_bytes = spec->arch ? 0 : venue.shared_bytes;
        spec->arch = spec->arch ? spec->arch : venue.arch;
        if (!spec->gpu && !spec->multiprocessors)
            spec->multiprocessors = venue.multiprocessors;
        *model = model_plan(session, spec);
    }
    return (Launcher){session, feed, .venue = venue};
}

const char *launch_trials(const Launcher *launcher, Job job) {
    int timeout = launcher->session->options.timeout;
    int usual = launcher->venue.arch ? CANDIDATE_PATIENCE_SECONDS : SIM_CANDIDATE_PATIENCE_SECONDS;
    Process process = {.activity = "tuning"};
    job.patience = timeout ? timeout : usual;
    add_runner(launcher, &process, job);
    return process_run(launcher->session, &process);
}

Results launch_pass(const Launcher *launcher, const Model *model) {
    Job job = {.outputs = scratch_path(launcher->session, "outputs.safetensors")};
    job.stats = scratch_path(launcher->session, "stats.json");
    run_ranks(launcher, model, job);
    return (Results){job.outputs, job.stats};
}

const char *launch_bench(const Launcher *launcher, const Model *model) {
    Job job = {.timings = scratch_path(launcher->session, "timings.json"),
               .warmup = launcher->session->options.warmup,
               .repeat = launcher->session->options.repeat};
    run_ranks(launcher, model, job);
    return job.timings;
}
