/* cp.async. A copy may land at any time from its issue to its wait, so in between the destination
 * holds NaN: neither the old bytes nor the new. */
#ifndef SIM_COPY_H
#define SIM_COPY_H

/* Drops the copies that the last block never waited for. */
void sim_forget_copies(void);

/* Counts the copies that a warp issued in the pass that has just ended. */
void sim_count_warp_copies(void);

#endif
