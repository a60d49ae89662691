/* The clocks of streams, and what they keep. */
#include "planning.h"

enum { FRAME_BYTES = 8 * 8 * 4 };

static const char *stream_spec(Context *cx, int first, int step, int calls, const char *layers) {
    return format(cx,
                  "inputs: {x: {axes: TWC, shape: [%d, 8, 8]}}\n"
                  "stream: {axis: T, first: %d, step: %d}\n"
                  "layers: [%s]\n",
                  first + step * (calls - 1), first, step, layers);
}

static Plan *plan_stream(Context *cx, int first, int step, int calls, const char *layers) {
    return plan_text(cx, stream_spec(cx, first, step, calls, layers));
}

/* How many positions the task has made after that many calls. */
static int64_t made(const Plan *plan, const char *label, int64_t calls) {
    return known_after(plan, task_named(plan, label)->stream.clock, calls);
}

static void test_strides_make_a_cycle(void **state) {
    Plan *plan =
        plan_stream(*state, 1, 2, 9,
                    "{name: a, op: conv1d, over: T, kernel_size: 3, stride: 3, causal: true},"
                    "{name: b, op: conv1d, over: T, kernel_size: 2, stride: 2}");
    assert_int_equal(plan->cycle, 3);
    for (int64_t calls = 1; calls < 1000; calls++) {
        int64_t after_a = (2 * calls - 2) / 3 + 1;
        assert_int_equal(made(plan, "a", calls), after_a);
        assert_int_equal(made(plan, "b", calls), after_a / 2);
    }
}

static void test_a_warm_up_may_take_thousands_of_calls(void **state) {
    Plan *plan =
        plan_stream(*state, 1, 1, 4,
                    "{name: a, op: conv1d, over: T, kernel_size: 2, dilation: 1 + 2 * i * 1000, "
                    "causal: true, repeat: 3}");
    assert_in_range(plan->rows - plan->cycle, 4001, 4002);
    assert_int_equal(plan->cycle, 1);
    assert_int_equal(made(plan, "a.2", 5000), 5000);
    const Buffer *slowest = input_of(plan, "a.2");
    assert_int_equal(slowest->stream.clock->known[plan->rows] - slowest->held.kept_from[plan->rows],
                     4001);
}

