#include "plan/passes.h"

int64_t correlation_parts(const Plan *plan, const Task *task) {
    return plan && task;
}

void tile_correlation(Plan *plan, Task *task) {
    (void)plan;
    task->tiling = (Tiling){.threads = 128, .flat_tile = 64};
}
