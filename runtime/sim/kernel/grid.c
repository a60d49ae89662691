/* A pass runs each lane of one warp until it stops. All must stop at the same meeting. After a
 * warp's own meeting it gets another pass at once, so it runs as far ahead as barriers let it. A
 * lane that waits for another thread sits out until it is woken, and the pass lasts until then.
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
#include "kernel/mbarrier.h"
#include "kernel/proxy.h"
#include "kernel/roles.h"
#include "kernel/trap.h"
#include "kernel/wgmma.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHARED_ALIGNMENT = 128, ARGS_ALIGNMENT = 128 };

typedef struct {
    const meeting *kind;
    int line;
} stop;

/* Goes round 0 .. count - 1, from a seeded start in seeded strides. */
typedef struct {
    uint64_t count, at, stride;
} walk;

typedef struct {
    uint32_t ready, blocked; /* a bit for each lane */
    walk lanes;
    stop common; /* of the first to arrive */
    void *requests[WARP_SIZE];
} warp;

static const meeting barrier = {.name = "__syncthreads", .whole_block = true};
static const meeting kernel_end = {.name = "the kernel's end", .whole_block = true};

struct sp_sim_place sp_sim_place;
guarded sim_shared;
unsigned sim_thread;

static struct {
    const sp_sim_kernel *kernel;
    unsigned thread_count, warp_count, first_lane;
    uint64_t blocks_left;
    walk blocks, order, late_order;
    uint32_t ready, late, arrived; /* a bit for each warp; the last is for block_stop */
    stop block_stop;               /* of the first to arrive */
    warp *warp;                    /* the running one */
    warp warps[MAX_WARPS];
    uint3 indices[MAX_THREADS];
    fiber *waiting[MAX_THREADS]; /* by thread */
    const obstacle *obstacles[MAX_THREADS];
    _Alignas(ARGS_ALIGNMENT) unsigned char args[MAX_ARGS_BYTES];
} run;

static struct {
    fiber *running;
    fiber *idle[MAX_THREADS];
    int idle_count;
} pool;

/* Forwards or backwards, which the CPU's prefetcher can follow. */
static walk neighbour_walk(uint64_t count) {
    const uint64_t bits = sim_random();
    return (walk){count, (bits >> 1) % count, bits & 1 ? 1 : count - 1};
}

static walk scattered_walk(uint64_t count) {
    if (count & (count - 1))
        return neighbour_walk(count);
    const uint64_t bits = sim_random();
    return (walk){count, bits & (count - 1), (bits >> 32 & (count - 1)) | 1};
}

static inline uint64_t step(walk *self) {
    self->at += self->stride;
    self->at -= self->at >= self->count ? self->count : 0;
    return self->at;
}

/* Steps on to one of the members, of which there must be some. */
static inline unsigned step_to(walk *self, uint32_t members) {
    while (!(members >> step(self) & 1))
        continue;
    return (unsigned)self->at;
}

static uint32_t first_bits(unsigned count) {
    return (uint32_t)((1ULL << count) - 1);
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

static void select_thread(unsigned thread) {
    sim_thread = thread;
    sp_sim_place.thread = run.indices[thread];
}

/* Names each line at which a thread waits, once. */
__attribute__((noreturn, cold)) static void deadlocked(void) {
    char text[SIM_MESSAGE_SIZE] = "";
    const obstacle *named[MAX_THREADS];
    int count = 0;
    for (unsigned thread = 0; thread < run.thread_count; thread++) {
        const obstacle *why = run.obstacles[thread];
        bool skip = !(run.warps[thread / WARP_SIZE].blocked >> thread % WARP_SIZE & 1);
        for (int i = 0; i < count && !skip; i++)
            skip = named[i]->line == why->line;
        if (skip)
            continue;
        if (!count)
            select_thread(thread);
        char what[SIM_MESSAGE_SIZE / 2];
        why->describe(why, what, sizeof what);
        const size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s thread %u waits on line %d for %s",
                 count ? ";" : "", thread, why->line, what);
        named[count++] = why;
    }
    sim_abort_kernel(cudaErrorLaunchFailure, "deadlock:%s", text);
}

static uint32_t running_warp_bit(void) {
    return 1U << run.first_lane / WARP_SIZE;
}

static void begin_pass(void) {
    const unsigned rest = run.thread_count - run.first_lane;
    const unsigned lanes = rest < WARP_SIZE ? rest : WARP_SIZE;
    run.warp->lanes = scattered_walk(lanes);
    run.warp->ready = first_bits(lanes);
    run.warp->common.kind = NULL;
}

static void select_warp(unsigned index) {
    run.warp = &run.warps[index];
    run.first_lane = index * WARP_SIZE;
}

static void select_ready_warp(void) {
    select_warp(step_to(&run.order, run.ready));
    if (!run.warp->ready)
        begin_pass();
}

/* A phase lasts from one __syncthreads to the next. */
static void begin_phase(void) {
    run.order = run.late_order = scattered_walk(run.warp_count);
    run.ready = first_bits(run.warp_count);
    run.late = run.arrived = 0;
    run.block_stop.kind = NULL;
    select_ready_warp();
}

static void begin_block(void) {
    run.blocks_left--;
    sp_sim_place.block = coordinates(step(&run.blocks), sp_sim_place.grid_size);
    memset(sim_shared.start, SIM_NAN_BYTE, sim_shared.bytes);
    sim_forget_copies();
    sim_forget_writes();
    sim_forget_mbarriers();
    sim_forget_products();
    sim_forget_roles(run.kernel);
    begin_phase();
}

/* False after the last one. */
static bool end_block(void) {
    sim_check_products_done();
    sim_check_mbarriers_done();
    if (!run.blocks_left)
        return false;
    begin_block();
    return true;
}

