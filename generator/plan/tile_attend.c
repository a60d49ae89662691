#include "plan/passes.h"

void tile_attention(Plan *plan, Task *task) {
    (void)plan;
    task->tiling = (Tiling){.threads = 128, .flat_tile = 64};
}
