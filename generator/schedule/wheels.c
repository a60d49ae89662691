/* Memory for what a stream keeps between calls.
 *
 * Position t of a kept tensor lies in slot (t + turn) mod period of a wheel, so nothing is ever
 * copied to make room. Layers that run one after another share a wheel: each writes its new frames
 * into the slots that the layer before has just finished with.
 *
 *     while A runs      . b b a a A A A A        a, b: kept from the last call
 *     while B runs      . b b B B B B a a        A, B: new in this one
 *
 * So n layers that keep 2 frames and take 4 at a time need 2n + 4 slots, not 6n. */
#include "schedule/schedule.h"

typedef struct {
    LIST(Buffer *) members; /* in the order of their use */
} Wheel;

static int64_t frame_bytes(const Buffer *buffer) {
    return buffer->layout.stride[buffer->stream.axis] * dtype_bytes(buffer->tensor->dtype);
}

static bool can_follow(const Buffer *earlier, const Buffer *later) {
    return earlier->memory.death < later->memory.birth &&
           earlier->stream.clock == later->stream.clock &&
           frame_bytes(earlier) == frame_bytes(later);
}

/* As close below the earlier one as its kept positions allow, in every call. */
static int64_t turn_after(const Plan *plan, const Buffer *earlier, const Buffer *later) {
    int64_t gap = 0;
    for (int row = 0; row < clock_entries(plan); row++)
        gap = max64(gap, later->stream.clock->known[row] - earlier->held.kept_from[row]);
    return earlier->memory.turn - gap;
}

static int64_t period_of(const Plan *plan, const Wheel *wheel) {
    const Buffer *first = wheel->members.items[0];
    const Buffer *last = wheel->members.items[wheel->members.count - 1];
    int64_t period = 1;
    for (int row = 0; row + 1 < clock_entries(plan); row++)
        period = max64(period, first->stream.clock->known[row + 1] - last->held.kept_from[row] -
                                   last->memory.turn);
    return period;
}

static int64_t allocate_wheel(const Plan *plan, const Wheel *wheel, int64_t offset) {
    int64_t period = period_of(plan, wheel);
    int64_t bytes = round_up(period * frame_bytes(wheel->members.items[0]), BUFFER_ALIGNMENT);
    FOR_EACH (entry, wheel->members) {
        Buffer *member = *entry;
        member->layout.period[member->stream.axis] = period;
        member->memory.turn = floor_mod(member->memory.turn, period);
        member->memory.offset = offset;
        member->layout.bytes = bytes;
    }
    return bytes;
}

int64_t allocate_caches(Plan *plan, const BufferList *by_birth, int64_t offset) {
    LIST(Wheel) wheels = {0};
    int64_t end = offset;
    FOR_EACH (entry, *by_birth) {
        Buffer *buffer = *entry;
        if (buffer->memory.storage != STORAGE_CACHE)
            continue;
        if (buffer->stream.axis < 0) {
            buffer->memory.offset = end;
            end += buffer->layout.bytes;
            continue;
        }
        Wheel *home = NULL;
        FOR_EACH (wheel, wheels)
            if (!home && can_follow(wheel->members.items[wheel->members.count - 1], buffer))
                home = wheel;
        if (home)
            buffer->memory.turn =
                turn_after(plan, home->members.items[home->members.count - 1], buffer);
        else
            PUSH(plan->cx, wheels, (Wheel){0});
        home = home ? home : &wheels.items[wheels.count - 1];
        PUSH(plan->cx, home->members, buffer);
    }
    FOR_EACH (wheel, wheels)
        end += allocate_wheel(plan, wheel, end);
    return end - offset;
}
