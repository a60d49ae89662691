/* Buffers whose lives do not overlap share memory. */
#include <stdlib.h>
#include <string.h>

#include "schedule/schedule.h"

static int larger_first(const void *left, const void *right) {
    const Buffer *a = *(Buffer *const *)left;
    const Buffer *b = *(Buffer *const *)right;
    if (a->layout.bytes != b->layout.bytes)
        return a->layout.bytes > b->layout.bytes ? -1 : 1;
    return a->tensor->id - b->tensor->id;
}

/* Memory that is taken, in ascending spans with gaps between them. */
typedef LIST(Span) Taken;

static int first_ending_after(const Taken *taken, int64_t offset) {
    int lo = 0;
    for (int hi = taken->count; lo < hi;) {
        int middle = (lo + hi) / 2;
        if (taken->items[middle].hi > offset)
            hi = middle;
        else
            lo = middle + 1;
    }
    return lo;
}

static void take(Context *cx, Taken *taken, Span span) {
    int first = first_ending_after(taken, span.lo - 1);
    int end = first;
    for (; end < taken->count && taken->items[end].lo <= span.hi; end++)
        span = (Span){min64(span.lo, taken->items[end].lo), max64(span.hi, taken->items[end].hi)};
    int after = taken->count - end;
    PUSH(cx, *taken, span);
    memmove(&taken->items[first + 1], &taken->items[end], (size_t)after * sizeof span);
    taken->items[first] = span;
    taken->count = first + 1 + after;
}

/* A binary tree over the steps, so that long lives do not make the search quadratic. A lifetime is
 * a few of its nodes; two overlap if a node of one lies at or below a node of the other. */
typedef struct {
    Context *cx;
    Taken *throughout, *within; /* by node: in all of its steps, and in any */
    LIST(const Taken *) obstacles;
} Timeline;

static void visit_life(Timeline *timeline, const Buffer *buffer, bool claim, int node, Span steps) {
    if (buffer->memory.death < steps.lo || buffer->memory.birth >= steps.hi)
        return;
    bool covered = buffer->memory.birth <= steps.lo && steps.hi <= buffer->memory.death + 1;
    Span memory = {buffer->memory.offset, buffer->memory.offset + buffer->layout.bytes};
    if (claim)
        take(timeline->cx, &timeline->within[node], memory);
    else
        PUSH(timeline->cx, timeline->obstacles,
             &(covered ? timeline->within : timeline->throughout)[node]);
    if (claim && covered)
        take(timeline->cx, &timeline->throughout[node], memory);
    if (covered)
        return;
    int64_t middle = (steps.lo + steps.hi) / 2;
    visit_life(timeline, buffer, claim, 2 * node, (Span){steps.lo, middle});
    visit_life(timeline, buffer, claim, 2 * node + 1, (Span){middle, steps.hi});
}

static int64_t lowest_gap(const Timeline *timeline, int64_t offset, int64_t bytes) {
    for (int64_t tried = -1; tried != offset;) {
        tried = offset;
        FOR_EACH (entry, timeline->obstacles) {
            const Taken *taken = *entry;
            for (int at = first_ending_after(taken, offset);
                 at < taken->count && taken->items[at].lo < offset + bytes; at++)
                offset = taken->items[at].hi;
        }
    }
    return offset;
}

/* Largest first, each in the lowest gap among those that live when it does. */
int64_t allocate_arena(Plan *plan, const BufferList *all, int64_t start) {
    BufferList buffers = {0};
    FOR_EACH (buffer, *all)
        if ((*buffer)->memory.storage == STORAGE_ARENA && !(*buffer)->memory.reuses)
            PUSH(plan->cx, buffers, *buffer);
    if (buffers.count)
        qsort(buffers.items, (size_t)buffers.count, sizeof(Buffer *), larger_first);
    Span steps = {0, power_of_two_above(plan->steps.count)};
    Timeline timeline = {.cx = plan->cx,
                         .throughout = NEW_ARRAY(plan->cx, Taken, 2 * steps.hi),
                         .within = NEW_ARRAY(plan->cx, Taken, 2 * steps.hi)};
    int64_t end = start;
    FOR_EACH (buffer, buffers) {
        timeline.obstacles.count = 0;
        visit_life(&timeline, *buffer, false, 1, steps);
        (*buffer)->memory.offset = lowest_gap(&timeline, start, (*buffer)->layout.bytes);
        visit_life(&timeline, *buffer, true, 1, steps);
        end = max64(end, (*buffer)->memory.offset + (*buffer)->layout.bytes);
    }
    FOR_EACH (buffer, *all)
        if ((*buffer)->memory.reuses)
            (*buffer)->memory.offset = (*buffer)->memory.reuses->memory.offset;
    return end - start;
}
