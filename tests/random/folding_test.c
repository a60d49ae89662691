/* Layers that fold into a convolution: less work, and the result of the whole-tensor reference. */
#include "rehearse.h"
#include "report/summary.h"
#include "specs.h"
#include "support.h"

typedef struct {
    const char *spec;
    bool backward;
    int64_t flops, columns;
    int convolution_launches, other_launches;
} Case;

static void plan_and_rehearse(Context *cx, void *data) {
    Case *c = data;
    Memory reference = memory_create(load_spec(cx, c->spec, c->backward), 1);
    interpret(&reference, PHASE_BACKWARD);
    Plan *plan = plan_build(load_spec(cx, c->spec, c->backward), &(PlanOptions){0});
    rehearse(plan, &reference, plan->calls);
    const Summary *summary = plan_summary(plan);
    for (int rank = 0; rank < plan->ranks; rank++)
        c->flops += summary->costs[rank].flops;
    FOR_EACH (task, plan->tasks) {
        bool convolves = (*task)->node.kind == NODE_CONTRACT;
        c->convolution_launches += convolves;
        c->columns += convolves ? (*task)->node.vars[(*task)->channel].size : 0;
        c->other_launches += !convolves && (*task)->node.phase == PHASE_FORWARD;
    }
}

static Case run(Context *cx, const char *ranks, const char *layers, bool backward) {
    Case c = {.spec = format(cx,
                             "inputs: {x: {axes: NHWC, shape: [1, 5, 3, 8]}}\n"
                             "parallel: {%s}\nlayers: [%s]\n",
                             ranks, layers),
              .backward = backward};
    if (!context_try(cx, plan_and_rehearse, &c))
        fail_msg("%s\n%s", c.spec, context_error(cx));
    return c;
}

static void assert_taps(Context *cx, const char *factors, const char *keys, int64_t outputs,
                        int64_t taps) {
    static const char *const meshes[] = {"ranks: 1", "ranks: 4, chunk_dim: H",
                                         "ranks: [2, 2], chunk_dim: [H, W]"};
    const char *layers = format(
        cx, "{op: upsample, scale_factor: %s}, {name: it, op: conv2d, out_channels: 2, %s}, tanh",
        factors, keys);
    for (int i = 0; i < COUNT_OF(meshes); i++)
        assert_int_equal(run(cx, meshes[i], layers, false).flops, 2 * outputs * taps * 8 * 2);
    run(cx, meshes[1], layers, true);
}

static void test_upsampling_leaves_fewer_taps(void **state) {
    assert_taps(*state, "2", "kernel_size: 3, padding: 1", 60, 4);
    assert_taps(*state, "2", "kernel_size: 3, padding: 1, padding_mode: replicate", 60, 4);
    assert_taps(*state, "2", "kernel_size: 3, padding: 1, padding_mode: circular", 60, 4);
    assert_taps(*state, "2", "kernel_size: 3, padding: [[2, 0], [0, 2]]", 60, 4);
    assert_taps(*state, "2", "kernel_size: 3", 32, 4);
    assert_taps(*state, "2", "kernel_size: 5, padding: 2", 60, 9);
    assert_taps(*state, "[3, 1]", "kernel_size: [4, 3], padding: same", 45, 6);
}

static void test_other_windows_stay_as_they_are(void **state) {
    assert_taps(*state, "2", "kernel_size: 3, padding: 1, padding_mode: reflect", 60, 9);
    assert_taps(*state, "2", "kernel_size: 3, padding: 2, dilation: 2", 60, 9);
    assert_taps(*state, "2", "kernel_size: 2, padding: same", 60, 4);
    assert_taps(*state, "3", "kernel_size: 3, padding: 1", 135, 9);
}

static void plan_on_a_slow_gpu(Context *cx, void *data) {
    Memory reference = memory_create(load_spec(cx, data, false), 1);
    interpret(&reference, PHASE_FORWARD);
    Plan *plan = plan_build(load_spec(cx, data, false), &(PlanOptions){.target.gpu = "1e-7,1e3"});
    rehearse(plan, &reference, 0);
}

/* Of all its variables, the phases would share the work out best. */
static void test_repeated_work_is_not_split_by_phases(void **state) {
    char spec[] = "inputs: {x: {axes: NHWC, shape: [1, 2, 3, 8]}}\n"
                  "parallel: {ranks: 4, chunk_dim: C}\n"
                  "layers: [{name: a, op: rms_norm}, {op: upsample, scale_factor: 2},\n"
                  "  {name: it, op: conv2d, kernel_size: 3, padding: 1}, {op: softmax, dim: W}]\n";
    if (!context_try(*state, plan_on_a_slow_gpu, spec))
        fail_msg("%s", context_error(*state));
}

