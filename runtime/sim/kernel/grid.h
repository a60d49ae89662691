/* Runs a kernel: one block at a time, and in it one warp at a time up to the next barrier. */
#ifndef SIM_GRID_H
#define SIM_GRID_H

#include "host/device.h"
#include "host/guard.h"

#include <spgen/sim/kernel.h>

typedef struct {
    const sp_sim_kernel *kernel;
    dim3 grid, block;
    size_t shared_bytes;
} launch;

/* A call at which threads meet. */
typedef struct {
    const char *name;
    void (*run)(void *const requests[WARP_SIZE]); /* once all 32 lanes are there; optional */
    bool whole_block;
    bool late; /* it is held only when no other warp can go on */
} meeting;

/* Threads that wait for another one to do something. It starts as zeros. */
typedef struct {
    uint32_t lanes[MAX_WARPS];
} waitlist;

/* What a thread waits for, should it be for ever. */
typedef struct obstacle {
    int line;
    const char *name;
    const void *object;
    void (*describe)(const struct obstacle *self, char *text, size_t size);
} obstacle;

/* Of the running thread: its block's shared memory, and its linear index there. */
extern guarded sim_shared;
extern unsigned sim_thread;

/* A fault goes to sim_fault(). */
void sim_run_grid(const launch *shape, const void *args);

/* The rest is for running threads. This one returns when the others have come and `run` has run. */
void sim_meet(const meeting *kind, int line, void *request);

/* Returns after the next sim_wake of the list, which itself returns at once. */
void sim_wait(waitlist *list, const obstacle *why);
void sim_wake(waitlist *list);

/* Lets the other warps that can go on do so first. */
void sim_yield(void);

/* Enlarges an array, which may be NULL. Without memory it ends the kernel. */
__attribute__((cold)) void *sim_grow(void *items, uint32_t *capacity, size_t item_bytes);

/* Ends the kernel with a fault, which names the kernel and the thread. */
__attribute__((noreturn, cold, format(printf, 2, 3))) void
sim_abort_kernel(cudaError_t error, const char *format, ...);

/* The same for a range that is misaligned or not in shared memory. */
__attribute__((noreturn, cold)) void sim_bad_shared_row(const char *call, int line,
                                                        uintptr_t address);

static inline void sim_check_shared_row(const char *call, int line, uintptr_t address) {
    const uintptr_t offset = address - (uintptr_t)sim_shared.start;
    if (offset % 16 != 0 || offset >= sim_shared.bytes / 16 * 16)
        sim_bad_shared_row(call, line, address);
}

/* The bytes at a shared address, which may lie anywhere. */
static inline unsigned char *sim_shared_at(uint32_t address) {
    return (unsigned char *)((uintptr_t)sim_shared.start + address - SP_SIM_SHARED_BASE);
}

#endif
