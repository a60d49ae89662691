/* The device headers compile with no include path but their own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <nvrtc.h>
#include <string.h>

static const char source[] = "#define SP_EXPORT_KERNELS\n"
                             "#include <spgen/hopper.h>\n"
                             "#include <spgen/kernel.h>\n"
                             "typedef struct { sp_tensor_map map; float *out; } arguments;\n"
                             "SP_KERNEL(product, arguments, 128, 1) {\n"
                             "    SP_SHARED_MEMORY(shared);\n"
                             "    const uint64_t tile = sp_descriptor(sp_shared_address(shared), "
                             "16, 128, SP_SWIZZLE_NONE);\n"
                             "    float sums[8] = {-INFINITY, NAN};\n"
                             "    sp_pin(sums, 8);\n"
                             "    sp_wgmma_begin();\n"
                             "    sp_wgmma(f16, 16, sums, tile, tile, true, SP_TRANSPOSE_NONE);\n"
                             "    sp_wgmma_commit();\n"
                             "    sp_wgmma_wait(0);\n"
                             "    sp_store8_f32(args.out, sums);\n"
                             "}\n";

static void nvrtc_compiles_a_kernel_under_its_own_name(__attribute__((unused)) void **state) {
    static const char *const options[] = {"-arch=sm_90a", "-I" SOURCE_DIR "/runtime/include"};
    static char text[1 << 16];
    nvrtcProgram program;
    size_t size;
    assert_int_equal(nvrtcCreateProgram(&program, source, "product.cu", 0, NULL, NULL), 0);
    const nvrtcResult result = nvrtcCompileProgram(program, 2, options);
    assert_true(!nvrtcGetProgramLogSize(program, &size) && size <= sizeof text);
    assert_int_equal(nvrtcGetProgramLog(program, text), 0);
    assert_string_equal(text, "");
    assert_int_equal(result, NVRTC_SUCCESS);
    assert_true(!nvrtcGetPTXSize(program, &size) && size <= sizeof text);
    assert_int_equal(nvrtcGetPTX(program, text), 0);
    assert_non_null(strstr(text, ".entry product("));
    assert_int_equal(nvrtcDestroyProgram(&program), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nvrtc_compiles_a_kernel_under_its_own_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