static void test_upsampling_through_f32_still_folds(void **state) {
    Case c = {.spec = "dtype: bf16\ninputs: {x: {axes: NHWC, shape: [1, 5, 3, 8]}}\n"
                      "layers: [{op: upsample, scale_factor: 2, dtype: f32},\n"
                      "  {op: formula, value: round_bf16(x)},\n"
                      "  {name: it, op: conv2d, kernel_size: 3, padding: 1}]\n"};
    if (!context_try(*state, plan_and_rehearse, &c))
        fail_msg("%s", context_error(*state));
    assert_int_equal(c.flops, 2 * 60 * 4 * 8 * 8);
}

static int passes_of_joining(Context *cx, const char *parts) {
    const char *layers = format(cx,
                                "{name: first, op: slice, dim: H, stop: 1}, "
                                "{name: twice, op: upsample, scale_factor: 2, over: H}, "
                                "{name: last, op: slice, from: x, dim: H, start: 4}, "
                                "{op: concat, from: [%s], dim: H}, "
                                "{name: it, op: conv2d, kernel_size: [3, 1]}",
                                parts);
    run(cx, "ranks: 3, chunk_dim: H", layers, true);
    return run(cx, "ranks: 3, chunk_dim: H", layers, false).other_launches;
}

static void test_repeated_edges_are_padding(void **state) {
    assert_int_equal(passes_of_joining(*state, "first, first, x"), 0);
    assert_int_equal(passes_of_joining(*state, "twice, x, last"), 0);
    assert_int_equal(passes_of_joining(*state, "last, last, last"), 0);
    assert_int_equal(passes_of_joining(*state, "last, x, first"), 1);
    assert_int_equal(passes_of_joining(*state, "x, x"), 1);
}

static int passes_after_doubling(Context *cx, const char *top, const char *window, int factor) {
    Case c = {.spec =
                  format(cx,
                         "dtype: bf16\ninputs: {x: {axes: NTHWC, shape: [1, 5, 3, 2, 8]}}\n%s\n"
                         "layers: [{name: before, op: conv2d, kernel_size: 1},\n"
                         "  {name: first, op: slice, dim: T, stop: 1},\n"
                         "  {op: slice, from: before, dim: T, start: 1},\n"
                         "  {name: time, op: conv3d, out_channels: C * %d, %s},\n"
                         "  {name: rest, op: depth_to_space, factor: {T: %d}, order: TC},\n"
                         "  {op: concat, from: [first, rest], dim: T},\n"
                         "  {name: it, op: conv3d, kernel_size: 3, padding: 1, causal: true}]\n",
                         top, factor, window, factor)};
    if (!context_try(cx, plan_and_rehearse, &c))
        fail_msg("%s\n%s", c.spec, context_error(cx));
    return c.other_launches;
}

/* A window that looks ahead would hold the first frame back. */
static void test_a_first_frame_joins_the_product_of_the_others(void **state) {
    static const char *const tops[] = {
        "", "parallel: {ranks: 3, chunk_dim: T}", "stream: {axis: T, first: 1, step: 2}",
        "stream: {axis: T, first: 3, step: 1}\nparallel: {ranks: [2, 2], chunk_dim: [H, W]}"};
    const char *causal = "kernel_size: [3, 1, 1], causal: true";
    const char *centred = "kernel_size: [3, 1, 1], padding: [1, 0, 0]";
    for (int i = 0; i < COUNT_OF(tops); i++)
        for (int factor = 2; factor <= 3; factor++)
            assert_int_equal(passes_after_doubling(*state, tops[i], causal, factor),
                             passes_after_doubling(*state, tops[i], centred, factor) - 1);
}

static void test_batch_norm_joins_its_convolution(void **state) {
    const char *layers =
        "{name: it, op: conv2d, kernel_size: 3, padding: 1}, {name: norm, op: batch_norm}, relu";
    Case c = run(*state, "ranks: 2, chunk_dim: H", layers, false);
    assert_int_equal(c.convolution_launches, 1);
    assert_int_equal(c.other_launches, 0);
    run(*state, "ranks: 2, chunk_dim: H", layers, true);
}

