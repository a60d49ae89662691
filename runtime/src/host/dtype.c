#include <spgen/dtype.h>

static const struct {
    const char *name;
    size_t bytes;
} dtypes[] = {
    [SP_F32] = {"f32", 4},   [SP_F16] = {"f16", 2},       [SP_BF16] = {"bf16", 2},
    [SP_F64] = {"f64", 8},   [SP_I8] = {"i8", 1},         [SP_I16] = {"i16", 2},
    [SP_I32] = {"i32", 4},   [SP_I64] = {"i64", 8},       [SP_U8] = {"u8", 1},
    [SP_U16] = {"u16", 2},   [SP_U32] = {"u32", 4},       [SP_U64] = {"u64", 8},
    [SP_BOOL] = {"bool", 1}, [SP_OPAQUE] = {"opaque", 0},
};

static sp_dtype known(sp_dtype dtype) {
    return (unsigned)dtype < SP_OPAQUE ? dtype : SP_OPAQUE;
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
