/* Each collective alone, on values that name their places: a round trip would hide a scramble. */
#include "groups.h"

static const sp_dtype movable[] = {SP_F32, SP_BF16, SP_I64, SP_F16, SP_I8, SP_I32, SP_F64};
static const sp_dtype summable[] = {SP_F32, SP_F16, SP_BF16};

static void check_shard(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    sp_view in = upload(&c->whole, c->dtype, c->strided_in);
    sp_view out = blank(&part, c->dtype, c->strided_out);
    assert_ok(sp_shard(c->comm, &in, &out, c->split, c->stream));
    assert_result(c, &out, &part);
}

static void check_gather(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    sp_view in = upload(&part, c->dtype, c->strided_in);
    sp_view out = blank(&c->whole, c->dtype, c->strided_out);
    assert_ok(sp_gather(c->comm, &in, &out, c->split, c->stream));
    assert_result(c, &out, &c->whole);
}

static void check_all_gather_with_padding(const Case *c) {
    sp_span all = {.size = c->whole.shape[(c->split.dim + DIMS) % DIMS]};
    assert_ok(sp_split_padding(c->split, all.size, c->ranks, &all.padding));
    Array part = part_of(c, &c->whole, c->split);
    Array padded = array_window(&c->whole, c->split.dim, all, false, c->split.pad_value);
    sp_view in = upload(&part, c->dtype, c->strided_in);
    sp_view out = blank(&padded, c->dtype, c->strided_out);
    assert_ok(sp_all_gather(c->comm, &in, &out, c->split, c->stream));
    assert_result(c, &out, &padded);
}

static void check_reduce_scatter(const Case *c) {
    Array term = term_of(c, c->rank), sum = sum_of_terms(c, 1), part = part_of(c, &sum, c->split);
    sp_view in = upload(&term, c->dtype, c->strided_in);
    sp_view out = blank(&part, c->dtype, c->strided_out);
    assert_ok(sp_reduce_scatter(c->comm, &in, &out, c->split, c->stream));
    assert_result(c, &out, &part);
}

static void check_all_to_all(const Case *c) {
    sp_split scatter = {.dim = (c->split.dim + DIMS + 2) % DIMS, .pad_value = -2};
    scatter.mode = c->strided_in ? SP_SPLIT_PADDED : SP_SPLIT_BALANCED;
    Array before = part_of(c, &c->whole, c->split), after = part_of(c, &c->whole, scatter);
    sp_view in = upload(&before, c->dtype, c->strided_in);
    sp_view out = blank(&after, c->dtype, c->strided_out);
    assert_ok(sp_all_to_all(c->comm, &in, &out, scatter, c->split, c->stream));
    assert_result(c, &out, &after);
}

static void check_halo(const Case *c, int64_t before, int64_t after, bool periodic) {
    sp_halo halo = {c->split, c->whole.shape[(c->split.dim + DIMS) % DIMS], before, after,
                    periodic};
    sp_span span = span_of(c, &c->whole, c->split);
    span.offset -= before;
    span.size += before + after;
    Array part = part_of(c, &c->whole, c->split);
    Array extended = array_window(&c->whole, c->split.dim, span, periodic, c->split.pad_value);
    sp_view in = upload(&part, c->dtype, c->strided_in);
    sp_view out = blank(&extended, c->dtype, c->strided_out);
    assert_ok(sp_halo_exchange(c->comm, &in, &out, halo, c->stream));
    assert_result(c, &out, &extended);
}

static void check_halos(const Case *c) {
    check_halo(c, 1, 4, false);
    check_halo(c, 9, 1, true);
}

/* The input is made on the stream, and the output used there, with nothing but the request to
 * order them against the gather. */
