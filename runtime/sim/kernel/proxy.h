/* Shared memory as the tensor cores see it. Each row of 16 bytes has a stamp: a state, and the time
 * when it began. A product may read a row that was ready when it was issued, and has been since. */
#ifndef SIM_PROXY_H
#define SIM_PROXY_H

#include "kernel/grid.h"

/* The moment of a product's issue. */
typedef struct {
    int line;
    uint32_t time;
    uint32_t fenced; /* the time of the issuing thread's last sp_publish_shared */
} reading;

/* By row. Any that is not ready has a stamp beyond all times. */
extern uint32_t sim_stamps[MAX_SHARED_BYTES / 16];

void sim_forget_writes(void);

void sim_begin_writing(uint32_t first_row, uint32_t rows);
void sim_engine_wrote(uint32_t first_row, uint32_t rows);
void sim_thread_wrote(unsigned thread, uint32_t row);

reading sim_begin_reading(int line);

/* For a row whose stamp is later than the reading: a fault, unless it turns out harmless. */
void sim_judge_row(const reading *when, uint32_t row);

/* The present time, and whether a thread has published what it wrote at such a time. */
uint32_t sim_now(void);
bool sim_published(unsigned thread, uint32_t time);

/* Where a swizzle of `bytes` (16 for none) puts the chunk at a shared address. */
static inline uint32_t sim_swizzled(uint32_t address, uint32_t bytes) {
    return address ^ (address >> 3 & (bytes - 16));
}

#endif
