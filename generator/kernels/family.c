/* The table of families, and which of them gets a task. */
#include <inttypes.h>

#include "kernels/kernel.h"

/* The most particular come first. */
#define FAMILIES(X)                                                                                \
    X(cublaslt)                                                                                    \
    X(contract_wgmma)                                                                              \
    X(linear_wgmma)                                                                                \
    X(correlate_wgmma)                                                                             \
    X(contract)                                                                                    \
    X(correlate)                                                                                   \
    X(attend_wgmma)                                                                                \
    X(attend)                                                                                      \
    X(audit)                                                                                       \
    X(transform)                                                                                   \
    X(reduce)                                                                                      \
    X(bisect)                                                                                      \
    X(collect)                                                                                     \
    X(map)

#define DECLARE(name) extern const Family name##_family;
#define ADDRESS(name) &name##_family,
FAMILIES(DECLARE)
static const Family *const families[] = {FAMILIES(ADDRESS)};

static int number_of(const Family *family) {
    int number = 0;
    while (families[number] != family)
        number++;
    return number;
}

static const Family *first_that_applies(const Plan *plan, const Task *task, int from) {
    for (int i = from; i < COUNT_OF(families); i++)
        if (families[i]->applies ? families[i]->applies(plan, task)
                                 : families[i]->primitive == task->node.kind)
            return families[i];
    fail(plan->cx, INTERNAL_ERROR ": no family of kernels takes '%s'", task_label(task));
}

static const Family *next_family(const Plan *plan, const Task *task, int from) {
    const Family *family = first_that_applies(plan, task, from);
    return plan->options.tuning ? plan->options.tuning->family(plan, task, family) : family;
}

/* The name that tuning tables know a task by, if it multiplies or transforms. Users keep those. */
static void name_for_tuning(Plan *plan, Task *task) {
    const Node *node = &task->node;
    task->tuning_name = NULL;
    if (!node->operand_count && !task->winograd.axes.count)
        return;
    Text name = {.cx = plan->cx};
    text_printf(&name, "%s: %s%s %s ", task_label(task),
                node->phase == PHASE_BACKWARD ? "backward " : "", primitive_name(node->kind),
                node_factors(node).name);
    for (int var = 0; var < node->var_count; var++)
        text_printf(&name, "%s%" PRId64, var ? "x" : "", node->vars[var].size);
    int *namesakes = RECALL(plan->cx, plan->answers.namesakes, text_string(&name), name.length);
    if (++*namesakes > 1)
        text_printf(&name, " #%d", *namesakes);
    task->tuning_name = text_string(&name);
}

const Family *choose_family(Plan *plan, Task *task) {
    if (!task->family) {
        name_for_tuning(plan, task);
        task->family = next_family(plan, task, 0);
    }
    return task->family;
}

void reconsider_family(Plan *plan, Task *task) {
    choose_family(plan, task);
    task->family = next_family(plan, task, 0);
}

void tile_task(Plan *plan, Task *task) {
    while (!choose_family(plan, task)->tile(plan, task))
        task->family = next_family(plan, task, number_of(task->family) + 1);
    if (plan->options.tuning)
        plan->options.tuning->retile(plan, task);
}

static void check_launch_limits(const Plan *plan, const Task *task) {
    for (int var = 0; var < task->node.var_count; var++)
        if (task->node.vars[var].size > MAX_POSITIONS)
            fail_in(plan->cx, task->node.origin, "'%s' has more than %d positions along one axis",
                    task_label(task), MAX_POSITIONS);
    Extents extents = task_extents(plan, task);
    if (task->family->write && tiling_blocks(task, &task->tiling, &extents) > INT32_MAX)
        fail_in(plan->cx, task->node.origin, "'%s' is too large for one launch; use more ranks",
                task_label(task));
}

static void note_obstacles(Plan *plan, const Task *task) {
    for (const Family *const *family = families; *family != task->family; family++) {
        const char *obstacle = (*family)->obstacle ? (*family)->obstacle(plan, task) : NULL;
        if (obstacle)
            graph_add_caveat(&plan->graph, task->node.origin, "run",
                             format(plan->cx, "on %s, not %s: %s", task->family->name,
                                    (*family)->name, obstacle));
    }
}

void tile_tasks(Plan *plan) {
    int offered[COUNT_OF(families)] = {0};
    int taken[COUNT_OF(families)] = {0};
    FOR_EACH (task, plan->tasks) {
        offered[number_of(choose_family(plan, *task))]++;
        tile_task(plan, *task);
        taken[number_of((*task)->family)]++;
        check_launch_limits(plan, *task);
        note_obstacles(plan, *task);
    }
    for (int i = 0; i < COUNT_OF(families); i++)
        if (families[i]->remark && taken[i])
            PUSH(plan->cx, plan->notes, families[i]->remark(plan, offered[i], taken[i]));
    note_caveats(plan);
    if (plan->options.tuning)
        plan->options.tuning->review(plan);
}
