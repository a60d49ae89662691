/* Models made at run time, and the cache of their kernels. */
#include <glob.h>
#include <pthread.h>
#include <spgen/jit.h>
#include <sys/stat.h>

#include "../runtime/folder.h"

enum { LONGEST = 2048, THREADS = 3 };

static const char spec[] = "inputs: {x: {axes: NCS, shape: [1, 1, 40]}}\n"
                           "layers:\n"
                           "  - {name: sum, op: conv1d, kernel_size: 2, bias: false}\n"
                           "  - {op: max_pool1d, kernel_size: 2, stride: 1}\n";
static const float taps[] = {3, -1};
static const sp_generator_options plain = {.path = "sums.yaml", .text = spec};

typedef struct {
    int calls, done, total;
    bool cancels;
} Progress;

static bool note_progress(void *user, const char *name, int done, int total) {
    Progress *progress = user;
    assert_string_equal(name, "sums");
    assert_true(progress->calls++ ? done >= progress->done : done == 0);
    progress->done = done, progress->total = total;
    return !progress->cancels;
}

static sp_jit *open_jit(Progress *progress) {
    sp_jit *jit = NULL;
    assert_ok(sp_jit_create(&jit, &(sp_jit_options){.cache_folder = "cache",
                                                    .progress = progress ? note_progress : NULL,
                                                    .user = progress}));
    return jit;
}

static void run(sp_model *model, int length) {
    float x[LONGEST], y[LONGEST];
    for (int i = 0; i < length; i++)
        x[i] = (float)(i * i % 7);
    void *ports[2];
    assert_cuda(cudaMalloc(&ports[0], sizeof x));
    assert_cuda(cudaMalloc(&ports[1], sizeof y));
    assert_cuda(cudaMemcpy(ports[0], x, sizeof x, cudaMemcpyHostToDevice));
    assert_ok(sp_model_forward(model, ports, NULL));
    assert_cuda(cudaMemcpy(y, ports[1], sizeof y, cudaMemcpyDeviceToHost));
    for (int i = 0; i < length - 2; i++) {
        float left = 3 * x[i] - x[i + 1], right = 3 * x[i + 1] - x[i + 2];
        assert_true(y[i] == (left > right ? left : right));
    }
    assert_cuda(cudaFree(ports[0]));
    assert_cuda(cudaFree(ports[1]));
}

/* Returns the number of its kernels. */
static int make_and_run(sp_jit *jit, int length) {
    char shape[32];
    (void)snprintf(shape, sizeof shape, "x=1,1,%d", length);
    sp_generator_options options = plain;
    options.shapes = (const char *[]){shape, NULL};
    sp_tensor_file *weights = NULL;
    assert_ok(sp_tensor_file_create(&weights));
    assert_ok(sp_tensor_file_add(weights, &(sp_tensor){"sum.weight", SP_F32, 1, {2}, taps}));
    sp_model *model = NULL;
    sp_generated *generated = NULL;
    assert_ok(sp_jit_model_create(&model, &generated, jit, &options, NULL, weights));
    run(model, length);
    int kernels = sp_generated_kernel_count(generated);
    sp_model_destroy(model);
    sp_generated_destroy(generated);
    sp_tensor_file_close(weights);
    return kernels;
}

static sp_jit_counts run_anew(Progress *progress) {
    sp_jit *jit = open_jit(progress);
    int kernels = make_and_run(jit, 1000);
    sp_jit_counts counts = sp_jit_count(jit);
    assert_int_equal(counts.compiled + counts.fetched, kernels);
    sp_jit_destroy(jit);
    return counts;
}

