/* Memory for what a stream keeps between calls.
 *
 * Position t of a kept tensor lies in slot (t + turn) mod period of a ring, so nothing is ever
 * copied to make room. Layers that run one after another share a ring: each writes its new frames
 * into the slots that the layer before has just finished with.
 *
 *     while A runs      . b b a a A A A A        a, b: kept from the last call
 *     while B runs      . b b B B B B a a        A, B: new in this one
 *
 * So n layers that keep 2 frames and take 4 at a time need 2n + 4 slots, not 6n. */
#include "plan/passes.h"

typedef struct {
    LIST(Buffer *) members; /* in the order of their use */
} Ring;

static int64_t frame_bytes(const Buffer *buffer) {
    return buffer->stride[buffer->stream_axis] * dtype_bytes(buffer->tensor->dtype);
}

static bool can_follow(const Buffer *earlier, const Buffer *later) {
    return earlier->death < later->birth && earlier->clock == later->clock &&
           frame_bytes(earlier) == frame_bytes(later);
}

/* As close below the earlier one as its kept positions allow, in every call. */
static int64_t turn_after(const Plan *plan, const Buffer *earlier, const Buffer *later) {
    int64_t gap = 0;
    for (int row = 0; row <= plan->rows; row++)
        gap = max64(gap, later->clock->known[row] - earlier->kept_from[row]);
    return earlier->turn - gap;
}

static int64_t period_of(const Plan *plan, const Ring *ring) {
    const Buffer *first = ring->members.items[0];
    const Buffer *last = ring->members.items[ring->members.count - 1];
    int64_t period = 1;
    for (int row = 0; row < plan->rows; row++)
        period = max64(period, first->clock->known[row + 1] - last->kept_from[row] - last->turn);
    return period;
}

static int64_t allocate_ring(const Plan *plan, const Ring *ring, int64_t offset) {
    int64_t period = period_of(plan, ring);
    int64_t bytes = round_up(period * frame_bytes(ring->members.items[0]), BUFFER_ALIGNMENT);
    FOR_EACH (entry, ring->members) {
        Buffer *member = *entry;
        member->period[member->stream_axis] = period;
        member->turn = floor_mod(member->turn, period);
        member->offset = offset;
        member->bytes = bytes;
        member->wide |= bytes / dtype_bytes(member->tensor->dtype) > INT32_MAX / 2;
    }
    return bytes;
}

int64_t allocate_caches(Plan *plan, const BufferList *by_birth, int64_t offset) {
    LIST(Ring) rings = {0};
    int64_t end = offset;
    FOR_EACH (entry, *by_birth) {
        Buffer *buffer = *entry;
        if (buffer->storage != STORAGE_CACHE)
            continue;
        if (buffer->stream_axis < 0) {
            buffer->offset = end;
            end += buffer->bytes;
            continue;
        }
        Ring *home = NULL;
        FOR_EACH (ring, rings)
            if (!home && can_follow(ring->members.items[ring->members.count - 1], buffer))
                home = ring;
        if (home)
            buffer->turn = turn_after(plan, home->members.items[home->members.count - 1], buffer);
        else
            PUSH(plan->cx, rings, (Ring){0});
        home = home ? home : &rings.items[rings.count - 1];
        PUSH(plan->cx, home->members, buffer);
    }
    FOR_EACH (ring, rings)
        end += allocate_ring(plan, ring, end);
    return end - offset;
}
