/* Carries out a plan in one process, in f64: each rank's launches over its boxes, in its memory as
 * the plan lays it out, call by call. It takes a thousandth of the time of compiling and running
 * the generated code, so it can hold very many plans against the whole-tensor reference. */
#ifndef SPGEN_TESTS_RANDOM_REHEARSE_H
#define SPGEN_TESTS_RANDOM_REHEARSE_H

#include "interpret.h"
#include "plan/plan.h"

/* Takes the inputs and weights of `reference`, and fails the context unless each rank ends with
 * its part of the outputs there. A stream has that many `calls`, and is then finished; with 0
 * it is one pass over the declared clip. */
void rehearse(const Plan *plan, const Memory *reference, int calls);

#endif
