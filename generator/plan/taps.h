/* Taps that meet only padding: their products are all 0, so a sum is the same without them. */
#ifndef SPGEN_PLAN_TAPS_H
#define SPGEN_PLAN_TAPS_H

#include "plan/plan.h"

/* Whether it is a contraction in which each tap counts alike, as those of a strided transposed
 * convolution do not. */
bool has_plain_taps(const Task *task);

/* Whether a tap runs along T, and meets zeros at an end. */
bool is_padded_time(const Task *task, int tap);

/* The values of a tap, less those at both ends that meet only padding while each variable v stays
 * in vars[v]. One is always left. */
Span live_taps(const Task *task, int tap, const Span *vars);

/* The rest is for a task that skips taps. Its live ones in a launch over these positions: */
Span taps_at(const Task *task, Span positions);

/* Those of the positions that their first launch takes. */
Span first_launch(const Task *task, Span positions);

#endif
