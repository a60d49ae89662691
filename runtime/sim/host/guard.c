#include "host/guard.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MARGIN_BYTES = 1 << 20, FENCE_BYTES = 256 };

static size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

bool sim_guard_map(guarded *memory, size_t capacity) {
    const size_t bytes = round_up(capacity + FENCE_BYTES, (size_t)sysconf(_SC_PAGESIZE));
    unsigned char *mapping =
        mmap(NULL, bytes + 2 * MARGIN_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return false;
    *memory = (guarded){.pages = mapping + MARGIN_BYTES, .end = mapping + MARGIN_BYTES + bytes};
    if (mprotect(memory->pages, bytes, PROT_READ | PROT_WRITE) != 0) {
        sim_guard_unmap(memory);
        return false;
    }
#ifdef MADV_HUGEPAGE
    madvise(memory->pages, bytes, MADV_HUGEPAGE); /* fewer faults; a refusal does no harm */
#endif
    return true;
}

static size_t mapped_bytes(const guarded *memory) {
    return (size_t)(memory->end - memory->pages) + 2 * MARGIN_BYTES;
}

void sim_guard_unmap(guarded *memory) {
    munmap(memory->pages - MARGIN_BYTES, mapped_bytes(memory));
    *memory = (guarded){0};
}

/* NaN in every format too, but neither fresh memory's NaN nor one that a conversion gives. */
static const unsigned char *fence_at(size_t offset) {
    static uint16_t fence[FENCE_BYTES / 2 + 1];
    if (!fence[0])
        for (size_t i = 0; i < sizeof fence / sizeof *fence; i++)
            fence[i] = 0x7ffd;
    return (const unsigned char *)fence + offset % 2;
}

static size_t slack_bytes(const guarded *memory) {
    return (size_t)(memory->end - memory->start) - memory->bytes;
}

void sim_guard_place(guarded *memory, size_t bytes, size_t alignment) {
    memory->start = memory->end - round_up(bytes, alignment);
    memory->bytes = bytes;
    memset(memory->pages, SIM_NAN_BYTE, (size_t)(memory->start - memory->pages) + bytes);
    memcpy(memory->start - FENCE_BYTES, fence_at(0), FENCE_BYTES);
    memcpy(memory->start + bytes, fence_at(bytes), slack_bytes(memory));
}

bool sim_guard_intact(const guarded *memory) {
    return !memcmp(memory->start - FENCE_BYTES, fence_at(0), FENCE_BYTES) &&
           !memcmp(memory->start + memory->bytes, fence_at(memory->bytes), slack_bytes(memory));
}

bool sim_guard_near(const guarded *memory, const void *address) {
    return memory->pages &&
           (uintptr_t)address - ((uintptr_t)memory->pages - MARGIN_BYTES) < mapped_bytes(memory);
}

bool sim_guard_holds(const guarded *memory, const void *address, size_t bytes) {
    const uintptr_t offset = (uintptr_t)address - (uintptr_t)memory->start;
    return offset <= memory->bytes && bytes <= memory->bytes - offset;
}
