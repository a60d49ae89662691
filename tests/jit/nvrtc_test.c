/* NVRTC compiles the runtime's kernels and those of each spec: nvrtc_test ARCH SPECS_FOLDER */
#include <glob.h>
#include <spgen/jit.h>
#include <stdio.h>

#include "../runtime/testing.h"

static const char *arch, *folder;

static sp_jit *open_jit(void) {
    sp_jit *jit = NULL;
    assert_ok(sp_jit_create(&jit, &(sp_jit_options){.compile_for = arch}));
    return jit;
}

TEST(compiles_the_runtimes_kernels) {
    sp_jit *jit = open_jit();
    sp_kernel_source own = {.name = "copy_boxes", .source = "#include \"device/kernels.cu\"\n"};
    assert_ok(sp_jit_compile_kernels(jit, "the runtime", &own, 1));
    own.launch = &(sp_kernel){0};
    assert_int_equal(sp_jit_load_kernels(jit, "the runtime", &own, 1), SP_ERROR_ARGUMENT);
    sp_kernel_source wrong = {.name = "wrong", .source = "__global__ void wrong() { cheese; }"};
    assert_int_equal(sp_jit_compile_kernels(jit, "a mistake", &wrong, 1), SP_ERROR_CUDA);
    assert_non_null(strstr(sp_last_error(), "\"cheese\" is undefined"));
    sp_jit_destroy(jit);
}

TEST(compiles_each_spec) {
    char pattern[4096];
    glob_t specs;
    (void)snprintf(pattern, sizeof pattern, "%s/*.yaml", folder);
    assert_int_equal(glob(pattern, 0, NULL, &specs), 0);
    sp_jit *jit = open_jit();
    int kernels = 0;
    for (size_t i = 0; i < specs.gl_pathc; i++) {
        sp_generated *generated = NULL;
        sp_generator_options options = {.path = specs.gl_pathv[i], .arch = sp_jit_arch(jit)};
        assert_int_equal(sp_generate(&generated, &options), SP_OK);
        assert_ok(sp_jit_compile(jit, generated));
        kernels += sp_generated_kernel_count(generated);
        sp_generated_destroy(generated);
    }
    sp_jit_counts counts = sp_jit_count(jit);
    print_message("%d kernels compiled, and %d cached\n", counts.compiled, counts.fetched);
    assert_int_equal(counts.compiled + counts.fetched, kernels);
    sp_jit_destroy(jit);
    globfree(&specs);
}

int main(int count, char **words) {
    if (count != 3)
        return 2;
    arch = words[1], folder = words[2];
    const struct CMUnitTest tests[] = {cmocka_unit_test(compiles_the_runtimes_kernels),
                                       cmocka_unit_test(compiles_each_spec)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
