/* The passes, in their order. */
#include <string.h>

#include "base/text.h"
#include "pipeline/pipeline.h"

#define PASS(function)                                                                             \
    { #function, function }

static const struct {
    const char *name;
    void (*run)(Plan *);
} passes[] = {
    /* lower/ */
    PASS(import_nodes),
    PASS(align_operands),
    PASS(pack_activations),
    PASS(spread_narrow_convolutions),
    PASS(time_stream),
    PASS(fuse_tasks),
    PASS(trim_taps),
    PASS(transform_convolutions),
    PASS(fold_upsampling),
    PASS(settle_stream),
    PASS(copy_fleeting_inputs),
    PASS(transpose_biases),
    PASS(pack_weights),
    PASS(bind_weights),
    PASS(round_operands),

    /* place/ */
    PASS(place_tasks),
    PASS(fit_to_readers),
    PASS(take_moments_early),
    PASS(split_long_sums),
    PASS(derive_moves),
    PASS(pair_maps),
    PASS(batch_small_layers),
    PASS(place_audits),
    PASS(find_kept_positions),
    PASS(join_transforms),

    /* schedule/, and kernels/ for the tiles */
    PASS(lay_out_buffers),
    PASS(join_in_place),
    PASS(tile_tasks),
    PASS(drop_needless_packers),
    PASS(order_tasks),
    PASS(schedule_steps),
    PASS(route_moves),
    PASS(stagger_exchanges),
    PASS(fill_waits),
    PASS(group_heads),
    PASS(bundle_messages),
    PASS(overlap_exchanges),
    PASS(skip_padded_taps),
    PASS(allocate_memory),
    PASS(verify_plan),
};

int pass_named(Context *cx, const char *name) {
    Text known = {.cx = cx};
    for (int i = 0; i < COUNT_OF(passes); i++) {
        if (!strcmp(passes[i].name, name))
            return i;
        text_join(&known, ", ", passes[i].name);
    }
    fail(cx, "there is no pass '%s'; the passes are %s", name, text_string(&known));
}

Plan *plan_until(const Graph *graph, const PlanOptions *options, Mesh mesh, int last_pass) {
    Plan *plan = plan_start(graph, options, mesh);
    for (int i = 0; i <= last_pass; i++)
        passes[i].run(plan);
    return plan;
}

Plan *plan_on_mesh(const Graph *graph, const PlanOptions *options, Mesh mesh) {
    PlanOptions tried = *options;
    Plan *plan = NULL;
    do {
        plan = plan_until(graph, &tried, mesh, COUNT_OF(passes) - 1);
        tried.tuning = tried.tuning ? tried.tuning->stricter(plan) : NULL;
    } while (tried.tuning);
    return plan;
}

static int last_of_a_draft(Context *cx) {
    return pass_named(cx, "tile_tasks");
}

Plan *plan_draft(const Graph *graph, const PlanOptions *options, Mesh mesh) {
    PlanOptions untuned = *options;
    untuned.tuning = NULL;
    return plan_until(graph, &untuned, mesh, last_of_a_draft(graph->cx));
}

Plan *plan_finish(const Graph *graph, const PlanOptions *options, Plan *draft) {
    if (options->tuning)
        return plan_on_mesh(graph, options, plan_mesh(draft));
    for (int i = last_of_a_draft(graph->cx) + 1; i < COUNT_OF(passes); i++)
        passes[i].run(draft);
    return draft;
}