static void test_a_narrow_convolution_reads_each_frame_once(void **state) {
    static const char *const settings[] = {
        "parallel: {ranks: 2, chunk_dim: H}\nstream: {axis: T, first: 1, step: 2}",
        "parallel: {ranks: 3, chunk_dim: T}"};
    static const char *const paddings[] = {"causal: true", "causal: true, padding_mode: replicate",
                                           "dilation: [2, 1, 1], causal: true", "causal: false"};
    for (int i = 0; i < COUNT_OF(settings) * COUNT_OF(paddings); i++) {
        Case c = {.spec =
                      format(*state,
                             "inputs: {x: {axes: NTHWC, shape: [1, 5, 3, 2, 32]}}\n%s\n"
                             "layers: [{name: it, op: conv3d, out_channels: 3, kernel_size: 3, "
                             "padding: 1, %s}, tanh]\n",
                             settings[i % COUNT_OF(settings)], paddings[i / COUNT_OF(settings)])};
        if (!context_try(*state, plan_and_rehearse, &c))
            fail_msg("%s\n%s", c.spec, context_error(*state));
        assert_int_equal(c.columns, 9);
        assert_int_equal(c.flops, 2 * 30 * 27 * 32 * 3);
    }
}

static Case run_narrow(Context *cx, int frames, int depth, int channels, const char *setting) {
    Case c = {.spec = format(cx,
                             "inputs: {x: {axes: NTHWC, shape: [1, %d, 2, 1, %d]}}\n%s\n"
                             "layers: [{name: it, op: conv3d, out_channels: %d, kernel_size: 3, "
                             "padding: 1, causal: true}]\n",
                             frames, depth, setting, channels)};
    if (!context_try(cx, plan_and_rehearse, &c))
        fail_msg("%s\n%s", c.spec, context_error(cx));
    return c;
}

/* With one column, only a third of the taps along W meet data. */
static void test_twelve_channels_are_spread_in_whole_vectors(void **state) {
    Case c = run_narrow(*state, 3, 192, 12,
                        "parallel: {ranks: 2, chunk_dim: H}\nstream: {axis: T, step: 1}");
    assert_int_equal(c.columns, 48);
    assert_int_equal(c.flops, 2 * 6 * 9 * 192 * 12);
    assert_int_equal(run_narrow(*state, 3, 64, 12, "").columns, 12);
}

static void test_a_picture_is_trimmed_and_not_spread(void **state) {
    Case c = run_narrow(*state, 1, 32, 3, "");
    assert_int_equal(c.columns, 3);
    assert_int_equal(c.flops, 2 * 2 * 3 * 32 * 3);
}

static void test_taps_that_read_one_picture_are_added_up(void **state) {
    static const char *const before[] = {"identity", "{op: upsample, scale_factor: 2, over: HW}"};
    static const int products[] = {6 * 9, 24 * 4};
    for (int i = 0; i < 2 * COUNT_OF(before); i++) {
        Case c = {.spec = format(*state,
                                 "inputs: {x: {axes: NTHWC, shape: [1, 1, 3, 2, 8]}}\n"
                                 "parallel: {ranks: 2, chunk_dim: H}\n"
                                 "layers: [%s, {name: it, op: conv3d, kernel_size: 3, padding: 1, "
                                 "causal: true, padding_mode: replicate}]\n",
                                 before[i / 2]),
                  .backward = i % 2};
        if (!context_try(*state, plan_and_rehearse, &c))
            fail_msg("%s\n%s", c.spec, context_error(*state));
        assert_true(c.backward || c.flops == 2 * products[i / 2] * 8 * 8);
    }
}

static void test_taps_that_never_meet_data_are_dropped(void **state) {
    static const struct {
        const char *layers;
        int taps;
    } cases[] = {{"{name: it, op: conv2d, kernel_size: 3, dilation: 4, padding: 4}", 3},
                 {"{op: pad, padding: {W: 4}}, {name: it, op: conv2d, kernel_size: [1, 9]}", 5}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Case c = run(*state, "ranks: 2, chunk_dim: H", cases[i].layers, false);
        assert_int_equal(c.flops, 2 * 15 * cases[i].taps * 8 * 8);
        run(*state, "ranks: 2, chunk_dim: W", cases[i].layers, true);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SPEC_TEST(test_upsampling_leaves_fewer_taps),
        SPEC_TEST(test_other_windows_stay_as_they_are),
        SPEC_TEST(test_repeated_work_is_not_split_by_phases),
        SPEC_TEST(test_upsampling_through_f32_still_folds),
        SPEC_TEST(test_repeated_edges_are_padding),
        SPEC_TEST(test_a_first_frame_joins_the_product_of_the_others),
        SPEC_TEST(test_batch_norm_joins_its_convolution),
        SPEC_TEST(test_a_narrow_convolution_reads_each_frame_once),
        SPEC_TEST(test_twelve_channels_are_spread_in_whole_vectors),
        SPEC_TEST(test_a_picture_is_trimmed_and_not_spread),
        SPEC_TEST(test_taps_that_read_one_picture_are_added_up),
        SPEC_TEST(test_taps_that_never_meet_data_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
