/* Stacks that take turns on one thread. */
#ifndef SIM_FIBER_H
#define SIM_FIBER_H

typedef struct fiber fiber;

/* Stands for the stack that the simulator was called on. */
fiber *sim_host_fiber(void);

/* A fiber that will run `entry`, which must not return; NULL without memory. */
fiber *sim_fiber_new(void (*entry)(void));

/* Gives up all fibers, wherever they stopped. Their stacks serve the next ones. */
void sim_fiber_discard_all(void);

void sim_fiber_switch(fiber *from, fiber *to);

#endif
