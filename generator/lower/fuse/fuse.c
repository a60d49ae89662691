/* The order of fusion's rounds, and the questions that several of them ask of a task. */
#include "lower/fuse/fuse.h"

bool is_unhinted_map(const Task *task) {
    return task && task->node.kind == NODE_MAP && task->node.hint.kind == HINT_NONE;
}

bool has_check(Context *cx, const Task *task) {
    return exprs_have(node_exprs(cx, &task->node), expr_is_check);
}

bool may_sum_rows(const Task *task) {
    return task->node.hint.kind == HINT_NONE && !task_is_f64(task);
}

void add_layers(Context *cx, Task *task, const Task *from) {
    FOR_EACH (layer, from->layers)
        PUSH_ONCE(cx, task->layers, *layer);
}

void fuse_tasks(Plan *plan) {
    void (*const rounds[])(Plan *) = {reveal_views, inline_views,     sink_maps,
                                      inline_maps,  merge_equal_maps, fold_first_frames};
    for (int round = 0; round < COUNT_OF(rounds); round++) {
        rounds[round](plan);
        drop_dead_tasks(plan);
    }
}
