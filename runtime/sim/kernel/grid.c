/* A pass runs each lane of one warp until it stops. All must stop at the same meeting. After a
 * warp's own meeting it gets another pass at once, so it runs as far ahead as barriers let it.
 *
 * A thread keeps a fiber only while it waits. One that ends hands its fiber to the next, so a
 * kernel that never waits runs as a plain loop. */
#include "kernel/grid.h"

#include "host/call.h"
#include "host/memory.h"
#include "host/settings.h"
#include "kernel/copy.h"
#include "kernel/counters.h"
#include "kernel/fiber.h"
#include "kernel/trap.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { SHARED_ALIGNMENT = 128 };

typedef struct {
    const meeting *kind;
    int line;
} stop;

/* Visits 0 .. count - 1 once each, from a seeded start in seeded strides. */
typedef struct {
    uint64_t count, left, at, stride;
} walk;

static const meeting barrier = {.name = "__syncthreads", .whole_block = true};
static const meeting kernel_end = {.name = "the kernel's end", .whole_block = true};

struct sp_sim_place sp_sim_place;
guarded sim_shared;
unsigned sim_thread;

static struct {
    const sp_sim_kernel *kernel;
    const void *args;
    unsigned thread_count, first_lane;
    walk blocks, warps, lanes;
    stop warp_stop, block_stop; /* of the first to arrive */
    void *requests[WARP_SIZE];
    uint3 indices[MAX_THREADS];
    fiber *waiting[MAX_THREADS]; /* by thread */
} run;

static struct {
    fiber *running;
    fiber *idle[MAX_THREADS];
    int idle_count;
} pool;

/* Forwards or backwards, which the CPU's prefetcher can follow. */
static walk neighbour_walk(uint64_t count) {
    const uint64_t bits = sim_random();
    return (walk){count, count, (bits >> 1) % count, bits & 1 ? 1 : count - 1};
}

static walk scattered_walk(uint64_t count) {
    if (count & (count - 1))
        return neighbour_walk(count);
    const uint64_t bits = sim_random();
    return (walk){count, count, bits & (count - 1), (bits >> 32 & (count - 1)) | 1};
}

static inline uint64_t step(walk *self) {
    self->left--;
    self->at += self->stride;
    self->at -= self->at >= self->count ? self->count : 0;
    return self->at;
}

static uint3 coordinates(uint64_t index, dim3 size) {
    return (uint3){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                   (unsigned)(index / size.x / size.y)};
}

