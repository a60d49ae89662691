/* The transfers of a move: each non-empty intersection of what one rank needs with what another
 * owns. Along a mesh axis that does not cut the tensor, a rank stays with its own coordinate. */
#include "place/place.h"

/* The coordinates along one mesh axis that may own part of a span. */
typedef struct {
    int axis;      /* that it cuts, or -1 */
    int64_t *ends; /* how far the parts up to each reach */
} Owners;

static Owners list_owners(const Plan *plan, const Buffer *buffer, int mesh_axis) {
    Owners owners = {region_cut_axis(&buffer->place.owned, buffer->tensor->shape.rank, mesh_axis),
                     NULL};
    if (owners.axis < 0)
        return owners;
    const Cut *cut = buffer->place.owned.along[owners.axis];
    owners.ends = NEW_ARRAY(plan->cx, int64_t, cut->parts);
    for (int part = 0; part < cut->parts; part++)
        owners.ends[part] = max64(cut_span(cut, part).hi, part ? owners.ends[part - 1] : 0);
    return owners;
}

static int first_past(const int64_t *ends, int count, int64_t position) {
    int lo = 0;
    for (int hi = count; lo < hi;) {
        int middle = (lo + hi) / 2;
        if (ends[middle] > position)
            hi = middle;
        else
            lo = middle + 1;
    }
    return lo;
}

static Span candidates(const Plan *plan, const Move *move, Owners owners, int mesh_axis,
                       Coordinates to) {
    if (owners.axis < 0)
        return (Span){to.at[mesh_axis], to.at[mesh_axis] + 1};
    int parts = plan->mesh[mesh_axis];
    Span need = cut_hull_at(move->need.along[owners.axis], to);
    return (Span){first_past(owners.ends, parts, need.lo),
                  min64(first_past(owners.ends, parts, need.hi - 1) + 1, parts)};
}

static void measure(const Move *move, Coordinates from, Coordinates to, Transfer *transfer) {
    transfer->boxes = transfer->elements = 1;
    for (int axis = 0; axis < move->to->tensor->shape.rank; axis++) {
        if (axis == move->to->stream.axis)
            continue;
        Span owned = *cut_at(move->from->place.owned.along[axis], from);
        const Span *needed = cut_at(move->need.along[axis], to);
        int64_t boxes = 0;
        int64_t positions = 0;
        for (int i = 0; i < move->need.along[axis]->width; i++) {
            int64_t length = span_length(span_intersect(owned, needed[i]));
            boxes += length > 0;
            positions += length;
        }
        transfer->boxes *= boxes;
        transfer->elements *= positions;
    }
}

void visit_transfers(const Plan *plan, const Move *move, TransferVisitor *visit, void *data) {
    const Owners owners[] = {list_owners(plan, move->from, 0), list_owners(plan, move->from, 1)};
    for (int rank = 0; rank < plan->ranks; rank++) {
        Coordinates to = plan_coordinates(plan, rank);
        Span rows = candidates(plan, move, owners[0], 0, to);
        Span columns = candidates(plan, move, owners[1], 1, to);
        for (int row = (int)rows.lo; row < rows.hi; row++)
            for (int column = (int)columns.lo; column < columns.hi; column++) {
                Transfer transfer = {.from = row * plan->mesh[1] + column, .to = rank};
                measure(move, (Coordinates){{row, column}}, to, &transfer);
                if (transfer.boxes && (transfer.from != rank || move->from != move->to))
                    visit(&transfer, data);
            }
    }
}

static void tally(const Transfer *transfer, void *data) {
    Traffic *from = (Traffic *)data + transfer->from;
    Traffic *to = (Traffic *)data + transfer->to;
    if (from == to) {
        to->copied += transfer->elements;
        to->boxes_copied += transfer->boxes;
        return;
    }
    from->sent += transfer->elements;
    from->boxes_sent += transfer->boxes;
    to->received += transfer->elements;
    to->boxes_received += transfer->boxes;
    to->sources++;
}

const Traffic *move_traffic(Plan *plan, const Move *move) {
    int64_t key[3 + 2 * MAX_AXES] = {'t', move->from == move->to, move->to->stream.axis};
    for (int axis = 0; axis < move->to->tensor->shape.rank; axis++) {
        key[3 + 2 * axis] = (intptr_t)move->from->place.owned.along[axis];
        key[4 + 2 * axis] = (intptr_t)move->need.along[axis];
    }
    void **memo = plan_memo(plan, key, sizeof key);
    if (!*memo) {
        *memo = NEW_ARRAY(plan->cx, Traffic, plan->ranks);
        visit_transfers(plan, move, tally, *memo);
    }
    return *memo;
}
