#include "nccl/reduce.h"

#include <spgen/sim/numbers.h>

size_t sim_type_bytes(ncclDataType_t type) {
    static const size_t sizes[] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,   [ncclInt32] = 4,   [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,  [ncclFloat16] = 2, [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2};
    return (size_t)type < sizeof sizes / sizeof *sizes ? sizes[type] : 0;
}

/* Integers add and multiply as unsigned, so that they wrap. */
#define DEFINE_REDUCE(name, Stored, Number, widen, narrow)                                         \
    static void name(Stored *sums, const Stored *terms, size_t count, ncclRedOp_t op) {            \
        for (size_t i = 0; i < count; i++) {                                                       \
            const Number a = (Number)widen(sums[i]), b = (Number)widen(terms[i]);                  \
            if (op == ncclSum || op == ncclProd)                                                   \
                sums[i] = (Stored)narrow(op == ncclSum ? a + b : a * b);                           \
            else if ((widen(terms[i]) > widen(sums[i])) == (op == ncclMax))                        \
                sums[i] = terms[i];                                                                \
        }                                                                                          \
    }
#define AS_IS(value) (value)

DEFINE_REDUCE(reduce_i8, int8_t, uint8_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_u8, uint8_t, uint8_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_i32, int32_t, uint32_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_u32, uint32_t, uint32_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_i64, int64_t, uint64_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_u64, uint64_t, uint64_t, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_f16, uint16_t, float, sp_sim_widen_f16, sp_sim_narrow_f16)
DEFINE_REDUCE(reduce_f32, float, float, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_f64, double, double, AS_IS, AS_IS)
DEFINE_REDUCE(reduce_bf16, uint16_t, float, sp_sim_widen_bf16, sp_sim_narrow_bf16)

void sim_reduce(void *sums, const void *terms, size_t bytes, ncclDataType_t type, ncclRedOp_t op) {
    switch (type) {
    case ncclInt8: reduce_i8(sums, terms, bytes, op); break;
    case ncclUint8: reduce_u8(sums, terms, bytes, op); break;
    case ncclInt32: reduce_i32(sums, terms, bytes / 4, op); break;
    case ncclUint32: reduce_u32(sums, terms, bytes / 4, op); break;
    case ncclInt64: reduce_i64(sums, terms, bytes / 8, op); break;
    case ncclUint64: reduce_u64(sums, terms, bytes / 8, op); break;
    case ncclFloat16: reduce_f16(sums, terms, bytes / 2, op); break;
    case ncclFloat32: reduce_f32(sums, terms, bytes / 4, op); break;
    case ncclFloat64: reduce_f64(sums, terms, bytes / 8, op); break;
    case ncclBfloat16: reduce_bf16(sums, terms, bytes / 2, op); break;
    }
}
