#include "groups.h"

#include <math.h>

enum { WORLD = 4, MAX_GROUPS = 6, TIMEOUT_SECONDS = 60 };

static Case groups[MAX_GROUPS];
static int group_count;

static const struct {
    int64_t shape[DIMS];
    sp_split split;
} splits[] = {
    {{2, 7, 3, 5}, {.dim = 1}},
    {{2, 7, 3, 5}, {.dim = -2}}, /* an empty rank */
    {{2, 3, 3, 10}, {.dim = -1, .multiple_of = 2}},
    {{2, 5, 3, 8}, {.dim = 1, .mode = SP_SPLIT_CHUNK}}, /* rows of whole vectors */
    {{2, 3, 12, 3}, {.dim = 2, .mode = SP_SPLIT_EVEN}},
    {{12, 2, 1, 8}, {.dim = 0, .mode = SP_SPLIT_EVEN}}, /* dense parts, end to end */
    {{2, 7, 3, 5}, {.dim = 1, .mode = SP_SPLIT_PADDED, .pad_value = -3}},
    {{5, 2, 3, 4}, {.dim = -4, .mode = SP_SPLIT_PADDED, .pad_scale = 4, .pad_value = -1}},
    {{2, 3, 0, 4}, {.dim = 1}},
};

void check_cases(Check *check, const sp_dtype *dtypes, int dtype_count) {
    for (int g = 0; g < group_count; g++) {
        for (int i = 0; i < 2 * COUNT(splits); i++) {
            Case c = groups[g];
            int s = i / 2;
            c.whole = array_indexed(splits[s].shape);
            c.split = splits[s].split;
            c.dtype = dtypes[(g + i) % dtype_count];
            c.strided_in = i % 2 && (g + s) % 3 != 0;
            c.strided_out = i % 2 && (g + s) % 3 != 1;
            check(&c);
            free_uploads();
        }
    }
}

void check_groups(Check *check) {
    for (int g = 0; g < group_count; g++) {
        check(&groups[g]);
        free_uploads();
    }
}

sp_span span_of(const Case *c, const Array *whole, sp_split split) {
    sp_span span;
    assert_ok(
        sp_split_span(split, whole->shape[(split.dim + DIMS) % DIMS], c->ranks, c->rank, &span));
    return span;
}

Array part_of(const Case *c, const Array *whole, sp_split split) {
    return array_window(whole, split.dim, span_of(c, whole, split), false, split.pad_value);
}

Array result_of(const Case *c, const sp_view *view) {
    assert_ok(sp_comm_synchronize(c->comm, c->stream));
    return download(view);
}

void assert_result(const Case *c, const sp_view *view, const Array *expected) {
    Array actual = result_of(c, view), rounded = array_rounded(expected, view->dtype);
    assert_arrays_equal(&actual, &rounded);
}

Array term_of(const Case *c, int rank) {
    Array term = array_random(&c->whole, (uint64_t)rank, 999, pow(0.03, rank % 3));
    return array_rounded(&term, c->dtype);
}

Array sum_of_terms(const Case *c, float scale) {
    Array sum = term_of(c, 0);
    for (int rank = 1; rank < c->ranks; rank++) {
        Array term = term_of(c, rank);
        for (int64_t i = 0; i < array_count(&sum); i++)
            sum.values[i] = (float)sum.values[i] + (float)term.values[i];
    }
    for (int64_t i = 0; i < array_count(&sum); i++)
        sum.values[i] = (float)sum.values[i] * scale;
    return sum;
}

static void add_group(sp_comm *comm, int color) {
    Case *c = &groups[group_count++];
    *c = (Case){.comm = comm, .whole = array_indexed(splits[0].shape), .split = splits[0].split};
    MPI_Comm_split(MPI_COMM_WORLD, color, 0, &c->mpi);
    MPI_Comm_rank(c->mpi, &c->rank);
    MPI_Comm_size(c->mpi, &c->ranks);
    assert_int_equal(sp_comm_rank(comm), c->rank);
    assert_int_equal(sp_comm_size(comm), c->ranks);
    assert_cuda(cudaStreamCreate(&c->stream));
}

/* All ranks; {0, 1} and {2, 3}; and {0, 2, 3}, which leaves rank 1 with a NULL communicator. */
static void add_groups(sp_transport transport) {
    sp_comm *world, *group;
    assert_ok(sp_comm_create(&world, &(sp_comm_options){transport, TIMEOUT_SECONDS}));
    assert_int_equal(sp_comm_size(world), WORLD);
    int rank = sp_comm_rank(world);
    add_group(world, 0);
    assert_ok(sp_comm_split(&group, world, rank / 2));
    add_group(group, rank / 2);
    assert_ok(sp_comm_split(&group, world, rank == 1 ? -1 : 5));
    add_group(group, rank == 1);
}

TEST(groups_form) {
    add_groups(SP_TRANSPORT_AUTO);
    add_groups(SP_TRANSPORT_STAGED);
#ifdef SP_SIMULATOR
    assert_int_equal(sp_comm_transport(groups[0].comm), SP_TRANSPORT_NCCL);
#endif
    assert_int_equal(sp_comm_transport(groups[MAX_GROUPS / 2].comm), SP_TRANSPORT_STAGED);
}

int main(void) {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)
        return SKIPPED;
    const struct CMUnitTest tests[] = {cmocka_unit_test(groups_form)};
    if (cmocka_run_group_tests(tests, NULL, NULL) || run_collectives_tests() ||
        run_gradients_tests() || run_replicated_tests()) {
        sp_comm_abort(groups[0].comm);
        return EXIT_FAILURE;
    }
    for (int g = 0; g < group_count; g++) {
        cudaStreamDestroy(groups[g].stream);
        sp_comm_destroy(groups[g].comm);
    }
    return EXIT_SUCCESS;
}
