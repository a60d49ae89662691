/* What the two halves of time_stream() share: stream.c and clocks.c. */
#ifndef SPGEN_LOWER_TIMER_H
#define SPGEN_LOWER_TIMER_H

#include "lower/lower.h"

enum { MAX_CALLS_TABULATED = 1 << 16 };

typedef struct {
    int64_t top, bottom;
} Fraction;

typedef LIST(int64_t) Counts;

typedef struct {
    bool streamed;
    Fraction rate; /* positions for each call, in the long run */
    Counts known, ends;
    int64_t cropped; /* positions that its producer could compute at the end, and leaves out */
    int64_t wanted;  /* the first position that its readers have yet to read */
} Timing;

typedef struct {
    Plan *plan;
    Timing *timings; /* by tensor id */
    int64_t cycle;
    bool has_ends; /* some tensor is padded or cropped at the stream's end */
} Timer;

static inline Timing *timing_of(const Timer *timer, const Access *access) {
    return &timer->timings[access->tensor->id];
}

static inline int64_t declared_length(const Buffer *buffer) {
    return buffer->stream.axis < 0 ? 1 : buffer->tensor->shape.size[buffer->stream.axis];
}

/* How fast an index grows when `var` grows at `rate`. Lengthens the cycle until each division in
 * it starts over in step. */
Fraction index_growth(const Index *index, int var, Fraction rate, int64_t *cycle);

_Noreturn void refuse_stream(const Plan *plan, const Task *task, const char *reason);

/* Gives every streamed buffer and task its clock. */
void tabulate_clocks(Timer *timer);

#endif
