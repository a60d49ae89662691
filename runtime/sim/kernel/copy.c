#include "kernel/copy.h"

#include "kernel/counters.h"
#include "kernel/grid.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const unsigned char *from;
    uint16_t row; /* of 16 bytes, in shared memory */
    uint16_t bytes;
    uint32_t group;
} copy;

/* A thread's copies in flight, oldest first. */
typedef struct {
    copy *copies;
    uint32_t count, capacity;
    uint32_t open_group;
} flight;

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

__attribute__((cold)) static void grow(flight *self) {
    const uint32_t capacity = 2 * self->capacity + 16;
    copy *copies = realloc(self->copies, capacity * sizeof *copies);
    if (!copies)
        sim_abort_kernel(cudaErrorMemoryAllocation, "the host has no memory for more copies");
    self->copies = copies;
    self->capacity = capacity;
}

static inline void push(flight *self, const void *from, uint16_t row, int bytes, uint32_t group) {
    if (self->count == self->capacity)
        grow(self);
    self->copies[self->count++] = (copy){from, row, (uint16_t)bytes, group};
}

void sp_sim_copy_async(int line, void *shared, const void *global, int bytes) {
    sim_check_shared_row("sp_copy_async", line, (uintptr_t)shared);
    if ((uintptr_t)global % 16 != 0)
        sp_sim_misaligned(global, 16);
    if (bytes < 0 || bytes > 16)
        sim_abort_kernel(cudaErrorIllegalInstruction, "sp_copy_async on line %d reads %d bytes",
                         line, bytes);
    __builtin_prefetch(global, 0, 2);
    memset(shared, SIM_NAN_BYTE, 16);
    const uint16_t row = (uint16_t)(((unsigned char *)shared - sim_shared.start) / 16);
    flight *mine = &flights[sim_thread];
    push(mine, global, row, bytes, mine->open_group);
    used_flights = sim_thread < used_flights ? used_flights : sim_thread + 1;
    if (sim_counters)
        push(&issued[sim_thread % WARP_SIZE], global, row, bytes, (uint32_t)line);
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

void sp_sim_copy_wait(int groups) {
    flight *mine = &flights[sim_thread];
    const copy *copies = mine->copies;
    uint32_t landed = 0;
    while (landed < mine->count && mine->open_group - copies[landed].group > (uint32_t)groups)
        land(&copies[landed++]);
    mine->count -= landed;
    if (landed && mine->count)
        memmove(mine->copies, copies + landed, mine->count * sizeof *copies);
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
