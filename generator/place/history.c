/* What a stream keeps between calls. */
#include <string.h>

#include "place/place.h"

static void put_on_wheel(Plan *plan, Buffer *buffer) {
    size_t count = (size_t)clock_entries(plan);
    if (!buffer->held.kept_from)
        buffer->held.kept_from = memcpy(NEW_ARRAY(plan->cx, int64_t, count),
                                        buffer->stream.clock->known, count * sizeof(int64_t));
}

static void keep_for(Plan *plan, Buffer *buffer, const int64_t *first) {
    const int64_t *known = buffer->stream.clock->known;
    for (int row = 0; row < clock_entries(plan); row++) {
        if (first[row] >= known[row])
            continue;
        put_on_wheel(plan, buffer);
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
            /* It keeps nothing now, but takes no more room behind the layers before it. */
            if ((*task)->narrow.spread && buffer->stream.axis >= 0 &&
                !tensor_is_port(buffer->tensor))
                put_on_wheel(plan, buffer);
        }
}
