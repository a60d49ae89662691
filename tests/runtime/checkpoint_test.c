/* Checkpoints that are well formed, but do not suit a model or each other. */
#include "testing.h"
#include <spgen/tensor_file.h>

#include <float.h>
#include <math.h>
#include <stdio.h>

enum { MOST_KEYS = 8 };

static const float numbers[] = {0, 1, 2, 3, 4, 5, 6};
static const int64_t one[] = {1};

static sp_tensor_file *set_of(const sp_tensor *tensors, int count) {
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_create(&file));
    for (int i = 0; i < count; i++)
        assert_ok(sp_tensor_file_add(file, &tensors[i]));
    return file;
}

TEST(only_a_finite_value_can_overflow) {
    static float wide[5000] = {65519, -INFINITY, NAN};
    sp_tensor tensor = {"w", SP_F32, 1, {COUNT(wide)}, wide};
    assert_ok(sp_tensor_check_range(&tensor, SP_F16));
    wide[4999] = -65520;
    assert_fails(sp_tensor_check_range(&tensor, SP_F16), SP_ERROR_WEIGHTS,
                 "'w' overflows f16: its element 4999 is -65520");
    assert_ok(sp_tensor_check_range(&tensor, SP_BF16));
    wide[3] = FLT_MAX;
    assert_fails(sp_tensor_check_range(&tensor, SP_BF16), SP_ERROR_WEIGHTS, "overflows bf16");
    tensor = (sp_tensor){"w", SP_BF16, 0, {0}, &(uint16_t){0x4780}};
    assert_fails(sp_tensor_check_range(&tensor, SP_F16), SP_ERROR_WEIGHTS, "is 65536");
    tensor = (sp_tensor){"w", SP_F64, 0, {0}, &(double){1e39}};
    assert_fails(sp_tensor_check_range(&tensor, SP_F32), SP_ERROR_WEIGHTS, "overflows f32");
}

TEST(ones_may_come_or_go_but_not_move) {
    static const struct {
        int64_t stored[SP_MAX_DIMS], wanted[SP_MAX_DIMS];
        int moved;
    } cases[] = {
        {{2, 1, 3, 1}, {2, 1, 1, 3}, 1}, {{1, 2, 3}, {2, 1, 3}, 1},
        {{2, 3, 1, 1}, {2, 1, 3}, 1},    {{6, 1}, {1, 6}, 1},
        {{6, 1, 1, 1}, {6}, 0},          {{2, 3}, {2, 3, 1, 1}, 0},
        {{2, 3}, {2, 1, 3}, 0},          {{1, 1}, {1}, 0},
    };
    for (int i = 0; i < 2 * COUNT(cases); i++) {
        sp_tensor tensor = {"w", SP_F32, .data = numbers};
        sp_wanted_tensor wanted = {"w", 0, cases[i / 2].wanted, .any_shape = i % 2};
        for (; cases[i / 2].stored[tensor.dims]; tensor.dims++)
            tensor.shape[tensor.dims] = cases[i / 2].stored[tensor.dims];
        while (wanted.shape[wanted.dims])
            wanted.dims++;
        sp_tensor_file *file = set_of(&tensor, 1);
        sp_tensor_warnings warnings;
        assert_ok(sp_tensor_file_check(file, &wanted, 1));
        assert_ok(sp_tensor_file_review(file, &wanted, 1, &warnings));
        assert_int_equal(warnings.moved, cases[i / 2].moved && !wanted.any_shape);
        assert_int_equal(strstr(warnings.text, "'w'") != NULL, warnings.moved);
        sp_tensor_file_close(file);
    }
}

