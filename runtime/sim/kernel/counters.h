/* The optional counters of <spgen/sim.h>, and the model of the memory system behind them. */
#ifndef SIM_COUNTERS_H
#define SIM_COUNTERS_H

#include "host/device.h"

#include <spgen/sim.h>

/* The running kernel's; NULL while counting is off. */
extern sp_sim_counters *sim_counters;

/* Selects a kernel's counters. False without memory. */
bool sim_count_launch(const char *kernel);

/* Of one instruction that moves 16 bytes for each lane; an idle lane's address is 0. */
int sim_bank_conflicts(const uintptr_t addresses[WARP_SIZE]);
int sim_sectors(const uintptr_t addresses[WARP_SIZE]);

#endif