static void check_request(const Case *c) {
    sp_request *request;
    assert_ok(sp_request_create(&request));
    Array part = part_of(c, &c->whole, c->split);
    for (int use = 0; use < 2; use++) {
        sp_view source = upload(&c->whole, c->dtype, false), in = blank(&part, c->dtype, true);
        sp_view out = blank(&c->whole, c->dtype, true), copy = blank(&c->whole, c->dtype, false);
        assert_ok(sp_shard(c->comm, &source, &in, c->split, c->stream));
        assert_ok(sp_request_start(request, c->stream));
        assert_ok(sp_all_gather(c->comm, &in, &out, c->split, sp_request_stream(request)));
        assert_ok(sp_request_wait(request, c->stream));
        assert_ok(sp_shard(NULL, &out, &copy, c->split, c->stream));
        assert_result(c, &copy, &c->whole);
    }
    sp_request_destroy(request);
}

static void check_capture(const Case *c) {
    if (sp_comm_transport(c->comm) == SP_TRANSPORT_STAGED)
        return;
    sp_split split = {.dim = 1, .mode = SP_SPLIT_PADDED, .pad_value = 5};
    Array term = term_of(c, c->rank), sum = sum_of_terms(c, 1), part = part_of(c, &sum, split);
    sp_view in = upload(&term, c->dtype, true), out = blank(&part, c->dtype, true);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    assert_cuda(cudaStreamBeginCapture(c->stream, cudaStreamCaptureModeGlobal));
    assert_ok(sp_reduce_scatter(c->comm, &in, &out, split, c->stream));
    assert_cuda(cudaStreamEndCapture(c->stream, &graph));
    assert_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (int launch = 0; launch < 2; launch++) {
        assert_cuda(cudaGraphLaunch(executable, c->stream));
        assert_result(c, &out, &part);
    }
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
}

static void check_refusals(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    sp_view whole = blank(&c->whole, SP_I32, false), mine = blank(&part, SP_I32, false);
    sp_view longer = mine, retyped = mine;
    longer.shape[1]++;
    retyped.dtype = SP_F32;
    assert_fails(sp_shard(c->comm, &whole, &mine, (sp_split){.dim = -5}, c->stream),
                 SP_ERROR_ARGUMENT, "no dim -5");
    assert_fails(sp_gather(c->comm, &longer, &whole, c->split, c->stream), SP_ERROR_ARGUMENT,
                 "positions of dim 1");
    assert_fails(sp_gather(c->comm, &retyped, &whole, c->split, c->stream), SP_ERROR_ARGUMENT,
                 "not views of one tensor");
    assert_fails(sp_reduce_scatter(c->comm, &whole, &mine, c->split, c->stream), SP_ERROR_ARGUMENT,
                 "not i32");
    assert_fails(sp_all_to_all(c->comm, &mine, &mine, c->split, c->split, c->stream),
                 SP_ERROR_ARGUMENT, "both scatter and gather");
    assert_false(sp_comm_aborted(c->comm));
}

TEST(shard) {
    check_cases(check_shard, movable, COUNT(movable));
}

TEST(gather_cuts_padding_off) {
    check_cases(check_gather, movable, COUNT(movable));
}

TEST(all_gather_can_keep_padding) {
    check_cases(check_all_gather_with_padding, movable, COUNT(movable));
}

TEST(reduce_scatter_sums_in_f32_in_rank_order) {
    check_cases(check_reduce_scatter, summable, COUNT(summable));
}

TEST(all_to_all_is_uneven_on_both_dims) {
    check_cases(check_all_to_all, movable, COUNT(movable));
}

TEST(halos_span_ranks_and_wrap_around) {
    check_cases(check_halos, movable, COUNT(movable));
}

TEST(a_request_is_ordered_at_its_start_and_its_wait) {
    check_groups(check_request);
}

TEST(a_collective_can_be_captured) {
    check_groups(check_capture);
}

TEST(views_that_do_not_fit_are_refused) {
    check_groups(check_refusals);
}

int run_collectives_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shard),
        cmocka_unit_test(gather_cuts_padding_off),
        cmocka_unit_test(all_gather_can_keep_padding),
        cmocka_unit_test(reduce_scatter_sums_in_f32_in_rank_order),
        cmocka_unit_test(all_to_all_is_uneven_on_both_dims),
        cmocka_unit_test(halos_span_ranks_and_wrap_around),
        cmocka_unit_test(a_request_is_ordered_at_its_start_and_its_wait),
        cmocka_unit_test(a_collective_can_be_captured),
        cmocka_unit_test(views_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
