/* The generator through its public header, as another program would use it. */
#include <pthread.h>
#include <spgen/generator.h>
#include <stdlib.h>
#include <string.h>

#include "planning.h"

enum { THREADS = 4 };

static const char SPEC[] = "name: net\n"
                           "params: {height: 200}\n"
                           "inputs: {x: {axes: NCHW, shape: [1, 16, height, 256]}}\n"
                           "parallel: {ranks: 2, chunk_dim: H}\n"
                           "layers:\n"
                           "  - {name: a, op: conv2d, kernel_size: 3, padding: 1}\n"
                           "  - {name: b, op: group_norm, num_groups: 4}\n";

static sp_generated *generate(const char *define) {
    sp_generated *result = NULL;
    const sp_generator_options options = {.text = SPEC, .defines = (const char *[]){define, NULL}};
    assert_int_equal(sp_generate(&result, &options), SP_OK);
    assert_string_equal(sp_generated_error(result), "");
    return result;
}

static void test_a_program_is_there_before_any_text(void **state) {
    (void)state;
    sp_generated *result = generate(NULL);
    const sp_program *program = sp_generated_program(result);
    assert_string_equal(program->signature.name, "net");
    assert_int_equal(program->signature.ranks, 2);
    assert_int_equal(program->signature.weight_count, 4);
    assert_int_equal(program->signature.ports[1].shape[2], 200);

    sp_kernel_source kernel;
    assert_int_equal(sp_generated_kernel(result, 0, false, &kernel), SP_OK);
    assert_null(kernel.source);
    assert_ptr_equal(kernel.launch, program->steps[0].kernel);
    assert_int_equal(sp_generated_kernel(result, 0, true, &kernel), SP_OK);
    assert_non_null(strstr(kernel.source, kernel.name));
    assert_int_equal(sp_generated_kernel(result, sp_generated_kernel_count(result), true, &kernel),
                     SP_ERROR_ARGUMENT);
    sp_generated_destroy(result);
}

static void test_another_height_has_the_same_keys_and_another_program(void **state) {
    (void)state;
    sp_generated *low = generate(NULL);
    sp_generated *high = generate("height=232");
    assert_int_equal(sp_generated_kernel_count(low), sp_generated_kernel_count(high));
    for (int i = 0; i < sp_generated_kernel_count(low); i++) {
        sp_kernel_source a;
        sp_kernel_source b;
        assert_int_equal(sp_generated_kernel(low, i, false, &a), SP_OK);
        assert_int_equal(sp_generated_kernel(high, i, false, &b), SP_OK);
        assert_string_equal(a.key, b.key);
    }
    assert_true(sp_generated_program(low)->fingerprint != sp_generated_program(high)->fingerprint);
    sp_generated_destroy(low);
    sp_generated_destroy(high);
}

static void assert_refuses(sp_generator_options options, const char *message) {
    sp_generated *result = NULL;
    assert_int_equal(sp_generate(&result, &options), SP_ERROR_ARGUMENT);
    assert_non_null(strstr(sp_generated_error(result), message));
    assert_null(sp_generated_program(result));
    sp_generated_destroy(result);
}

static void test_errors_come_back_with_their_place(void **state) {
    (void)state;
    assert_refuses(
        (sp_generator_options){.path = "mine.yaml",
                               .text = "inputs: {x: {axes: C, shape: [2]}}\nlayers: [rleu]\n"},
        "mine.yaml:2:10: error:");
    assert_refuses((sp_generator_options){.text = SPEC, .arch = "sm_60"}, "sm_60");
    assert_refuses((sp_generator_options){0}, "path or its text");
}

static void *write_source(void *unused) {
    sp_generated *result = NULL;
    const char *header = NULL;
    const char *source = NULL;
    (void)unused;
    bool done = sp_generate(&result, &(sp_generator_options){.text = SPEC}) == SP_OK &&
                sp_generated_files(result, &header, &source) == SP_OK;
    char *copy = done ? strdup(source) : NULL;
    sp_generated_destroy(result);
    return copy;
}

static void test_threads_generate_side_by_side(void **state) {
    (void)state;
    char *alone = write_source(NULL);
    pthread_t threads[THREADS];
    assert_non_null(alone);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, write_source, NULL), 0);
    for (int i = 0; i < THREADS; i++) {
        void *source = NULL;
        assert_int_equal(pthread_join(threads[i], &source), 0);
        assert_non_null(source);
        assert_string_equal(source, alone);
        free(source);
    }
    free(alone);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_program_is_there_before_any_text),
        cmocka_unit_test(test_another_height_has_the_same_keys_and_another_program),
        cmocka_unit_test(test_errors_come_back_with_their_place),
        cmocka_unit_test(test_threads_generate_side_by_side),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
