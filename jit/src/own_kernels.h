/* The runtime has a few kernels of its own. Built with no CUDA toolkit, it gets them from here. */
#ifndef SPGEN_JIT_OWN_KERNELS_H
#define SPGEN_JIT_OWN_KERNELS_H

#include <spgen/jit.h>

sp_status sp_supply_own_kernels(sp_jit *jit, bool loads);

#endif
