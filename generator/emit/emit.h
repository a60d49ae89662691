/* From a plan to the text of NAME.h and NAME.cu. */
#ifndef SPGEN_EMIT_EMIT_H
#define SPGEN_EMIT_EMIT_H

#include "plan/plan.h"

typedef struct {
    const char *header, *source;
} Sources;

Sources emit_sources(const Plan *plan);

#endif
