/* Element types, and conversion between them on the host. */
#ifndef SPGEN_DTYPE_H
#define SPGEN_DTYPE_H

#include <spgen/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SP_MAX_DIMS = 8 };

typedef enum {
    SP_F32,
    SP_F16,
    SP_BF16,
    SP_F64,
    SP_I8,
    SP_I16,
    SP_I32,
    SP_I64,
    SP_U8,
    SP_U16,
    SP_U32,
    SP_U64,
    SP_BOOL,
    SP_OPAQUE,  /* in a file, a tensor that can only be skipped: complex, too many dims */
    SP_F8_E4M3, /* these four, fp8, are only stored: they convert to the float types, not back */
    SP_F8_E5M2,
    SP_F8_E4M3_FNUZ,
    SP_F8_E5M2_FNUZ
} sp_dtype;

/* 0 for SP_OPAQUE. */
size_t sp_dtype_bytes(sp_dtype dtype);
/* "f32", "bf16", "i64", ... */
const char *sp_dtype_name(sp_dtype dtype);
bool sp_dtype_is_float(sp_dtype dtype); /* f32, f16, bf16 or f64 */
bool sp_dtype_is_fp8(sp_dtype dtype);

/* Converts among the float types, rounding once, to nearest even; other types only copy to
 * themselves. Neither array need be aligned, and they must not overlap. */
sp_status sp_convert(void *to, sp_dtype to_dtype, const void *from, sp_dtype from_dtype,
                     int64_t count);

#ifdef __cplusplus
}
#endif

#endif
