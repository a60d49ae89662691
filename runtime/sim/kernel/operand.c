#include "kernel/operand.h"

#include <string.h>

typedef uint16_t chunk __attribute__((vector_size(16)));

static const uint64_t FIELDS = 0xc0003fff3fff3fff;

operand sim_decode_operand(uint64_t descriptor, bool transposed, const reading *when) {
    static const uint32_t swizzle_bytes[] = {16, 128, 64, 32};
    const operand self = {(uint32_t)(descriptor & 0x3fff) * 16,
                          (uint32_t)(descriptor >> 16 & 0x3fff) * 16,
                          (uint32_t)(descriptor >> 32 & 0x3fff) * 16,
                          swizzle_bytes[descriptor >> 62],
                          transposed,
                          when};
    if (descriptor & ~FIELDS)
        sim_abort_kernel(cudaErrorIllegalInstruction,
                         "sp_wgmma on line %d: a field of descriptor %#llx has overflowed",
                         when->line, (unsigned long long)descriptor);
    if (self.swizzle_bytes > 16 && self.start % (8 * self.swizzle_bytes) >= self.swizzle_bytes)
        sim_abort_kernel(cudaErrorMisalignedAddress,
                         "sp_wgmma on line %d: a swizzled operand starts outside the first row of "
                         "a pattern of %u bytes",
                         when->line, 8 * self.swizzle_bytes);
    return self;
}

/* Of the first of a core matrix's eight chunks, which lie swizzle_bytes apart before swizzling. */
static uint32_t address_of(const operand *self, uint32_t group, uint32_t half) {
    const uint32_t chunks = self->swizzle_bytes / 16;
    if (chunks == 1)
        return self->start + group * self->stride + half * self->leading;
    if (!self->transposed)
        return self->start + group * self->stride + half * 16;
    return self->start + group / chunks * self->leading + group % chunks * 16 + half * self->stride;
}

/* Three perfect shuffles transpose eight rows of eight. */
static inline void transpose(chunk rows[8]) {
#pragma GCC unroll 3
    for (int round = 0; round < 3; round++) {
        chunk mixed[8];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            mixed[2 * i] = __builtin_shufflevector(rows[i], rows[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
            mixed[2 * i + 1] =
                __builtin_shufflevector(rows[i], rows[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
        }
        memcpy(rows, mixed, sizeof mixed);
    }
}

/* Whether the eight rows from an address on are in shared memory, and ready. */
static inline bool is_plainly_ready(const operand *self, uint32_t address) {
    const uint32_t row = (address - SP_SIM_SHARED_BASE) / 16, time = self->when->time;
    if ((size_t)row + 8 > sim_shared.bytes / 16)
        return false;
    const uint32_t *stamps = &sim_stamps[row];
    uint32_t late = 0;
    for (int i = 0; i < 8; i++)
        late |= stamps[i] > time;
    return !late;
}

static inline void gather_rows(const operand *self, uint32_t first, chunk rows[8]) {
    const uint32_t pitch = self->swizzle_bytes, time = self->when->time;
    const size_t end = sim_shared.bytes / 16;
    const unsigned char *const shared = sim_shared.start;
#pragma GCC unroll 8
    for (uint32_t i = 0; i < 8; i++) {
        const uint32_t address = sim_swizzled(first + i * pitch, pitch);
        const uint32_t row = (address - SP_SIM_SHARED_BASE) / 16;
        if (row >= end)
            sim_bad_shared_row("sp_wgmma", self->when->line, (uintptr_t)sim_shared_at(address));
        if (__builtin_expect(sim_stamps[row] > time, 0))
            sim_judge_row(self->when, row);
        memcpy(&rows[i], shared + row * 16, sizeof *rows);
    }
}

void sim_read_core(const operand *self, uint32_t group, uint32_t half, core_matrix *to) {
    const uint32_t first = address_of(self, group, half);
    const bool plain = self->swizzle_bytes == 16 && is_plainly_ready(self, first);
    if (plain && !self->transposed) {
        memcpy(to, sim_shared_at(first), sizeof *to);
        return;
    }
    chunk rows[8];
    if (plain)
        memcpy(rows, sim_shared_at(first), sizeof rows);
    else
        gather_rows(self, first, rows);
    if (self->transposed)
        transpose(rows);
    memcpy(to, rows, sizeof rows);
}