/* A key that starts with + is wanted, and one with ! must be named as unused. */
static void assert_unused(const char *const *keys) {
    sp_tensor_file *file = set_of(NULL, 0);
    sp_wanted_tensor wanted[MOST_KEYS];
    int count = 0, unused = 0;
    for (const char *const *key = keys; *key; key++) {
        sp_dtype dtype = strstr(*key, "tracked") ? SP_I32 : SP_F32;
        assert_ok(sp_tensor_file_add(file, &(sp_tensor){*key + 1, dtype, 1, {1}, numbers}));
        if (**key == '+')
            wanted[count++] = (sp_wanted_tensor){*key + 1, 1, one, false};
    }
    sp_tensor_warnings warnings;
    assert_ok(sp_tensor_file_review(file, wanted, count, &warnings));
    for (; *keys; keys++) {
        unused += **keys == '!';
        require(**keys != '!' || strstr(warnings.text, *keys + 1), "%s is not named", *keys);
    }
    assert_int_equal(warnings.unused, unused);
    sp_tensor_file_close(file);
}

TEST(unused_keys_count_unless_they_are_of_another_model) {
    static const char *const cases[][MOST_KEYS] = {
        {"+blocks.0.q.weight", "!blocks.1.q.weight", "!blocks.29.k.bias", " time.in.weight"},
        {"+layer1.0.conv.weight", "!layer2.0.down.weight", " layer1.0.bn.num_batches_tracked"},
        {"+conv.weight", "!conv.bias", "!head.weight", "!scale"},
        {"+decoder.conv.weight", "+post_quant_conv.weight", "!decoder.mid.to_q.weight",
         " encoder.conv.weight", " quant_conv.weight"},
        {"+model.encoder.conv1.weight", "+model.encoder.layers.0.fc.weight",
         "!model.encoder.layers.0.fc.bias", " model.decoder.layers.0.fc.weight"},
    };
    for (int i = 0; i < COUNT(cases); i++)
        assert_unused(cases[i]);
}

TEST(a_wrong_prefix_gets_a_short_answer) {
    enum { KEYS = 10000 };
    static char keys[KEYS][32];
    static sp_wanted_tensor wanted[KEYS];
    sp_tensor_file *file = set_of(NULL, 0);
    for (int i = 0; i < KEYS; i++) {
        snprintf(keys[i], sizeof keys[i], "vae.blocks.%05d.weight", i);
        assert_ok(sp_tensor_file_add(file, &(sp_tensor){keys[i], SP_F32, 1, {1}, numbers}));
        wanted[i] = (sp_wanted_tensor){keys[i] + strlen("vae."), 1, one, false};
    }
    assert_fails(sp_tensor_file_check(file, wanted, KEYS), SP_ERROR_WEIGHTS, "10000 of 10000");
    assert_error_has("the nearest key is 'vae.blocks.00049.weight'\n  and 9950 more");
    sp_tensor_file_close(file);
}

TEST(merging_refuses_a_key_with_two_values) {
    static const double doubles[] = {0, 1};
    sp_tensor_file *file = set_of(&(sp_tensor){"b", SP_F32, 1, {2}, numbers}, 1);
    sp_tensor others[] = {{"a", SP_F32, 0, {0}, numbers}, {"b", SP_F32, 1, {2}, numbers + 1}};
    sp_tensor_file *other = set_of(others, 2);
    assert_fails(sp_tensor_file_merge(file, other), SP_ERROR_FILE, "'b' is given twice");
    assert_int_equal(sp_tensor_file_count(file), 1);
    sp_tensor_file_close(other);
    others[1] = (sp_tensor){"b", SP_F64, 2, {1, 2}, doubles};
    other = set_of(others, 2);
    assert_ok(sp_tensor_file_merge(file, other));
    assert_int_equal(sp_tensor_file_count(file), 2);
    assert_ptr_equal(sp_tensor_file_find(file, "a"), sp_tensor_file_at(file, 0));
    sp_tensor_file_close(other);
    sp_tensor_file_close(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_finite_value_can_overflow),
        cmocka_unit_test(ones_may_come_or_go_but_not_move),
        cmocka_unit_test(unused_keys_count_unless_they_are_of_another_model),
        cmocka_unit_test(a_wrong_prefix_gets_a_short_answer),
        cmocka_unit_test(merging_refuses_a_key_with_two_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
