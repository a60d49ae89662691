/* The 16-bit formats, converted as the GPU does: to nearest even, and any NaN to 0x7fff. */
#ifndef SPGEN_SIM_NUMBERS_H
#define SPGEN_SIM_NUMBERS_H

#include <stdint.h>

typedef union {
    float value;
    uint32_t bits;
} sp_sim_word;

static inline float sp_sim_float(uint32_t bits) {
    return (sp_sim_word){.bits = bits}.value;
}

static inline uint32_t sp_sim_bits(float value) {
    return (sp_sim_word){.value = value}.bits;
}

static inline float sp_sim_widen_bf16(uint16_t bits) {
    return sp_sim_float((uint32_t)bits << 16);
}

static inline uint16_t sp_sim_narrow_bf16(float value) {
    const uint32_t bits = sp_sim_bits(value);
    const uint32_t rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) >> 16;
    return (uint16_t)(__builtin_isnan(value) ? 0x7fffU : rounded);
}

float sp_sim_widen_f16(uint16_t bits) __attribute__((const));
uint16_t sp_sim_narrow_f16(float value) __attribute__((const));

#endif
