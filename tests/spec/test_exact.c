/* Where whole numbers are checked, and where they need not be. */
#include "support.h"

typedef struct {
    const char *layers;
    int64_t least_limit; /* of its checks of whole numbers; 0 if it has none */
} Case;

static const Graph *load(Context *cx, const char *layers) {
    return load_text(cx,
                     format(cx,
                            "dtype: bf16\n"
                            "inputs:\n"
                            "  ids: {axes: NS, shape: [2, 5000], dtype: i64}\n"
                            "  mask: {axes: NS, shape: [2, 5000], dtype: bool}\n"
                            "  x: {axes: NSC, shape: [2, 5000, 8]}\n"
                            "layers: [%s]\n",
                            layers),
                     NULL);
}

static void assert_limits(Context *cx, const Case *cases, int count) {
    for (const Case *test = cases; test < cases + count; test++) {
        int64_t least = 0;
        const Graph *graph = load(cx, test->layers);
        FOR_EACH (check, graph->checks)
            if (check->kind == SP_CHECK_WHOLE && (!least || check->limit < least))
                least = check->limit;
        if (least != test->least_limit)
            fail_msg("%s checks against %d", test->layers, (int)least);
    }
}

static void what_could_be_wrong_is_checked(void **state) {
    enum { F32 = MAX_EXACT_INTEGER };
    static const Case cases[] = {
        {"identity", F32},
        {"{op: slice, dim: S, stop: 2}", F32},
        {"{op: formula, value: x % 7}", F32},
        {"{op: formula, value: x - 16777216}", F32},
        {"{op: formula, value: x == y, from: [ids, ids], dtype: bool}", F32},
        {"{op: formula, value: (position(S) * position(S)) % 9}", F32},
        {"{op: formula, value: (x * 1000000007) % 9, from: mask}", F32},
        {"{op: relu, from: x, dtype: i32}", F32},
        {"{op: add, value: 1}, {op: identity, dtype: i64}", 256},
        {"{op: add, value: 1, dtype: f16}, {op: sub, value: 2000, dtype: i64}", 2048},
        {"{op: sum, from: mask, over: S}, {op: identity, dtype: i64}", 256},
        {"{op: identity, dtype: bf16}, {op: identity, dtype: f32}, "
         "{name: e, op: embedding, num_embeddings: 999, embedding_dim: 1}",
         256},
    };
    assert_limits(*state, cases, COUNT_OF(cases));
}

static void what_is_small_or_meant_as_a_float_is_not(void **state) {
    static const Case cases[] = {
        {"{op: identity, dtype: f32}, {op: add, value: 1}", 0},
        {"{op: identity, dtype: bf16}, {op: formula, value: x > 500, dtype: bool}", 0},
        {"{op: mul, value: 0.001}", 0},
        {"{op: formula, value: x == 50256, dtype: bool}", 0},
        {"{op: formula, value: (1 - x) * -1e9 + (1 - x) * -1e9, from: mask}", 0},
        {"{op: formula, value: (position(S) - position(N)) % 9, dtype: i64}", 0},
        {"{op: cumsum, from: mask, dim: S, dtype: i64}", 0},
        {"{op: sum, from: mask, over: N}, {op: identity, dtype: i64}", 0},
        {"{name: e, op: embedding, num_embeddings: 999, embedding_dim: 1}", 0},
        {"{op: attention, from: [x, x, x], key_mask: ids}", 0},
        {"{name: n, op: slice, dim: S, stop: 2}, {op: attention, from: [x, x, x], lengths: n}", 0},
    };
    assert_limits(*state, cases, COUNT_OF(cases));
}

/* The simulator's powers are exact as they are, so only the graph can show this. */
static void a_whole_power_is_rounded_from_f64(void **state) {
    const Node *power = load(*state, "{op: formula, value: 3 ** x, dtype: i64}")->nodes.items[0];
    assert_true(power->wide);
    assert_int_equal(power->stores[0].value->args[2]->kind, EXPR_RINT);
    assert_false(load(*state, "{op: formula, value: 3 ** x}")->nodes.items[0]->wide);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SPEC_TEST(what_could_be_wrong_is_checked),
        SPEC_TEST(a_whole_power_is_rounded_from_f64),
        SPEC_TEST(what_is_small_or_meant_as_a_float_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
