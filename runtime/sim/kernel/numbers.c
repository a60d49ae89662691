#include <spgen/device.h>
#include <string.h>

enum { F32_INFINITY = 0x7f800000, F16_INFINITY = 0x7c00, BIAS_GAP = (127 - 15) << 23 };

float sp_sim_widen_f16(uint16_t bits) {
    const uint32_t sign = (bits & 0x8000U) << 16, magnitude = bits & 0x7fffU;
    if (magnitude >= F16_INFINITY)
        return sp_sim_float(sign | F32_INFINITY | magnitude << 13);
    if (magnitude < 0x400)
        return sp_sim_float(sign | sp_sim_bits((float)magnitude * 0x1p-24F));
    return sp_sim_float(sign | ((magnitude << 13) + BIAS_GAP));
}

uint16_t sp_sim_narrow_f16(float value) {
    const uint32_t sign = sp_sim_bits(value) >> 16 & 0x8000U;
    const float size = fabsf(value);
    if (isnan(value))
        return 0x7fff;
    if (size >= 65520.0F)
        return (uint16_t)(sign | F16_INFINITY);
    if (size < 0x1p-14F) /* a float near 0.5 has the spacing of f16's subnormals */
        return (uint16_t)(sign | (sp_sim_bits(size + 0.5F) - sp_sim_bits(0.5F)));
    const uint32_t bits = sp_sim_bits(size) - BIAS_GAP;
    return (uint16_t)(sign | (bits + 0xfffU + (bits >> 13 & 1U)) >> 13);
}

/* The local copies cannot overlap anything, so the loops vectorise. */
#define DEFINE_ACCESS(T)                                                                           \
    void sp_sim_load8_##T(float v[8], const sp_##T *from) {                                        \
        uint16_t bits[8];                                                                          \
        sp_sim_require_aligned(from, 16);                                                          \
        memcpy(bits, from, sizeof bits);                                                           \
        for (int i = 0; i < 8; i++)                                                                \
            v[i] = sp_sim_widen_##T(bits[i]);                                                      \
    }                                                                                              \
    void sp_sim_store8_##T(sp_##T *to, const float v[8]) {                                         \
        uint16_t bits[8];                                                                          \
        sp_sim_require_aligned(to, 16);                                                            \
        for (int i = 0; i < 8; i++)                                                                \
            bits[i] = sp_sim_narrow_##T(v[i]);                                                     \
        memcpy(to, bits, sizeof bits);                                                             \
    }
DEFINE_ACCESS(f16)
DEFINE_ACCESS(bf16)
