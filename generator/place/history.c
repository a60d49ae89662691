/* What a stream keeps between calls. */
#include <string.h>

#include "place/place.h"

static void keep_for(Plan *plan, Buffer *buffer, const int64_t *first) {
    const int64_t *known = buffer->stream.clock->known;
    size_t count = (size_t)clock_entries(plan);
    for (size_t row = 0; row < count; row++) {
        if (first[row] >= known[row])
            continue;
        if (!buffer->held.kept_from)
            buffer->held.kept_from =
                memcpy(NEW_ARRAY(plan->cx, int64_t, count), known, count * sizeof *known);
        buffer->held.kept_from[row] = min64(buffer->held.kept_from[row], first[row]);
    }
}

void find_kept_positions(Plan *plan) {
    int64_t *first = NEW_ARRAY(plan->cx, int64_t, clock_entries(plan));
    FOR_EACH (task, plan->tasks)
        FOR_EACH (read, (*task)->reads) {
            Buffer *buffer = buffer_of(plan, (*read)->tensor);
            if (!buffer->stream.clock)
                continue;
            find_first_needed(plan, *task, *read, first);
            keep_for(plan, buffer, first);
        }
}
