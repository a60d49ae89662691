#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"
#include "support/files.h"

static int probe(void) {
    struct cudaDeviceProp gpu;
    int major = 0, minor = 0, multiprocessors = 0, shared = 0;
    cudaError_t error = cudaGetDeviceProperties(&gpu, 0);
    error = error ? error : cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
    error = error ? error : cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
    error =
        error ? error : cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
    error =
        error ? error : cudaDeviceGetAttribute(&shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0);
    if (error != cudaSuccess) {
        puts(cudaGetErrorString(error));
        return EXIT_FAILURE;
    }
    Gpu found = {gpu.name, 10 * major + minor, multiprocessors, shared};
    return print_record(stdout, gpu_members, &found) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool show_progress(void *user, const char *name, int done, int total) {
    (void)user, (void)name;
    (void)fprintf(stderr, RUNNER_PROGRESS "%d of %d kernels\n", done, total);
    return true;
}

static sp_jit *open_jit(const Job *job, const char *compile_for) {
    sp_jit *jit = NULL;
    must(sp_jit_create(&jit, &(sp_jit_options){.scratch_folder = job->scratch,
                                               .progress = job->compile ? show_progress : NULL,
                                               .compile_for = compile_for}));
    return jit;
}

/* The tasks that need no other ranks. */
static void work_alone(const Job *job) {
    sp_jit *jit = open_jit(job, job->compile && *job->compile ? job->compile : NULL);
    sp_generated *generated = NULL;
    if (sp_generate(&generated, &job->spec) != SP_OK)
        die("%s", sp_generated_error(generated));
    if (job->compile)
        must(sp_jit_compile(jit, generated));
    else
        run_trials(job, jit, generated);
    sp_generated_destroy(generated);
    sp_jit_destroy(jit);
}

static void warn(const char *warning) {
    if (warning)
        (void)fprintf(stderr, "warning: %s\n", warning);
}

static void open_weights(Runner *runner) {
    const Job *job = &runner->job;
    int count = sp_count_texts(job->weights);
    runner->weight_files = allocate((size_t)count + 1, sizeof *runner->weight_files);
    must(sp_tensor_file_create(&runner->weights));
    for (int i = 0; i < count; i++) {
        must(sp_tensor_file_open(&runner->weight_files[i], job->weights[i], job->prefix));
        must(sp_tensor_file_merge(runner->weights, runner->weight_files[i]));
    }
}

static void close_weights(Runner *runner) {
    sp_tensor_file_close(runner->weights);
    for (int i = 0; runner->weight_files[i]; i++)
        sp_tensor_file_close(runner->weight_files[i]);
    free(runner->weight_files);
}

static void create_model(Runner *runner, const sp_generator_options *spec) {
    sp_jit *jit = open_jit(&runner->job, NULL);
    must(sp_jit_plan_together(&runner->generated, jit, spec, runner->comm));
    warn(sp_jit_warning(jit));
    warn(sp_generated_warning(runner->generated));
    sp_jit_destroy(jit);
    runner->program = sp_generated_program(runner->generated);
    runner->signature = sp_program_signature(runner->program);
    must(sp_model_create(&runner->model, runner->program, runner->comm, runner->weights));
    if (runner->signature->borrows_weights)
        weights_lend(runner);
    ports_create(runner);
}

static void destroy_model(Runner *runner) {
    ports_destroy(runner);
    sp_model_destroy(runner->model);
    weights_free(runner);
    sp_generated_destroy(runner->generated);
}

/* The error's message goes on to results that are NaN, which these will not be. */
static void run_again_directly(Runner *runner) {
    const char *error = sp_last_error();
    if (runner->rank == 0)
        (void)fprintf(stderr, "warning: %.*s; running again with --conv direct\n",
                      (int)strcspn(error, ";"), error);
    sp_generator_options direct = runner->job.spec;
    direct.conv = "direct";
    runner->job.or_direct = false;
    destroy_model(runner);
    create_model(runner, &direct);
    run_pass(runner);
}

static void run(Runner *runner) {
    runner->comm = ranks_join(&runner->job);
    runner->rank = sp_comm_rank(runner->comm);
    open_weights(runner);
    must_cuda(cudaStreamCreateWithFlags(&runner->stream, cudaStreamNonBlocking));
    create_model(runner, &runner->job.spec);
    if (runner->job.timings)
        run_bench(runner);
    else if (!run_pass(runner))
        run_again_directly(runner);
    destroy_model(runner);
    must_cuda(cudaStreamDestroy(runner->stream));
    close_weights(runner);
    ranks_leave(runner->comm);
}

static json_t *read_job(Job *job, const char *path) {
    sp_bytes text = {0};
    json_t *holder = sp_read_whole(path, &text) ? record_read(job_members, job, text.data) : NULL;
    free(text.data);
    bool has_task = job->timings ? job->repeat > 0 : job->outputs && job->stats;
    if (!holder || (!job->compile && !job->trials && (!job->inputs || !has_task)))
        die("this program is started by spgen run, check and bench");
    return holder;
}

int main(int count, char **words) {
    if (count == 2 && strcmp(words[1], RUNNER_PROBE) == 0)
        return probe();
    Runner runner = {0};
    json_t *holder = read_job(&runner.job, count == 2 ? words[1] : "");
    if (runner.job.compile || runner.job.trials)
        work_alone(&runner.job);
    else
        run(&runner);
    record_free(job_members, &runner.job, holder);
    return 0;
}
