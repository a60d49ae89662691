/* Each backward is the adjoint of its forward: summed over ranks, <f(x), g> = <x, backward(g)>.
 * The values are small whole numbers, so both sides are exact. */
#include "groups.h"

static const sp_dtype dtypes[] = {SP_F32, SP_F16, SP_F32};

/* A tensor that is equal on all ranks may stand for one variable, and then counts once. */
typedef enum { PER_RANK, COUNTS_ONCE, COUNTS_ON_EACH } Kind;

typedef struct {
    Kind input, output;
    Array x, g;
    sp_view in, out, out_gradient, in_gradient;
    /* The forward pads with zero, to be linear; the backward must do so whatever it is given. */
    sp_split linear;
} Trial;

static Trial prepare(const Case *c, const Array *in, Kind input, const Array *out, Kind output) {
    Trial t = {.input = input, .output = output, .linear = c->split};
    t.linear.pad_value = 0;
    t.x = array_random(in, input == PER_RANK ? (uint64_t)c->rank + 10 : 1, 50, 1);
    /* Every group's size divides 12. */
    t.g = array_random(out, output == PER_RANK ? (uint64_t)c->rank + 20 : 2, 9, 12);
    t.in = upload(&t.x, c->dtype, c->strided_in);
    t.out = blank(out, c->dtype, c->strided_out);
    t.out_gradient = upload(&t.g, c->dtype, c->strided_in);
    t.in_gradient = blank(in, c->dtype, c->strided_out);
    return t;
}

static void assert_adjoint(const Case *c, const Trial *t) {
    Array y = result_of(c, &t->out), dx = result_of(c, &t->in_gradient);
    double sides[] = {array_dot(&y, &t->g), array_dot(&t->x, &dx)};
    MPI_Allreduce(MPI_IN_PLACE, sides, 2, MPI_DOUBLE, MPI_SUM, c->mpi);
    sides[0] /= t->output == COUNTS_ONCE ? c->ranks : 1;
    sides[1] /= t->input == COUNTS_ONCE ? c->ranks : 1;
    require(sides[0] == sides[1], "<f(x), g> = %g, but <x, backward(g)> = %g", sides[0], sides[1]);
}

static void check_shard(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    for (int divide = 0; divide < 2; divide++) {
        Trial t = prepare(c, &c->whole, divide ? COUNTS_ON_EACH : COUNTS_ONCE, &part, PER_RANK);
        assert_ok(sp_shard(c->comm, &t.in, &t.out, t.linear, c->stream));
        assert_ok(sp_shard_backward(c->comm, &t.out_gradient, &t.in_gradient, c->split, divide,
                                    c->stream));
        assert_adjoint(c, &t);
    }
}

static void check_gather_with(const Case *c, bool sum, bool multiply, Kind input, Kind output) {
    Array part = part_of(c, &c->whole, c->split);
    Trial t = prepare(c, &part, PER_RANK, &c->whole, output);
    t.input = input;
    assert_ok(sp_gather(c->comm, &t.in, &t.out, c->split, c->stream));
    assert_ok(sp_gather_backward(c->comm, &t.out_gradient, &t.in_gradient, c->split, sum, multiply,
                                 c->stream));
    assert_adjoint(c, &t);
}

static void check_gather(const Case *c) {
    check_gather_with(c, false, false, PER_RANK, COUNTS_ONCE);
    check_gather_with(c, false, true, PER_RANK, COUNTS_ON_EACH);
    check_gather_with(c, true, false, PER_RANK, PER_RANK);
    check_gather_with(c, true, true, COUNTS_ONCE, PER_RANK); /* undoes the multiplication */
}

static void check_all_gather(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    Trial t = prepare(c, &part, PER_RANK, &c->whole, PER_RANK);
    assert_ok(sp_all_gather(c->comm, &t.in, &t.out, c->split, c->stream));
    assert_ok(
        sp_all_gather_backward(c->comm, &t.out_gradient, &t.in_gradient, c->split, c->stream));
    assert_adjoint(c, &t);
}

