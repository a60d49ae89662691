/* Usage, on two ranks: lost_rank nccl|staged stalls|leaves|never_joins
 *
 * Rank 1 is lost. Rank 0 must get an error and be able to exit, which ends the job. */
#include "testing.h"
#include <spgen/collectives.h>

#include <mpi.h>
#include <unistd.h>

static const double SHORT_TIMEOUT = 0.2;
static sp_comm *comm;

TEST(a_collective_times_out_and_later_calls_fail) {
    float *data;
    assert_cuda(cudaMalloc((void **)&data, 64 * sizeof *data));
    sp_view tensor = sp_dense_view(data, SP_F32, 1, (int64_t[]){64});
    sp_comm_set_timeout(comm, SHORT_TIMEOUT);
    sp_status status = sp_all_reduce(comm, &tensor, NULL);
    if (sp_comm_transport(comm) == SP_TRANSPORT_NCCL) {
        assert_ok(status);
        status = sp_comm_synchronize(comm, NULL);
    }
    assert_fails(status, SP_ERROR_TIMEOUT, "rank 0 timed out after 0.2 s");
    assert_true(sp_comm_aborted(comm));

    sp_comm *group;
    assert_fails(sp_broadcast(comm, &tensor, 0, NULL), SP_ERROR_ABORTED, "aborted");
    assert_int_equal(sp_all_reduce(comm, &tensor, NULL), SP_ERROR_ABORTED);
    assert_int_equal(sp_comm_synchronize(comm, NULL), SP_ERROR_ABORTED);
    assert_int_equal(sp_comm_split(&group, comm, 0), SP_ERROR_ABORTED);
    sp_comm_destroy(comm);
    assert_cuda(cudaFree(data));
}

TEST(creation_times_out) {
    sp_comm *second;
    assert_fails(sp_comm_create(&second, &(sp_comm_options){.timeout_seconds = SHORT_TIMEOUT}),
                 SP_ERROR_TIMEOUT, "timed out");
    assert_null(second);
}

int main(int count, char **arguments) {
    if (count != 3)
        return EXIT_FAILURE;
    bool staged = strcmp(arguments[1], "staged") == 0;
    const char *fault = arguments[2];
    sp_comm_options options = {.transport = staged ? SP_TRANSPORT_STAGED : SP_TRANSPORT_NCCL};
    if (sp_comm_create(&comm, &options) != SP_OK)
        return EXIT_FAILURE;
    /* So that rank 1 has nothing left to do for rank 0's start. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (sp_comm_rank(comm) == 1) {
        while (strcmp(fault, "leaves") != 0)
            pause();
        return EXIT_SUCCESS;
    }
    const struct CMUnitTest joining[] = {cmocka_unit_test(creation_times_out)};
    const struct CMUnitTest running[] = {
        cmocka_unit_test(a_collective_times_out_and_later_calls_fail)};
    if (strcmp(fault, "never_joins") == 0)
        return cmocka_run_group_tests(joining, NULL, NULL);
    return cmocka_run_group_tests(running, NULL, NULL);
}
