/* What warps with different roles use besides mbarriers: named barriers, and the register pool. */
#ifndef SIM_ROLES_H
#define SIM_ROLES_H

#include <spgen/sim/kernel.h>

void sim_forget_roles(const sp_sim_kernel *kernel);

#endif