static void hold_warp_meeting(void) {
    const stop here = run.warp->common;
    if (here.kind->run && run.warp->lanes.count < WARP_SIZE)
        sim_abort_kernel(cudaErrorIllegalInstruction, "%s on line %d needs a whole warp",
                         here.kind->name, here.line);
    if (here.kind->run)
        here.kind->run(run.warp->requests);
    begin_pass();
}

/* The same warps win for a while, so that they get as far ahead of the others as they can. */
static void hold_late_meeting(void) {
    if (sim_random() % 32 == 0)
        run.late_order = scattered_walk(run.warp_count);
    walk order = run.late_order;
    select_warp(step_to(&order, run.late));
    select_thread(run.first_lane);
    run.late &= ~running_warp_bit();
    run.ready |= running_warp_bit();
    hold_warp_meeting();
}

/* False once the grid is done. */
static bool next_warp(void) {
    if (run.ready)
        select_ready_warp();
    else if (run.late)
        hold_late_meeting();
    else if (run.arrived != first_bits(run.warp_count))
        deadlocked();
    else if (run.block_stop.kind == &barrier)
        begin_phase();
    else
        return end_block();
    return true;
}

/* For when no lane of the running warp is ready. False once the grid is done. */
static bool next_pass(void) {
    const warp *self = run.warp;
    if (sim_counters)
        sim_count_warp_copies();
    if (!self->blocked) {
        if (self->common.kind->whole_block) {
            agree(&run.block_stop, self->common);
            run.arrived |= running_warp_bit();
        } else if (self->common.kind->late) {
            run.late |= running_warp_bit();
        } else {
            hold_warp_meeting();
            return true;
        }
    }
    run.ready &= ~running_warp_bit();
    return next_warp();
}

static inline void select_lane(void) {
    const unsigned lane = step_to(&run.warp->lanes, run.warp->ready);
    run.warp->ready &= ~(1U << lane);
    select_thread(run.first_lane + lane);
}

/* Selects the next thread. False once the grid is done. */
static inline bool pass_on(void) {
    if (!run.warp->ready && !next_pass())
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
        agree(&run.warp->common, (stop){&kernel_end, 0});
        fiber *next = pass_on() ? take_waiting() : sim_host_fiber();
        if (next) {
            pool.idle[pool.idle_count++] = pool.running;
            switch_to(next);
        }
    }
}

static fiber *take_idle(void) {
    return pool.idle_count ? pool.idle[--pool.idle_count] : sim_fiber_new(run_threads);
}

/* Returns when the calling thread, which has left its fiber in `waiting`, is selected again. */
static inline void run_selected(void) {
    fiber *next = take_waiting();
    if (!next)
        next = take_idle();
    if (!next)
        sim_abort_kernel(cudaErrorMemoryAllocation, "the host has no memory for a stack");
    switch_to(next);
}

static inline void suspend(void) {
    run.waiting[sim_thread] = pool.running;
    pass_on();
    run_selected();
}

void sim_meet(const meeting *kind, int line, void *request) {
    run.warp->requests[sim_thread % WARP_SIZE] = request;
    agree(&run.warp->common, (stop){kind, line});
    suspend();
}

void sim_wait(waitlist *list, const obstacle *why) {
    const uint32_t lane = 1U << sim_thread % WARP_SIZE;
    list->lanes[sim_thread / WARP_SIZE] |= lane;
    run.warp->blocked |= lane;
    run.obstacles[sim_thread] = why;
    suspend();
}

void sim_wake(waitlist *list) {
    for (unsigned i = 0; i < run.warp_count; i++) {
        if (!list->lanes[i])
            continue;
        run.warps[i].blocked &= ~list->lanes[i];
        run.warps[i].ready |= list->lanes[i];
        run.ready |= 1U << i;
        list->lanes[i] = 0;
    }
}

void sim_yield(void) {
    if (run.ready == running_warp_bit())
        return;
    if (sim_counters)
        sim_count_warp_copies();
    run.warp->ready |= 1U << sim_thread % WARP_SIZE;
    run.order.at = sim_thread / WARP_SIZE;
    run.waiting[sim_thread] = pool.running;
    select_ready_warp();
    select_lane();
    run_selected();
}

void *sim_grow(void *items, uint32_t *capacity, size_t item_bytes) {
    const uint32_t larger = 2 * *capacity + 16;
    void *moved = realloc(items, larger * item_bytes);
    if (!moved)
        sim_abort_kernel(cudaErrorMemoryAllocation, "the host is out of memory");
    *capacity = larger;
    return moved;
}

void sp_sim_sync_block(int line) {
    sim_meet(&barrier, line, NULL);
}

static void begin_grid(const launch *shape, const void *args) {
    run.kernel = shape->kernel;
    memcpy(run.args, args, shape->kernel->args_size);
    run.thread_count = shape->block.x * shape->block.y * shape->block.z;
    run.warp_count = (run.thread_count + WARP_SIZE - 1) / WARP_SIZE;
    for (unsigned i = 0; i < run.warp_count; i++)
        run.warps[i].ready = run.warps[i].blocked = 0;
    for (unsigned thread = 0; thread < run.thread_count; thread++) {
        run.indices[thread] = coordinates(thread, shape->block);
        run.waiting[thread] = NULL;
    }
    sim_guard_place(&sim_shared, shape->shared_bytes, SHARED_ALIGNMENT);
    sp_sim_place.grid_size = shape->grid;
    sp_sim_place.block_size = shape->block;
    sp_sim_place.shared = sim_shared.start;
    run.blocks_left = (uint64_t)shape->grid.x * shape->grid.y * shape->grid.z;
    run.blocks = neighbour_walk(run.blocks_left);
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