void sim_abort_kernel(cudaError_t error, const char *format, ...) {
    char what[SIM_MESSAGE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(what, sizeof what, format, values);
    va_end(values);
    const uint3 block = sp_sim_place.block, thread = sp_sim_place.thread;
    sim_fault(error, "kernel %s, block (%u, %u, %u), thread (%u, %u, %u): %s", run.kernel->name,
              block.x, block.y, block.z, thread.x, thread.y, thread.z, what);
    sim_fiber_switch(pool.running, sim_host_fiber());
    __builtin_unreachable();
}

__attribute__((noreturn, cold)) static void diverged(stop first, stop second) {
    char places[2][64];
    const stop stops[2] = {first, second};
    for (int i = 0; i < 2; i++)
        snprintf(places[i], sizeof places[i], stops[i].line ? "%s on line %d" : "%s",
                 stops[i].kind->name, stops[i].line);
    sim_abort_kernel(cudaErrorIllegalInstruction, "threads diverge: one is at %s, another at %s",
                     places[0], places[1]);
}

static inline void agree(stop *common, stop mine) {
    if (!common->kind)
        *common = mine;
    else if (common->kind != mine.kind || common->line != mine.line)
        diverged(*common, mine);
}

static void begin_pass(void) {
    const unsigned rest = run.thread_count - run.first_lane;
    run.lanes = scattered_walk(rest < WARP_SIZE ? rest : WARP_SIZE);
    run.warp_stop.kind = NULL;
}

static void begin_warp(void) {
    run.first_lane = (unsigned)step(&run.warps) * WARP_SIZE;
    begin_pass();
}

/* A phase lasts from one barrier to the next. */
static void begin_phase(void) {
    run.warps = scattered_walk((run.thread_count + WARP_SIZE - 1) / WARP_SIZE);
    run.block_stop.kind = NULL;
    begin_warp();
}

static void begin_block(void) {
    sp_sim_place.block = coordinates(step(&run.blocks), sp_sim_place.grid_size);
    memset(sim_shared.start, SIM_NAN_BYTE, sim_shared.bytes);
    sim_forget_copies();
    begin_phase();
}

static void hold_warp_meeting(stop here) {
    if (!here.kind->run)
        return;
    if (run.lanes.count < WARP_SIZE)
        sim_abort_kernel(cudaErrorIllegalInstruction, "%s on line %d needs a whole warp",
                         here.kind->name, here.line);
    here.kind->run(run.requests);
}

/* False once the grid is done. */
static bool next_pass(void) {
    if (sim_counters)
        sim_count_warp_copies();
    if (!run.warp_stop.kind->whole_block) {
        hold_warp_meeting(run.warp_stop);
        begin_pass();
        return true;
    }
    agree(&run.block_stop, run.warp_stop);
    if (run.warps.left)
        begin_warp();
    else if (run.block_stop.kind == &barrier)
        begin_phase();
    else if (run.blocks.left)
        begin_block();
    else
        return false;
    return true;
}

static inline void select_lane(void) {
    sim_thread = run.first_lane + (unsigned)step(&run.lanes);
    sp_sim_place.thread = run.indices[sim_thread];
}

/* Stops the running thread and selects the next. False once the grid is done. */
static inline bool pass_on(stop here) {
    agree(&run.warp_stop, here);
    if (!run.lanes.left && !next_pass())
        return false;
    select_lane();
    return true;
}

static inline void switch_to(fiber *next) {
    fiber *self = pool.running;
    pool.running = next;
    if (next != self)
        sim_fiber_switch(self, next);
}

static inline fiber *take_waiting(void) {
    fiber *found = run.waiting[sim_thread];
    run.waiting[sim_thread] = NULL;
    return found;
}

static void run_threads(void) {
    for (;;) {
        run.kernel->run_thread(run.args);
        fiber *next = pass_on((stop){&kernel_end, 0}) ? take_waiting() : sim_host_fiber();
        if (next) {
            pool.idle[pool.idle_count++] = pool.running;
            switch_to(next);
        }
    }
}

static fiber *take_idle(void) {
    return pool.idle_count ? pool.idle[--pool.idle_count] : sim_fiber_new(run_threads);
}

void sim_meet(const meeting *kind, int line, void *request) {
    run.waiting[sim_thread] = pool.running;
    run.requests[sim_thread % WARP_SIZE] = request;
    pass_on((stop){kind, line});
    fiber *next = take_waiting();
    if (!next)
        next = take_idle();
    if (!next)
        sim_abort_kernel(cudaErrorMemoryAllocation, "the host has no memory for a stack");
    switch_to(next);
}

void sp_sim_sync_block(int line) {
    sim_meet(&barrier, line, NULL);
}

static void begin_grid(const launch *shape, const void *args) {
    run.kernel = shape->kernel;
    run.args = args;
    run.thread_count = shape->block.x * shape->block.y * shape->block.z;
    for (unsigned thread = 0; thread < run.thread_count; thread++) {
        run.indices[thread] = coordinates(thread, shape->block);
        run.waiting[thread] = NULL;
    }
    sim_guard_place(&sim_shared, shape->shared_bytes, SHARED_ALIGNMENT);
    sp_sim_place.grid_size = shape->grid;
    sp_sim_place.block_size = shape->block;
    sp_sim_place.shared = sim_shared.start;
    run.blocks = neighbour_walk((uint64_t)shape->grid.x * shape->grid.y * shape->grid.z);
    begin_block();
    select_lane();
}

static void check_fences(const char *kernel) {
    const guarded *damaged = sim_damaged_allocation();
    if (damaged)
        sim_fault(cudaErrorIllegalAddress,
                  "kernel %s wrote just outside an allocation of %zu bytes", kernel,
                  damaged->bytes);
    if (!sim_guard_intact(&sim_shared))
        sim_fault(cudaErrorIllegalAddress,
                  "kernel %s wrote just outside its %zu bytes of shared memory", kernel,
                  sim_shared.bytes);
}

void sim_run_grid(const launch *shape, const void *args) {
    const char *name = shape->kernel->name;
    const bool ready = (sim_shared.pages || sim_guard_map(&sim_shared, MAX_SHARED_BYTES)) &&
                       sim_count_launch(name);
    fiber *first = ready ? take_idle() : NULL;
    if (!first) {
        sim_fault(cudaErrorMemoryAllocation, "kernel %s: the host is out of memory", name);
        return;
    }
    begin_grid(shape, args);
    pool.running = sim_host_fiber();
    sim_set_traps();
    switch_to(first);
    sim_remove_traps();
    check_fences(name);
    if (sim_health()) {
        sim_fiber_discard_all();
        pool.idle_count = 0;
    }
}
