#include "host/memory.h"

#include "host/capture.h"
#include "host/settings.h"

#include <spgen/sim.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

typedef struct allocation {
    struct allocation *next;
    guarded memory;
    memory_kind kind;
    bool freed; /* by cudaFreeAsync, which has yet to run */
} allocation;

/* Stream-ordered memory holds NaN before its allocation and after its release. */
typedef struct {
    work base;
    void *start;
} erasure;

static allocation *allocations;
static size_t device_bytes;

static allocation *find_near(const void *address) {
    allocation *found = allocations;
    while (found && !sim_guard_near(&found->memory, address))
        found = found->next;
    return found;
}

memory_kind sim_memory_kind(const void *address) {
    const allocation *found = find_near(address);
    return found ? found->kind : MEMORY_FOREIGN;
}

const guarded *sim_allocation_near(const void *address) {
    const allocation *found = find_near(address);
    return found ? &found->memory : NULL;
}

const guarded *sim_damaged_allocation(void) {
    for (const allocation *each = allocations; each; each = each->next)
        if (!sim_guard_intact(&each->memory))
            return &each->memory;
    return NULL;
}

cudaError_t sim_check_range(const char *what, const void *address, size_t bytes) {
    if (bytes == 0)
        return cudaSuccess;
    if (!address)
        return FAIL(cudaErrorInvalidValue, "%s is NULL", what);
    const guarded *memory = sim_allocation_near(address);
    if (memory && !sim_guard_holds(memory, address, bytes))
        return FAIL(cudaErrorInvalidValue, "%s has %zu bytes at offset %td of an allocation of %zu",
                    what, bytes, (const unsigned char *)address - memory->start, memory->bytes);
    return cudaSuccess;
}

static cudaError_t allocate(void **start, size_t bytes, memory_kind kind) {
    *start = NULL;
    if (bytes == 0)
        return cudaSuccess;
    const size_t available = sim_settings()->memory_bytes - device_bytes;
    if (kind == MEMORY_DEVICE && bytes > available)
        return FAIL(cudaErrorMemoryAllocation, "out of memory: %zu bytes wanted, %zu free", bytes,
                    available);
    guarded memory;
    allocation *fresh = malloc(sizeof *fresh);
    if (!fresh || bytes > PTRDIFF_MAX || !sim_guard_map(&memory, bytes)) {
        free(fresh);
        return OUT_OF_MEMORY();
    }
    sim_guard_place(&memory, bytes, ALIGNMENT);
    *fresh = (allocation){.next = allocations, .memory = memory, .kind = kind};
    allocations = fresh;
    device_bytes += kind == MEMORY_DEVICE ? bytes : 0;
    *start = memory.start;
    return cudaSuccess;
}

static void release(const void *start) {
    allocation **link = &allocations;
    while (*link && (*link)->memory.start != start)
        link = &(*link)->next;
    allocation *old = *link;
    if (!old)
        return;
    *link = old->next;
    device_bytes -= old->kind == MEMORY_DEVICE ? old->memory.bytes : 0;
    sim_guard_unmap(&old->memory);
    free(old);
}

void sim_free_all(void) {
    while (allocations)
        release(allocations->memory.start);
}

static cudaError_t check_live(const char *call, const void *start, memory_kind kind) {
    const allocation *found = find_near(start);
    if (!found || found->memory.start != start || found->kind != kind || found->freed)
        return FAIL(cudaErrorInvalidValue, "%s: %p is not a live allocation of its kind", call,
                    start);
    return cudaSuccess;
}

static cudaError_t allocate_now(const char *call, void **start, size_t bytes, memory_kind kind) {
    ENTER();
    TRY(sim_forbid_in_capture(call));
    return allocate(start, bytes, kind);
}

/* Frees after a fault too, so that a caller's clean-up leaves nothing behind. */
static cudaError_t free_now(const char *call, void *start, memory_kind kind) {
    LOCK();
    if (!start)
        return sim_usable();
    if (!sim_health())
        TRY(sim_usable());
    TRY(sim_forbid_in_capture(call));
    TRY(check_live(call, start, kind));
    const cudaError_t error = sim_finish_all();
    release(start);
    return error;
}

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    return allocate_now("cudaMalloc", memory, bytes, MEMORY_DEVICE);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) {
    return allocate_now("cudaMallocHost", memory, bytes, MEMORY_PINNED);
}

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags) {
    if (flags > cudaHostAllocPortable)
        return FAIL(cudaErrorInvalidValue, "cudaHostAlloc: unknown flags %#x", flags);
    return cudaMallocHost(memory, bytes);
}

cudaError_t cudaFree(void *memory) {
    return free_now("cudaFree", memory, MEMORY_DEVICE);
}

cudaError_t cudaFreeHost(void *memory) {
    return free_now("cudaFreeHost", memory, MEMORY_PINNED);
}

static progress erase(work *base) {
    const guarded *memory = sim_allocation_near(((erasure *)base)->start);
    if (memory)
        memset(memory->start, SIM_NAN_BYTE, memory->bytes);
    return WORK_DONE;
}

/* A graph keeps its work, and so the memory, for the next launch. */
static void release_erased(work *base) {
    release(((erasure *)base)->start);
}

static cudaError_t submit_erasure(cudaStream_t stream, void *start, void (*clean_up)(work *)) {
    erasure *fresh = sim_work_new(sizeof *fresh, erase);
    if (!fresh)
        return OUT_OF_MEMORY();
    fresh->start = start;
    fresh->base.clean_up = clean_up;
    return sim_submit(stream, &fresh->base);
}

cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream) {
    ENTER();
    TRY(allocate(memory, bytes, MEMORY_DEVICE));
    const cudaError_t error = submit_erasure(stream, *memory, NULL);
    if (error) {
        release(*memory);
        *memory = NULL;
    }
    return error;
}

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    ENTER();
    if (!memory)
        return cudaSuccess;
    TRY(check_live("cudaFreeAsync", memory, MEMORY_DEVICE));
    TRY(sim_use_stream(&stream));
    find_near(memory)->freed = true;
    return submit_erasure(stream, memory, release_erased);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    ENTER();
    *total = sim_settings()->memory_bytes;
    *available = *total - device_bytes;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *address) {
    ENTER();
    const memory_kind kind = sim_memory_kind(address);
    *attributes = (struct cudaPointerAttributes){
        .type = kind == MEMORY_DEVICE   ? cudaMemoryTypeDevice
                : kind == MEMORY_PINNED ? cudaMemoryTypeHost
                                        : cudaMemoryTypeUnregistered};
    return cudaSuccess;
}

size_t sp_sim_allocated_bytes(void) {
    LOCK();
    return device_bytes;
}
