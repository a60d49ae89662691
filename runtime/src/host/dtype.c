#include <spgen/dtype.h>

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [SP_F32] = {"f32", 4},
    [SP_F16] = {"f16", 2},
    [SP_BF16] = {"bf16", 2},
    [SP_F64] = {"f64", 8},
    [SP_I8] = {"i8", 1},
    [SP_I16] = {"i16", 2},
    [SP_I32] = {"i32", 4},
    [SP_I64] = {"i64", 8},
    [SP_U8] = {"u8", 1},
    [SP_U16] = {"u16", 2},
    [SP_U32] = {"u32", 4},
    [SP_U64] = {"u64", 8},
    [SP_BOOL] = {"bool", 1},
    [SP_OPAQUE] = {"opaque", 0},
    [SP_F8_E4M3] = {"f8_e4m3", 1},
    [SP_F8_E5M2] = {"f8_e5m2", 1},
    [SP_F8_E4M3_FNUZ] = {"f8_e4m3fnuz", 1},
    [SP_F8_E5M2_FNUZ] = {"f8_e5m2fnuz", 1},
};

static sp_dtype known(sp_dtype dtype) {
    return (unsigned)dtype < sizeof dtypes / sizeof *dtypes ? dtype : SP_OPAQUE;
}

size_t sp_dtype_bytes(sp_dtype dtype) {
    return dtypes[known(dtype)].bytes;
}

const char *sp_dtype_name(sp_dtype dtype) {
    return dtypes[known(dtype)].name;
}

bool sp_dtype_is_float(sp_dtype dtype) {
    return dtype == SP_F32 || dtype == SP_F16 || dtype == SP_BF16 || dtype == SP_F64;
}

bool sp_dtype_is_fp8(sp_dtype dtype) {
    return dtype >= SP_F8_E4M3 && dtype <= SP_F8_E5M2_FNUZ;
}
