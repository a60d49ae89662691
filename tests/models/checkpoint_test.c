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

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_weight_that_overflows_is_named),
        cmocka_unit_test(suspect_weights_load_and_warnings_can_be_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