static void check_reduce_scatter(const Case *c) {
    Array part = part_of(c, &c->whole, c->split);
    Trial t = prepare(c, &c->whole, PER_RANK, &part, PER_RANK);
    assert_ok(sp_reduce_scatter(c->comm, &t.in, &t.out, t.linear, c->stream));
    assert_ok(
        sp_reduce_scatter_backward(c->comm, &t.out_gradient, &t.in_gradient, c->split, c->stream));
    assert_adjoint(c, &t);
}

static void check_all_to_all(const Case *c) {
    sp_split scatter = {.dim = (c->split.dim + DIMS + 1) % DIMS, .mode = SP_SPLIT_PADDED};
    Array before = part_of(c, &c->whole, c->split), after = part_of(c, &c->whole, scatter);
    Trial t = prepare(c, &before, PER_RANK, &after, PER_RANK);
    assert_ok(sp_all_to_all(c->comm, &t.in, &t.out, scatter, c->split, c->stream));
    assert_ok(sp_all_to_all_backward(c->comm, &t.out_gradient, &t.in_gradient, scatter, c->split,
                                     c->stream));
    assert_adjoint(c, &t);
}

static void check_halo(const Case *c, const Array *whole, int64_t before, int64_t after,
                       bool periodic) {
    sp_halo halo = {c->split, whole->shape[(c->split.dim + DIMS) % DIMS], before, after, periodic};
    sp_span span = span_of(c, whole, c->split);
    span.size += before + after;
    Array part = part_of(c, whole, c->split);
    Array extended = array_window(whole, c->split.dim, span, false, 0);
    Trial t = prepare(c, &part, PER_RANK, &extended, PER_RANK);
    assert_ok(sp_halo_exchange_backward(c->comm, &t.out_gradient, &t.in_gradient, halo, c->stream));
    halo.split = t.linear;
    assert_ok(sp_halo_exchange(c->comm, &t.in, &t.out, halo, c->stream));
    assert_adjoint(c, &t);
}

static void check_halos(const Case *c) {
    check_halo(c, &c->whole, 4, 1, false);
    check_halo(c, &c->whole, 2, 6, true);
}

/* More terms than one launch takes. */
static void check_many_laps(const Case *c) {
    Array whole = array_indexed((int64_t[]){2, 2, 1, 8});
    check_halo(c, &whole, 70, 71, true);
}

static void check_in_place_collectives(const Case *c) {
    Trial t = prepare(c, &c->whole, PER_RANK, &c->whole, COUNTS_ONCE);
    t.out = t.in;
    assert_ok(sp_all_reduce(c->comm, &t.out, c->stream));
    assert_ok(sp_all_reduce_backward(c->comm, &t.out_gradient, &t.in_gradient, c->stream));
    assert_adjoint(c, &t);

    t = prepare(c, &c->whole, PER_RANK, &c->whole, PER_RANK);
    t.out = t.in;
    assert_ok(sp_broadcast(c->comm, &t.out, c->ranks / 2, c->stream));
    assert_ok(
        sp_broadcast_backward(c->comm, &t.out_gradient, &t.in_gradient, c->ranks / 2, c->stream));
    assert_adjoint(c, &t);
}

TEST(shard_backward) {
    check_cases(check_shard, dtypes, COUNT(dtypes));
}

TEST(gather_backward) {
    check_cases(check_gather, dtypes, COUNT(dtypes));
}

TEST(all_gather_backward) {
    check_cases(check_all_gather, dtypes, COUNT(dtypes));
}

TEST(reduce_scatter_backward) {
    check_cases(check_reduce_scatter, dtypes, COUNT(dtypes));
}

TEST(all_to_all_backward) {
    check_cases(check_all_to_all, dtypes, COUNT(dtypes));
}

TEST(halo_backward) {
    check_cases(check_halos, dtypes, COUNT(dtypes));
    check_groups(check_many_laps);
}

TEST(all_reduce_and_broadcast_backward) {
    check_groups(check_in_place_collectives);
}

int run_gradients_tests(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shard_backward),
        cmocka_unit_test(gather_backward),
        cmocka_unit_test(all_gather_backward),
        cmocka_unit_test(reduce_scatter_backward),
        cmocka_unit_test(all_to_all_backward),
        cmocka_unit_test(halo_backward),
        cmocka_unit_test(all_reduce_and_broadcast_backward),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
