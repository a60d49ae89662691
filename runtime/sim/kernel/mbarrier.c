#include "kernel/mbarrier.h"

#include "kernel/proxy.h"

#include <spgen/hopper.h>
#include <stdio.h>
#include <string.h>

enum { MAX_BARRIERS = 256, MAX_COUNT = (1 << 20) - 1 };

typedef struct {
    void (*land)(const void *state);
    _Alignas(8) unsigned char state[MAX_LANDING_BYTES];
} landing;

typedef struct {
    barrier_use created;
    unsigned creator;
    uint32_t creation_time;
    int arrivals;
    unsigned phase;
    int arrived; /* these three are of the current phase */
    uint32_t expected_bytes, issued_bytes;
    waitlist waiters;
    landing *landings;
    uint32_t landing_count, landing_capacity;
} mbarrier;

/* What a barrier's own 8 bytes hold, so that overwriting them shows. */
typedef struct {
    uint32_t address, index;
} token;

static mbarrier barriers[MAX_BARRIERS];
static uint32_t barrier_count;

void sim_forget_mbarriers(void) {
    barrier_count = 0;
}

__attribute__((noreturn, cold)) static void misuse(barrier_use use, const char *what) {
    sim_abort_kernel(cudaErrorIllegalInstruction, "line %d: barrier `%s` at shared offset %d %s",
                     use.line, use.name, (int)use.address - SP_SIM_SHARED_BASE, what);
}

static unsigned char *word_of(barrier_use use) {
    if (use.address % 8 != 0 || !sim_guard_holds(&sim_shared, sim_shared_at(use.address), 8))
        misuse(use, "is not 8 aligned bytes of shared memory");
    return sim_shared_at(use.address);
}

static mbarrier *find(barrier_use use) {
    token found;
    memcpy(&found, word_of(use), sizeof found);
    if (found.address != use.address || found.index >= barrier_count)
        misuse(use, "is not initialised, or was overwritten");
    return &barriers[found.index];
}

void sp_sim_barrier_init(int line, const char *name, uint32_t barrier, int arrivals) {
    const barrier_use use = {line, name, barrier};
    if (arrivals < 1 || arrivals > MAX_COUNT)
        misuse(use, "gets a count that is out of range");
    if (barrier_count == MAX_BARRIERS)
        misuse(use, "is one more than the simulator has room for");
    memcpy(word_of(use), &(token){barrier, barrier_count}, sizeof(token));
    mbarrier *self = &barriers[barrier_count++];
    *self = (mbarrier){use,
                       sim_thread,
                       sim_now(),
                       arrivals,
                       .landings = self->landings,
                       .landing_capacity = self->landing_capacity};
}

static bool is_complete(const mbarrier *self) {
    return self->arrived == self->arrivals && self->issued_bytes == self->expected_bytes;
}

/* True if the phase can now end. */
static bool settle(mbarrier *self, barrier_use use) {
    if (self->arrived == self->arrivals && self->issued_bytes > self->expected_bytes) {
        char what[96];
        snprintf(what, sizeof what, "expects %u bytes, but its copies bring %u",
                 self->expected_bytes, self->issued_bytes);
        misuse(use, what);
    }
    if (is_complete(self))
        sim_wake(&self->waiters);
    return is_complete(self);
}

/* Whoever this releases runs first, and so shows what the arriving thread had not finished. */
void sp_sim_barrier_arrive(int line, const char *name, uint32_t barrier, int bytes) {
    const barrier_use use = {line, name, barrier};
    mbarrier *self = find(use);
    if (bytes < 0 || bytes > MAX_COUNT - (int)self->expected_bytes)
        misuse(use, "expects a number of bytes that is out of range");
    if (self->arrived == self->arrivals)
        misuse(use, "gets more arrivals than its count before any thread has seen the phase end");
    self->arrived++;
    self->expected_bytes += (uint32_t)bytes;
    if (settle(self, use))
        sim_yield();
}

void sim_land_with_phase(barrier_use use, uint32_t bytes, void (*land)(const void *state),
                         const void *state, size_t state_bytes) {
    mbarrier *self = find(use);
    if (bytes && !sim_published(self->creator, self->creation_time))
        misuse(use, "lacks a proxy fence (sp_publish_shared) after its sp_barrier_init");
    if (self->landing_count == self->landing_capacity)
        self->landings = sim_grow(self->landings, &self->landing_capacity, sizeof(landing));
    landing *fresh = &self->landings[self->landing_count++];
    fresh->land = land;
    memcpy(fresh->state, state, state_bytes);
    self->issued_bytes += bytes;
    settle(self, use);
}

static void end_phase(mbarrier *self) {
    for (uint32_t i = 0; i < self->landing_count; i++)
        self->landings[i].land(self->landings[i].state);
    self->landing_count = self->expected_bytes = self->issued_bytes = 0;
    self->arrived = 0;
    self->phase++;
}

static void describe(const obstacle *why, char *text, size_t size) {
    const mbarrier *self = why->object;
    snprintf(text, size, "barrier `%s` (phase %u has %d of %d arrivals, %u of %u bytes)", why->name,
             self->phase, self->arrived, self->arrivals, self->issued_bytes, self->expected_bytes);
}

void sp_sim_barrier_wait(int line, const char *name, uint32_t barrier, int parity) {
    const barrier_use use = {line, name, barrier};
    mbarrier *self = find(use);
    if (parity != 0 && parity != 1)
        misuse(use, "is asked for a parity that is neither 0 nor 1");
    if (is_complete(self))
        end_phase(self);
    while (self->phase % 2 == (unsigned)parity) {
        sim_wait(&self->waiters, &(obstacle){line, name, self, describe});
        if (is_complete(self))
            end_phase(self);
    }
}

void sim_check_mbarriers_done(void) {
    for (const mbarrier *each = barriers; each < barriers + barrier_count; each++)
        if (each->issued_bytes)
            misuse(each->created, "still has copies in flight when the block ends");
}