TEST(a_kernel_is_compiled_once_for_all_shapes_and_runs) {
    Progress cold = {0}, warm = {0};
    int kernels = run_anew(&cold).compiled;
    assert_true(kernels > 1 && cold.done == kernels && cold.total == kernels);
    sp_jit *jit = open_jit(&warm);
    make_and_run(jit, 1000);
    make_and_run(jit, 1100);
    assert_int_equal(sp_jit_count(jit).compiled, 0);
    assert_int_equal(sp_jit_count(jit).fetched, kernels);
    assert_int_equal(warm.calls, 0);
    sp_jit_destroy(jit);
}

TEST(a_damaged_entry_is_rebuilt) {
    run_anew(NULL);
    glob_t entries;
    assert_int_equal(glob("cache/*.kernel", 0, NULL, &entries), 0);
    const char *entry = entries.gl_pathv[0];
    assert_int_equal(truncate(entry, 100), 0);
    assert_int_equal(run_anew(NULL).compiled, 1);
    FILE *file = fopen(entry, "r+b");
    require(file && fseek(file, 200, SEEK_SET) == 0 && fputs("cheese", file) >= 0, "cannot edit");
    assert_int_equal(fclose(file), 0);
    assert_int_equal(run_anew(NULL).compiled, 1);
    assert_int_equal(rename(entries.gl_pathv[1], entry), 0); /* whole, but another kernel */
    assert_int_equal(run_anew(NULL).compiled, 2);
    assert_int_equal(run_anew(NULL).compiled, 0);
    globfree(&entries);
}

typedef struct {
    sp_jit *jit;
    sp_generated *generated;
    sp_status status;
} Rival;

static void *compete(void *data) {
    Rival *rival = data;
    rival->status = sp_jit_compile(rival->jit, rival->generated);
    return NULL;
}

TEST(one_compiles_and_the_others_wait) {
    Rival rivals[THREADS];
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        rivals[i].jit = open_jit(NULL);
        assert_int_equal(sp_generate(&rivals[i].generated, &plain), SP_OK);
    }
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, compete, &rivals[i]), 0);
    int compiled = 0, kernels = sp_generated_kernel_count(rivals[0].generated);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(rivals[i].status, SP_OK);
        compiled += sp_jit_count(rivals[i].jit).compiled;
        sp_generated_destroy(rivals[i].generated);
        sp_jit_destroy(rivals[i].jit);
    }
    assert_int_equal(compiled, kernels);
}

TEST(failures_leave_nothing_behind) {
    Progress progress = {.cancels = true};
    sp_jit *jit = open_jit(&progress);
    sp_generated *generated = NULL;
    sp_model *model = NULL;
    assert_fails(sp_jit_plan(&generated, jit, &plain, NULL), SP_ERROR_ABORTED, "cancelled");
    sp_generator_options bad = {.path = "bad.yaml", .text = "inputs: 3\n"};
    assert_fails(sp_jit_plan(&generated, jit, &bad, NULL), SP_ERROR_ARGUMENT, "bad.yaml:1:");
    progress = (Progress){0};
    assert_fails(sp_jit_model_create(&model, &generated, jit, &plain, NULL, NULL), SP_ERROR_WEIGHTS,
                 "sum.weight");
    assert_true(!model && !generated);
    sp_kernel_source wrong = {.name = "wrong", .source = "#error out of cheese\n"};
    progress = (Progress){0};
    assert_fails(sp_jit_compile_kernels(jit, "sums", &wrong, 1), SP_ERROR_CUDA, "out of cheese");
    sp_jit_destroy(jit);
    glob_t scratch;
    assert_int_equal(glob("cache/spgen-run-*", 0, NULL, &scratch), GLOB_NOMATCH);
    assert_fails(sp_jit_create(&jit, &(sp_jit_options){.compile_for = "90"}), SP_ERROR_ARGUMENT,
                 "sm_90a");
}

int main(void) {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) != cudaSuccess || !devices)
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        folder_test(a_kernel_is_compiled_once_for_all_shapes_and_runs),
        folder_test(a_damaged_entry_is_rebuilt),
        folder_test(one_compiles_and_the_others_wait),
        folder_test(failures_leave_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
