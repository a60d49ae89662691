/* A convolution's packed weights depend on those of the norm before it, and its audit on its bias.
 */
#include <math.h>
#include <spgen/jit.h>
#include <string.h>

#include "../runtime/folder.h"

enum { CHANNELS = 2, ELEMENTS = CHANNELS * 4 * 4, TAPS = CHANNELS * CHANNELS * 9 };

static const char spec[] = "inputs: {x: {axes: HWC, shape: [4, 4, 2]}}\n"
                           "layers:\n"
                           "  - {name: n, op: layer_norm}\n"
                           "  - {name: it, op: conv2d, kernel_size: 3, padding: 1}\n";

typedef struct {
    float gain[CHANNELS], shift[CHANNELS], taps[TAPS], bias[CHANNELS];
} Weights;

typedef struct {
    sp_model *model;
    sp_generated *generated;
} Made;

static Made make(sp_jit *jit, const Weights *weights) {
    const sp_tensor tensors[] = {
        {"n.weight", SP_F32, 1, {CHANNELS}, weights->gain},
        {"n.bias", SP_F32, 1, {CHANNELS}, weights->shift},
        {"it.weight", SP_F32, 4, {CHANNELS, CHANNELS, 3, 3}, weights->taps},
        {"it.bias", SP_F32, 1, {CHANNELS}, weights->bias}};
    sp_tensor_file *file = NULL;
    assert_ok(sp_tensor_file_create(&file));
    for (int i = 0; i < 4; i++)
        assert_ok(sp_tensor_file_add(file, &tensors[i]));
    const sp_generator_options options = {
        .path = "normed.yaml", .text = spec, .tf32 = SP_TF32_CONVOLUTIONS, .conv = "1x2"};
    Made made = {0};
    assert_ok(sp_jit_model_create(&made.model, &made.generated, jit, &options, NULL, file));
    sp_tensor_file_close(file);
    return made;
}

static void *on_device(const void *values, size_t bytes) {
    void *copy = NULL;
    assert_cuda(cudaMalloc(&copy, bytes));
    assert_cuda(cudaMemcpy(copy, values, bytes, cudaMemcpyHostToDevice));
    return copy;
}

static sp_status run_at(Made made, float size, float *y) {
    for (int i = 0; i < ELEMENTS; i++)
        y[i] = size * (float)(i * i % 7);
    void *ports[] = {on_device(y, ELEMENTS * sizeof *y), on_device(y, ELEMENTS * sizeof *y)};
    assert_ok(sp_model_forward(made.model, ports, NULL));
    sp_status verdict = sp_comm_synchronize(NULL, NULL);
    assert_cuda(cudaMemcpy(y, ports[1], ELEMENTS * sizeof *y, cudaMemcpyDeviceToHost));
    assert_cuda(cudaFree(ports[0]));
    assert_cuda(cudaFree(ports[1]));
    return verdict;
}

static void unmake(Made made) {
    sp_model_destroy(made.model);
    sp_generated_destroy(made.generated);
}

/* Sets one of `weights`, which then differ from the model's in nothing. */
static void assert_as_if_loaded(sp_jit *jit, Made made, const Weights *weights, const char *key,
                                const float *values, size_t bytes) {
    float got[ELEMENTS], wanted[ELEMENTS];
    void *copy = on_device(values, bytes);
    assert_ok(sp_model_set_weight(made.model, key, copy, false, NULL));
    assert_ok(run_at(made, 1, got));
    assert_cuda(cudaFree(copy));
    Made fresh = make(jit, weights);
    assert_ok(run_at(fresh, 1, wanted));
    unmake(fresh);
    for (int i = 0; i < ELEMENTS; i++)
        assert_true(got[i] == wanted[i] && got[i] != 0);
}

TEST(setting_any_of_them_packs_it_again) {
    Weights weights = {{1, 2}, {0.5F, -1}, {0}, {0}};
    for (int i = 0; i < TAPS; i++)
        weights.taps[i] = (float)(i % 5) + 0.3F;
    sp_jit *jit = NULL;
    assert_ok(sp_jit_create(&jit, &(sp_jit_options){.cache_folder = "cache"}));
    Made made = make(jit, &weights);
    weights.gain[0] = 1e9F;
    assert_as_if_loaded(jit, made, &weights, "n.weight", weights.gain, sizeof weights.gain);
    weights.shift[1] = 1e15F;
    assert_as_if_loaded(jit, made, &weights, "n.bias", weights.shift, sizeof weights.shift);
    weights.taps[4] = 1e12F;
    assert_as_if_loaded(jit, made, &weights, "it.weight", weights.taps, sizeof weights.taps);
    unmake(made);
    sp_jit_destroy(jit);
}

TEST(values_too_small_are_an_error_until_a_bias_hides_them) {
    Weights weights = {{1, 2}, {0}, {1, 2, 3}, {0}};
    float y[ELEMENTS];
    sp_jit *jit = NULL;
    assert_ok(sp_jit_create(&jit, &(sp_jit_options){.cache_folder = "cache"}));
    Made made = make(jit, &weights);
    assert_int_equal(run_at(made, 1e-20F, y), SP_ERROR_DIGITS);
    assert_non_null(strstr(sp_last_error(), "the conv2d 'it'"));
    assert_true(isnan(y[0]));
    assert_ok(run_at(made, 1, y));
    weights.bias[0] = weights.bias[1] = 0.25F;
    assert_as_if_loaded(jit, made, &weights, "it.bias", weights.bias, sizeof weights.bias);
    assert_ok(run_at(made, 1e-20F, y));
    assert_true(y[0] == 0.25F);
    unmake(made);
    sp_jit_destroy(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(setting_any_of_them_packs_it_again),
        folder_test(values_too_small_are_an_error_until_a_bias_hides_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
