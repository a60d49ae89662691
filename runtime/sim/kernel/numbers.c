#include <spgen/device.h>
#include <string.h>

typedef uint16_t halves __attribute__((vector_size(16)));
typedef uint32_t words __attribute__((vector_size(32)));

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

void sp_sim_load8_f16(float v[8], const sp_f16 *from) {
    sp_sim_require_aligned(from, 16);
    for (int i = 0; i < 8; i++)
        v[i] = sp_sim_widen_f16(from[i].bits);
}

void sp_sim_store8_f16(sp_f16 *to, const float v[8]) {
    sp_sim_require_aligned(to, 16);
    for (int i = 0; i < 8; i++)
        to[i].bits = sp_sim_narrow_f16(v[i]);
}

void sp_sim_load8_bf16(float v[8], const sp_bf16 *from) {
    sp_sim_require_aligned(from, 16);
    halves narrow;
    memcpy(&narrow, from, sizeof narrow);
    const words wide = __builtin_convertvector(narrow, words) << 16;
    memcpy(v, &wide, sizeof wide);
}

void sp_sim_store8_bf16(sp_bf16 *to, const float v[8]) {
    sp_sim_require_aligned(to, 16);
    for (int i = 0; i < 8; i++)
        to[i].bits = sp_sim_narrow_bf16(v[i]);
}
