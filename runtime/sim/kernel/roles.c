#include "kernel/roles.h"

#include "kernel/grid.h"

#include <spgen/hopper.h>
#include <stdio.h>
#include <string.h>

enum { NAMED_BARRIERS = 16, REGISTER_FILE = 65536, MIN_REGISTERS = 24, MAX_REGISTERS = 256 };

typedef struct {
    int threads;
    uint32_t arrived; /* a bit for each warp */
    unsigned openings;
    waitlist waiters;
} named_barrier;

typedef struct {
    int line, barrier, threads;
    unsigned openings; /* before this arrival */
} named_request;

static struct {
    named_barrier named[NAMED_BARRIERS];
    int registers[MAX_WARPS]; /* of each thread; 0 for those that it started with */
    int spare;                /* for each lane of a warp */
    waitlist takers;
} block;

static const sp_sim_kernel *running_kernel;
static bool used;

void sim_forget_roles(const sp_sim_kernel *kernel) {
    running_kernel = kernel;
    if (used)
        memset(&block, 0, sizeof block);
    used = false;
}

static int arrived_threads(const named_barrier *self) {
    return __builtin_popcount(self->arrived) * WARP_SIZE;
}

static void run_named(void *const requests[WARP_SIZE]) {
    const named_request *first = requests[0];
    named_barrier *self = &block.named[first->barrier];
    const uint32_t warp = 1U << sim_thread / WARP_SIZE;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        named_request *each = requests[lane];
        if (each->barrier != first->barrier ||
            each->threads != (self->arrived ? self->threads : first->threads))
            sim_abort_kernel(cudaErrorIllegalInstruction,
                             "line %d: threads differ on named barrier %d or its count",
                             first->line, first->barrier);
        each->openings = self->openings;
    }
    if (self->arrived & warp)
        sim_abort_kernel(cudaErrorIllegalInstruction,
                         "line %d: a warp reaches named barrier %d twice before it opens",
                         first->line, first->barrier);
    self->threads = first->threads;
    self->arrived |= warp;
    if (arrived_threads(self) == self->threads) {
        self->arrived = 0;
        self->openings++;
        sim_wake(&self->waiters);
    }
}

static void describe_named(const obstacle *why, char *text, size_t size) {
    const named_barrier *self = why->object;
    snprintf(text, size, "named barrier %d (%d of %d threads)", (int)(self - block.named),
             arrived_threads(self), self->threads);
}

void sp_sim_named_barrier(int line, int barrier, int threads, bool waits) {
    static const meeting kind = {.name = "a named barrier", .run = run_named};
    if (barrier < 1 || barrier >= NAMED_BARRIERS || threads < 1 || threads % WARP_SIZE != 0)
        sim_abort_kernel(cudaErrorIllegalInstruction,
                         "line %d: there is no named barrier %d for %d threads", line, barrier,
                         threads);
    named_barrier *self = &block.named[barrier];
    named_request request = {line, barrier, threads, 0};
    used = true;
    sim_meet(&kind, line, &request);
    if (!waits)
        sim_yield();
    while (waits && self->openings == request.openings)
        sim_wait(&self->waiters, &(obstacle){line, NULL, self, describe_named});
}

/* ptxas gives a kernel that moves registers all that its launch bounds allow. */
static int registers_of(unsigned warp) {
    const unsigned threads = running_kernel->max_threads * running_kernel->min_blocks;
    const int allowed = REGISTER_FILE / (int)(threads ? threads : 1) / 8 * 8;
    if (block.registers[warp])
        return block.registers[warp];
    return allowed < MAX_REGISTERS ? allowed : MAX_REGISTERS;
}

static void describe_registers(const obstacle *why, char *text, size_t size) {
    snprintf(text, size, "%d registers a thread, which no warp has given up",
             *(const int *)why->object);
}

void sp_sim_set_registers(int line, int count, bool more) {
    static const meeting kind = {.name = "a change of registers"};
    const unsigned warp = sim_thread / WARP_SIZE;
    const int had = registers_of(warp);
    if (count < MIN_REGISTERS || count > MAX_REGISTERS || count % 8 != 0 ||
        (more ? count < had : count > had))
        sim_abort_kernel(cudaErrorIllegalInstruction, "line %d: %d registers cannot %s to %d", line,
                         had, more ? "grow" : "shrink", count);
    used = true;
    sim_meet(&kind, line, NULL);
    while (block.spare < count - registers_of(warp))
        sim_wait(&block.takers, &(obstacle){line, NULL, &count, describe_registers});
    block.spare -= count - registers_of(warp); /* nothing, after the warp's first lane */
    block.registers[warp] = count;
    sim_wake(&block.takers);
}
