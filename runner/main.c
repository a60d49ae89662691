#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runner/protocol.h"
#include "runner/runner.h"

static const char *text_of(char **words, const char *name) {
    size_t length = strlen(name);
    for (; *words; words++)
        if (strncmp(*words, name, length) == 0 && (*words)[length] == '=')
            return *words + length + 1;
    return NULL;
}

static size_t count_words(const char *const *words) {
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

static const char **texts_of(char **words, const char *name) {
    const char **texts = allocate(count_words((const char *const *)words) + 1, sizeof *texts);
    for (const char **next = texts; *words; words++)
        if ((*next = text_of((char *[]){*words, NULL}, name)))
            next++;
    return texts;
}

static int number_of(char **words, const char *name) {
    const char *text = text_of(words, name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static Job read_job(char **words) {
    Job job = {
        .model = text_of(words, "model"),
        .symbol = text_of(words, "symbol"),
        .inputs = text_of(words, "inputs"),
        .weights = texts_of(words, "weights"),
        .prefix = text_of(words, "prefix"),
        .outputs = text_of(words, "outputs"),
        .stats = text_of(words, "stats"),
        .timings = text_of(words, "timings"),
        .ranks = number_of(words, "ranks"),
        .warmup = number_of(words, "warmup"),
        .repeat = number_of(words, "repeat"),
        .patience = number_of(words, "patience"),
        .whole = number_of(words, "whole"),
        .graph = number_of(words, "graph"),
    };
    bool has_task = job.timings ? job.repeat > 0 : job.outputs && job.stats;
    if (!job.model || !job.symbol || !job.inputs || !has_task)
        die("this program is started by spgen run, check and bench");
    return job;
}

static const sp_program *load_program(const Job *job) {
    void *library = dlopen(job->model, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, job->symbol) : NULL;
    if (!symbol)
        die("cannot load the model: %s", dlerror());
    const sp_program *(*program)(void) = NULL;
    memcpy(&program, &symbol, sizeof program); /* ISO C has no such cast */
    return program();
}

static int probe(void) {
    struct cudaDeviceProp gpu;
    cudaError_t error = cudaGetDeviceProperties(&gpu, 0);
    if (error != cudaSuccess) {
        puts(cudaGetErrorString(error));
        return EXIT_FAILURE;
    }
    printf("%d%d %s", gpu.major, gpu.minor, gpu.name);
    return EXIT_SUCCESS;
}

static void open_weights(Runner *runner) {
    const Job *job = &runner->job;
    runner->weight_files = allocate(count_words(job->weights) + 1, sizeof *runner->weight_files);
    must(sp_tensor_file_create(&runner->weights));
    for (int i = 0; job->weights[i]; i++) {
        must(sp_tensor_file_open(&runner->weight_files[i], job->weights[i], job->prefix));
        must(sp_tensor_file_merge(runner->weights, runner->weight_files[i]));
    }
}

static void close_weights(Runner *runner) {
    sp_tensor_file_close(runner->weights);
    for (int i = 0; runner->weight_files[i]; i++)
        sp_tensor_file_close(runner->weight_files[i]);
    free(runner->weight_files);
    free(runner->job.weights);
}

static void start(Runner *runner) {
    const Job *job = &runner->job;
    runner->comm = ranks_join(job);
    runner->rank = sp_comm_rank(runner->comm);
    runner->program = load_program(job);
    runner->signature = sp_program_signature(runner->program);
    open_weights(runner);
    must(sp_model_create(&runner->model, runner->program, runner->comm, runner->weights));
    must_cuda(cudaStreamCreateWithFlags(&runner->stream, cudaStreamNonBlocking));
    ports_create(runner);
}

static void finish(Runner *runner) {
    ports_destroy(runner);
    sp_model_destroy(runner->model);
    must_cuda(cudaStreamDestroy(runner->stream));
    close_weights(runner);
    sp_comm_destroy(runner->comm);
}

int main(int count, char **words) {
    if (count == 2 && strcmp(words[1], RUNNER_PROBE) == 0)
        return probe();
    Runner runner = {.job = read_job(words + 1)};
    start(&runner);
    if (runner.job.timings)
        run_bench(&runner);
    else
        run_pass(&runner);
    finish(&runner);
    return 0;
}
