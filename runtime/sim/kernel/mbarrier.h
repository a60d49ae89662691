/* mbarriers. A phase that has all its arrivals and bytes ends only when a thread waits for it, and
 * only then do its copies land. */
#ifndef SIM_MBARRIER_H
#define SIM_MBARRIER_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_LANDING_BYTES = 160 };

typedef struct {
    int line;
    const char *name;
    uint32_t address;
} barrier_use;

void sim_forget_mbarriers(void);

/* A fault if the block ends while the copy engine still writes to its shared memory. */
void sim_check_mbarriers_done(void);

/* Counts `bytes` of the copy engine towards the current phase, at whose end `land` gets a copy of
 * the state. */
void sim_land_with_phase(barrier_use use, uint32_t bytes, void (*land)(const void *state),
                         const void *state, size_t state_bytes);

#endif
