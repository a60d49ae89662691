/* What attention's emitter takes from attend_copy.c. */
#ifndef SPGEN_EMIT_ATTEND_H
#define SPGEN_EMIT_ATTEND_H

#include "emit/kernel.h"
#include "plan/sweep.h"

/* Starts the copies of the block's own rows, if they stay in shared memory. */
const char *attend_resident_copies(Kernel *kernel, const Sweep *sweep);

/* Fills the next stage for step `next`, which lies in `steps`, counted from the tile at `first`. */
const char *attend_fetch(Kernel *kernel, const Sweep *sweep, Span steps);

#endif
