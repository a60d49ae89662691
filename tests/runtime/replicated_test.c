#include "groups.h"

static const sp_dtype summable[] = {SP_F32, SP_F16, SP_BF16};
static const sp_dtype movable[] = {SP_I8, SP_BF16, SP_F32};

static const struct {
    const char *name;
    sp_dtype dtype;
    int64_t shape[DIMS];
} parameters[] = {
    {"norm.weight", SP_F32, {1, 1, 1, 5}}, {"conv.weight", SP_BF16, {4, 3, 3, 3}},
    {"norm.bias", SP_F32, {1, 5, 1, 1}},   {"head.weight", SP_F32, {2, 1, 7, 3}},
    {"conv.bias", SP_BF16, {1, 1, 1, 4}},
};
enum { PARAMETERS = COUNT(parameters) };

static void check_all_reduce(const Case *c) {
    Array term = term_of(c, c->rank), sum = sum_of_terms(c, 1);
    sp_view tensor = upload(&term, c->dtype, c->strided_in);
    assert_ok(sp_all_reduce(c->comm, &tensor, c->stream));
    assert_result(c, &tensor, &sum);
}

/* Whether a view is strided is each rank's own affair. */
static void check_broadcast(const Case *c) {
    int root = c->ranks - 1;
    bool strided = c->rank % 2 ? c->strided_in : c->strided_out;
    sp_view tensor = (c->rank == root ? upload : blank)(&c->whole, c->dtype, strided);
    assert_ok(sp_broadcast(c->comm, &tensor, root, c->stream));
    assert_result(c, &tensor, &c->whole);
}

/* Each rank lists the parameters in another order. */
static Case parameter_case(const Case *c, int position, const char **name) {
    int p = (position + c->rank) % PARAMETERS;
    Case own = *c;
    own.whole = array_indexed(parameters[p].shape);
    own.dtype = parameters[p].dtype;
    *name = parameters[p].name;
    return own;
}

static void upload_parameters(const Case *c, sp_named_view *views) {
    for (int i = 0; i < PARAMETERS; i++) {
        Case own = parameter_case(c, i, &views[i].name);
        Array term = term_of(&own, c->rank);
        views[i].view = upload(&term, own.dtype, i % 2);
    }
}

static void check_broadcast_parameters(const Case *c) {
    sp_named_view views[PARAMETERS];
    upload_parameters(c, views);
    assert_ok(sp_broadcast_parameters(c->comm, views, PARAMETERS, c->stream));
    for (int i = 0; i < PARAMETERS; i++) {
        Case own = parameter_case(c, i, &views[i].name);
        Array first = term_of(&own, 0);
        assert_result(c, &views[i].view, &first);
    }
}

static void check_all_reduce_gradients(const Case *c) {
    sp_named_view views[PARAMETERS];
    upload_parameters(c, views);
    assert_ok(sp_all_reduce_gradients(c->comm, views, PARAMETERS, 0.3f, c->stream));
    for (int i = 0; i < PARAMETERS; i++) {
        Case own = parameter_case(c, i, &views[i].name);
        Array sum = sum_of_terms(&own, 0.3f);
        assert_result(c, &views[i].view, &sum);
    }
}

static void check_differing_sets(const Case *c) {
    sp_named_view views[PARAMETERS];
    upload_parameters(c, views);
    if (c->ranks > 1)
        assert_fails(sp_broadcast_parameters(c->comm, views, PARAMETERS - 1, c->stream),
                     SP_ERROR_MISMATCH, "different parameter names");
    if (c->rank == 0)
        views[1].name = views[0].name;
    assert_fails(sp_broadcast_parameters(c->comm, views, PARAMETERS, c->stream), SP_ERROR_ARGUMENT,
                 "two tensors 'norm.weight'");
}

TEST(all_reduce_sums_in_f32_in_rank_order) {
    check_cases(check_all_reduce, summable, COUNT(summable));
}

TEST(broadcast) {
    check_cases(check_broadcast, movable, COUNT(movable));
}

TEST(parameters_come_from_the_first_rank_by_name) {
    check_groups(check_broadcast_parameters);
}

TEST(gradients_are_summed_by_name) {
    check_groups(check_all_reduce_gradients);
}

TEST(sets_that_differ_fail_on_every_rank) {
    check_groups(check_differing_sets);
}

int run_replicated_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_reduce_sums_in_f32_in_rank_order),
        cmocka_unit_test(broadcast),
        cmocka_unit_test(parameters_come_from_the_first_rank_by_name),
        cmocka_unit_test(gradients_are_summed_by_name),
        cmocka_unit_test(sets_that_differ_fail_on_every_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
