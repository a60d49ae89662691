/* What the generated API does with weights that do not suit it. */
#include "../runtime/testing.h"
#include "narrow_range.h"

static sp_tensor_file *upright_kernel(const float *taps) {
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_create(&file));
    assert_ok(sp_tensor_file_add(file, &(sp_tensor){"conv.weight", SP_F32, 4, {1, 1, 3, 1}, taps}));
    assert_ok(sp_tensor_file_add(file, &(sp_tensor){"conv.bias", SP_F32, 1, {1}, taps}));
    return file;
}

TEST(a_weight_that_overflows_is_named) {
    sp_tensor_file *file = upright_kernel((const float[]){1, 2, 1e5F});
    narrow_range *model;
    assert_fails(narrow_range_create(&model, NULL, file), SP_ERROR_WEIGHTS,
                 "'conv.weight' overflows f16");
    assert_null(model);
    sp_tensor_file_close(file);
}

TEST(suspect_weights_load_and_warnings_can_be_asked_for) {
    sp_tensor_file *file = upright_kernel((const float[]){1, 2, 65504});
    narrow_range *model;
    assert_ok(narrow_range_create(&model, NULL, file));
    narrow_range_destroy(model);
    sp_tensor_warnings warnings;
    assert_ok(sp_program_check_weights(narrow_range_program(), file, &warnings));
    assert_int_equal(warnings.moved, 1);
    assert_int_equal(warnings.unused, 1);
    sp_tensor_file_close(file);
}

static void assert_taps(narrow_range *model, const float *expected) {
    enum { BYTES = 16 * sizeof(uint16_t) };
    const float impulse[16] = {[1] = 1, [6] = 1};
    uint16_t halves[16];
    float results[8];
    void *x, *y;
    assert_cuda(cudaMalloc(&x, BYTES));
    assert_cuda(cudaMalloc(&y, BYTES));
    assert_ok(sp_convert(halves, SP_F16, impulse, SP_F32, 16));
    assert_cuda(cudaMemcpy(x, halves, BYTES, cudaMemcpyHostToDevice));
    assert_ok(narrow_range_forward(model, x, y, NULL));
    assert_cuda(cudaMemcpy(halves, y, BYTES / 2, cudaMemcpyDeviceToHost));
    assert_ok(sp_convert(results, SP_F32, halves, SP_F16, 8));
    assert_true(results[1] == expected[0] && results[0] == expected[1] &&
                results[2] == expected[2]);
    assert_cuda(cudaFree(x));
    assert_cuda(cudaFree(y));
}

TEST(a_pool_folds_weights_that_lie_on_the_device_under_other_names) {
    const float parts[] = {1, 2, -2, 6};
    float *device;
    assert_cuda(cudaMalloc((void **)&device, sizeof parts));
    assert_cuda(cudaMemcpy(device, parts, sizeof parts, cudaMemcpyHostToDevice));
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_create(&file));
    assert_ok(sp_tensor_file_add(file, &(sp_tensor){"filter.0.weight_v", SP_F32, 1, {3}, device}));
    assert_ok(
        sp_tensor_file_add(file, &(sp_tensor){"filter.0.weight_g", SP_F32, 0, {0}, device + 3}));
    sp_weight_pool *pool;
    narrow_range *model;
    assert_ok(sp_weight_pool_create(&pool, file));
    assert_ok(narrow_range_create_shared(&model, NULL, pool, NULL));
    assert_taps(model, (const float[]){2, 4, -4});
    narrow_range_destroy(model);
    sp_weight_pool_destroy(pool);
    sp_tensor_file_close(file);
    assert_cuda(cudaFree(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_weight_that_overflows_is_named),
        cmocka_unit_test(suspect_weights_load_and_warnings_can_be_asked_for),
        cmocka_unit_test(a_pool_folds_weights_that_lie_on_the_device_under_other_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
