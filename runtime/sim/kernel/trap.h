/* Turns a kernel's stray access into a fault. The process's own handlers apply between kernels. */
#ifndef SIM_TRAP_H
#define SIM_TRAP_H

void sim_set_traps(void);
void sim_remove_traps(void);

#endif
