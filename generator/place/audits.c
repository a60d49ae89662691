/* An audit looks at what its own rank has computed of a product's input, call by call. So it needs
 * no exchange, and runs while the product's halo travels. */
#include "place/place.h"

static void place_audit(Plan *plan, Task *audit) {
    const Access *read = audit->reads.items[AUDIT_INPUT];
    const Buffer *input = buffer_of(plan, read->tensor);
    for (int var = 0; var < audit->node.var_count; var++) {
        int axis = store_axis(read, var);
        audit->place.work.along[var] = axis < 0 ? cut_whole(plan->cx, audit->node.vars[var].size)
                                                : input->place.owned.along[axis];
    }
    audit->stream.var = store_var(read, input->stream.axis);
    audit->stream.clock = input->stream.clock;
}

void place_audits(Plan *plan) {
    TaskList tasks = plan_take_tasks(plan);
    FOR_EACH (task, tasks) {
        Task *audit = (*task)->winograd.audit;
        if (audit && (*task)->node.kind == NODE_CONTRACT) {
            place_audit(plan, audit);
            plan_append(plan, audit);
        }
        plan_append(plan, *task);
    }
}