static void test_only_values_that_count_positions_end_a_stream(void **state) {
    static const struct {
        const char *layer;
        bool endless;
    } cases[] = {
        {"{op: formula, value: x + position(T)}", false},
        {"{op: formula, value: x + position(W)}", true},
        {"{name: n, op: group_norm, num_groups: 2, segments: {T: [3, 2]}}", true},
        {"{op: slice, dim: T, start: 1, step: 3}", true},
        {"{name: k, op: rename, axes: TLC}, {op: matmul, from: [x, k]}", true},
        {"{op: index_select, from: [x, x], dim: W}", true},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(plan_stream(*state, 3, 2, 9, cases[i].layer)->graph.stream.endless,
                         cases[i].endless);
}

static void test_a_branch_may_be_empty_at_first(void **state) {
    Plan *plan =
        plan_stream(*state, 1, 1, 9, "{op: slice, dim: T, start: 5}, {name: late, op: linear}");
    assert_int_equal(made(plan, "late", 5), 0);
    assert_int_equal(made(plan, "late", 6), 1);
    assert_int_equal(plan->cache_bytes, 0);
}

/* Of each two neighbours one is read while the other is written, so there are two wheels. */
static void test_layers_share_wheels(void **state) {
    const char *layers = "{name: a, op: conv1d, over: T, kernel_size: 3, causal: true, repeat: 10}";
    Plan *plan = plan_stream(*state, 4, 4, 3, layers);
    assert_int_equal(input_of(plan, "a.1")->memory.offset, input_of(plan, "a.3")->memory.offset);
    assert_int_equal(plan->cache_bytes, (2 * 10 + 2 * 4) * FRAME_BYTES);
    assert_int_equal(plan_memory_bytes(plan_stream(*state, 4, 4, 300, layers)),
                     plan_memory_bytes(plan));
}

static void test_a_first_frame_that_stays_in_use_is_stored_apart(void **state) {
    Plan *plan = plan_stream(
        *state, 2, 2, 9, "{name: head, op: slice, dim: T, stop: 1}, {op: sub, from: [x, head]}");
    assert_int_equal(plan->cycle, 1);
    assert_int_equal(plan->cache_bytes, FRAME_BYTES);
}

/* The padding is done with at once, but the convolution that it is fused into is not. */
static void test_the_warm_up_outlasts_a_fused_padding(void **state) {
    Plan *plan = plan_stream(*state, 1, 1, 9,
                             "{op: pad, padding: {T: [4, 0]}, padding_mode: replicate},"
                             "{name: a, op: conv1d, over: T, kernel_size: 5}");
    assert_int_equal(plan->rows - plan->cycle, 4);
}

static void test_any_factor_can_be_streamed(void **state) {
    Plan *plan = plan_stream(*state, 1, 1, 2,
                             "{op: upsample, over: T, scale_factor: 2 ** 20}, {name: a, op: tanh}");
    assert_int_equal(made(plan, "a", 3), 3 << 20);
}

/* The sum waits for the pooled branch under a step of 1, but not under one of 2. */
static void test_fusion_does_not_depend_on_the_step(void **state) {
    const char *layers = "{op: max_pool1d, over: T, kernel_size: 2},"
                         "{name: late, op: upsample, over: T, scale_factor: 2},"
                         "{name: a, from: x, op: linear}, {op: add, from: [a, late]}";
    for (int step = 1; step <= 2; step++)
        assert_string_equal(
            task_ops(*state, task_named(plan_stream(*state, step, step, 8, layers), "a")),
            "linear");
}

static void test_idle_phases_settle(void **state) {
    Plan *plan = plan_stream(*state, 1, 1, 4,
                             "{name: a, op: conv_transpose1d, over: T, kernel_size: 2, stride: 3, "
                             "dilation: 2}");
    assert_true(plan->cycle == 1 && plan->rows < 5);
}

/* One more step would leave the pooled length at 1, so only the planner can tell. */
static void test_a_stream_ends_where_it_would_outrun_an_operand(void **state) {
    Plan *plan = plan_stream(*state, 1, 1, 2,
                             "{name: pooled, op: max_pool1d, over: T, kernel_size: 2},"
                             "{name: head, op: slice, dim: T, stop: 1},"
                             "{op: mul, from: [head, pooled]}");
    assert_int_equal(plan->cycle, 0);
    assert_int_equal(plan->rows, 2);
}

static void test_a_cropped_transposed_convolution_does_not_lag(void **state) {
    Plan *plan = plan_stream(*state, 4, 4, 3,
                             "{op: conv_transpose1d, name: up, over: T, kernel_size: 4, stride: 2},"
                             "{op: pad, padding: {T: [0, -2]}}, {name: a, op: linear}");
    assert_int_equal(plan->finish.rounds, 0);
    assert_int_equal(made(plan, "a", 100), 800);
}

static void test_the_rest_takes_rounds_and_no_more_memory(void **state) {
#define DILATED "{name: a, op: conv1d, over: T, kernel_size: 3, dilation: 5, "
    Plan *ahead = plan_stream(*state, 2, 2, 9, DILATED "padding: same}");
    Plan *causal = plan_stream(*state, 2, 2, 9, DILATED "causal: true}");
    assert_int_equal(made(ahead, "a", 100), 195);
    assert_int_equal(length_after(ahead, task_named(ahead, "a")->stream.clock, 100), 200);
    assert_int_equal(ahead->finish.rounds, 3);
    assert_int_equal(plan_memory_bytes(ahead), plan_memory_bytes(causal));
}

static void test_a_stream_that_cannot_go_on_gives_all_in_its_last_call(void **state) {
    Plan *plan = plan_stream(*state, 2, 2, 3,
                             "{op: tanh, if: T > 6},"
                             "{name: a, op: conv1d, over: T, kernel_size: 3, padding: 1}");
    assert_true(made(plan, "a", 2) == 3 && made(plan, "a", 3) == 6);
    assert_true(plan->finish.rounds == 0 && plan->finish.least_calls == 3);
}

static void test_what_needs_all_of_the_stream_is_refused(void **state) {
    static const char *const cases[][2] = {
        {"op: pad, padding: {T: [1, 0]}, padding_mode: circular", "it needs the stream's end"},
        {"op: concat, from: [x, x], dim: T", "it needs the stream's end"},
        {"op: slice, dim: T, start: -100", "from the stream's end"},
        {"op: mean, over: T", "unbounded history"},
        {"op: attention, from: [x, x, x], causal: T", "unbounded history"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *spec =
            stream_spec(*state, 2, 2, 3, format(*state, "{name: it, %s}", cases[i][0]));
        assert_plan_refused(*state, spec, "'it' cannot be streamed along T");
        assert_plan_refused(*state, spec, cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SPEC_TEST(test_strides_make_a_cycle),
        SPEC_TEST(test_a_warm_up_may_take_thousands_of_calls),
        SPEC_TEST(test_only_values_that_count_positions_end_a_stream),
        SPEC_TEST(test_a_branch_may_be_empty_at_first),
        SPEC_TEST(test_layers_share_wheels),
        SPEC_TEST(test_a_first_frame_that_stays_in_use_is_stored_apart),
        SPEC_TEST(test_the_warm_up_outlasts_a_fused_padding),
        SPEC_TEST(test_any_factor_can_be_streamed),
        SPEC_TEST(test_fusion_does_not_depend_on_the_step),
        SPEC_TEST(test_idle_phases_settle),
        SPEC_TEST(test_a_stream_ends_where_it_would_outrun_an_operand),
        SPEC_TEST(test_a_cropped_transposed_convolution_does_not_lag),
        SPEC_TEST(test_the_rest_takes_rounds_and_no_more_memory),
        SPEC_TEST(test_a_stream_that_cannot_go_on_gives_all_in_its_last_call),
        SPEC_TEST(test_what_needs_all_of_the_stream_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
