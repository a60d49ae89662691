#include "kernel/copy.h"

#include "kernel/counters.h"
#include "kernel/grid.h"
#include "kernel/mbarrier.h"
#include "kernel/proxy.h"

#include <spgen/hopper.h>
#include <string.h>

typedef struct {
    const unsigned char *from;
    uint16_t row; /* of 16 bytes, in shared memory */
    uint8_t bytes;
    bool for_wgmma;
    uint32_t group;
} copy;

/* A thread's copies in flight, oldest first. */
typedef struct {
    copy *copies;
    uint32_t count, capacity;
    uint32_t open_group;
    uint32_t landed; /* how many have, ever */
} flight;

/* The copies that an mbarrier waits for: those of a thread, until `landed` reaches `end`. */
typedef struct {
    unsigned thread;
    uint32_t end;
} arrival;

static flight flights[MAX_THREADS];
static unsigned used_flights;

/* For counting: each lane's copies of this pass, with the source line in place of the group. */
static flight issued[WARP_SIZE];

void sim_forget_copies(void) {
    for (; used_flights; used_flights--)
        flights[used_flights - 1].count = 0;
    for (int lane = 0; sim_counters && lane < WARP_SIZE; lane++)
        issued[lane].count = 0;
}

static inline void push(flight *self, copy fresh) {
    if (self->count == self->capacity)
        self->copies = sim_grow(self->copies, &self->capacity, sizeof fresh);
    self->copies[self->count++] = fresh;
}

static inline void issue(int line, unsigned char *shared, const void *global, int bytes,
                         bool for_wgmma) {
    sim_check_shared_row("sp_copy_async", line, (uintptr_t)shared);
    if ((uintptr_t)global % 16 != 0)
        sp_sim_misaligned(global, 16);
    if (bytes < 0 || bytes > 16)
        sim_abort_kernel(cudaErrorIllegalInstruction, "sp_copy_async on line %d reads %d bytes",
                         line, bytes);
    __builtin_prefetch(global, 0, 2);
    memset(shared, SIM_NAN_BYTE, 16);
    const uint16_t row = (uint16_t)((shared - sim_shared.start) / 16);
    flight *mine = &flights[sim_thread];
    push(mine, (copy){global, row, (uint8_t)bytes, for_wgmma, mine->open_group});
    used_flights = sim_thread < used_flights ? used_flights : sim_thread + 1;
    if (for_wgmma)
        sim_begin_writing(row, 1);
    if (sim_counters)
        push(&issued[sim_thread % WARP_SIZE],
             (copy){global, row, (uint8_t)bytes, for_wgmma, (uint32_t)line});
}

void sp_sim_copy_async(int line, void *shared, const void *global, int bytes) {
    issue(line, shared, global, bytes, false);
}

void sp_sim_copy_operand(int line, uint32_t to, const void *global, int bytes) {
    issue(line, sim_shared_at(to), global, bytes, true);
}

void sp_sim_copy_commit(void) {
    flights[sim_thread].open_group++;
}

static inline void land(const copy *self) {
    unsigned char *to = sim_shared.start + self->row * 16;
    if (self->bytes == 16) {
        memcpy(to, self->from, 16);
        return;
    }
    memset(to, 0, 16);
    if (self->bytes)
        memcpy(to, self->from, self->bytes);
}

static inline void land_oldest(unsigned thread, uint32_t count) {
    flight *own = &flights[thread];
    for (const copy *each = own->copies; each < own->copies + count; each++) {
        land(each);
        if (each->for_wgmma)
            sim_thread_wrote(thread, each->row);
    }
    own->landed += count;
    own->count -= count;
    if (own->count)
        memmove(own->copies, own->copies + count, own->count * sizeof *own->copies);
}

void sp_sim_copy_wait(int groups) {
    const flight *mine = &flights[sim_thread];
    uint32_t count = 0;
    while (count < mine->count && mine->open_group - mine->copies[count].group > (uint32_t)groups)
        count++;
    if (count)
        land_oldest(sim_thread, count);
}

static void land_arrival(const void *state) {
    const arrival *self = state;
    const int32_t count = (int32_t)(self->end - flights[self->thread].landed);
    if (count > 0)
        land_oldest(self->thread, (uint32_t)count);
}

void sp_sim_copy_arrive(int line, const char *name, uint32_t barrier) {
    const flight *mine = &flights[sim_thread];
    const arrival state = {sim_thread, mine->landed + mine->count};
    sim_land_with_phase((barrier_use){line, name, barrier}, 0, land_arrival, &state, sizeof state);
    sp_sim_barrier_arrive(line, name, barrier, 0);
}

/* Removes a lane's first copy from `line`; false if it has none. */
static bool take_issued(flight *lane, uint32_t line, copy *taken) {
    for (uint32_t i = 0; i < lane->count; i++)
        if (lane->copies[i].group == line) {
            *taken = lane->copies[i];
            memmove(&lane->copies[i], &lane->copies[i + 1], (--lane->count - i) * sizeof *taken);
            return true;
        }
    return false;
}

/* The lanes' next copies from one line make one instruction of the warp. */
static void count_instruction(uint32_t line) {
    uintptr_t rows[WARP_SIZE] = {0}, sources[WARP_SIZE] = {0};
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        copy taken;
        if (!take_issued(&issued[lane], line, &taken))
            continue;
        rows[lane] = (uintptr_t)(sim_shared.start + taken.row * 16);
        sources[lane] = taken.bytes ? (uintptr_t)taken.from : 0;
        sim_counters->copy_bytes += taken.bytes;
    }
    sim_counters->copy_conflicts += sim_bank_conflicts(rows);
    sim_counters->copy_sectors += sim_sectors(sources);
}

void sim_count_warp_copies(void) {
    for (int lane = 0; lane < WARP_SIZE; lane++)
        while (issued[lane].count)
            count_instruction(issued[lane].copies[0].group);
}
