/* Seeded specs with branches and odd geometry, for property tests. */
#ifndef SPGEN_TESTS_SPEC_RANDOM_SPEC_H
#define SPGEN_TESTS_SPEC_RANDOM_SPEC_H

#include "base/context.h"

/* A valid spec with a small input `x` of axes NCHW. It sets neither `parallel` nor `stream`. */
const char *random_spec(Context *cx, uint64_t seed, int layer_count);

#endif
