/* NCCL on any number of ranks. Built without WITH_MPI it has one, and never starts MPI. */
#include "harness.h"

#include <nccl.h>
#include <spgen/sim.h>
#include <stdlib.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

enum { MAX_RANKS = 8, POLLS = 20 };

#define NCCL(call) assert_int_equal(call, ncclSuccess)

static int rank, ranks = 1;
static ncclComm_t world;
static cudaStream_t stream;

/* The id that rank `root` makes. */
static ncclUniqueId id_from(int root) {
    ncclUniqueId id = {{0}};
    if (rank == root)
        NCCL(ncclGetUniqueId(&id));
#ifdef WITH_MPI
    MPI_Bcast(&id, sizeof id, MPI_BYTE, root, MPI_COMM_WORLD);
#endif
    return id;
}

static int connect_all(__attribute__((unused)) void **state) {
    stream = new_stream(cudaStreamNonBlocking);
    return (int)ncclCommInitRank(&world, ranks, id_from(0), rank);
}

static int disconnect(void **state) {
    NCCL(ncclCommDestroy(world));
    OK(cudaStreamDestroy(stream));
    return reset_device(state);
}

static void abort_world(void) {
    NCCL(ncclCommAbort(world));
    world = NULL;
}

/* Entry i of rank r is 10 * r + i. */
static int *numbers(void) {
    int values[MAX_RANKS];
    for (int i = 0; i < MAX_RANKS; i++)
        values[i] = 10 * rank + i;
    return upload(values, sizeof values);
}

static int entry(const int *device, int index) {
    int value;
    OK(cudaStreamSynchronize(stream));
    download(&value, device + index, sizeof value);
    return value;
}

static int sum_of_entries(int index) {
    return 10 * ranks * (ranks - 1) / 2 + ranks * index;
}

static void shift(ncclComm_t comm, const int *from, int *to, size_t count, cudaStream_t on) {
    NCCL(ncclGroupStart());
    NCCL(ncclSend(from, count, ncclInt, (rank + 1) % ranks, comm, on));
    NCCL(ncclRecv(to, count, ncclInt, (rank + ranks - 1) % ranks, comm, on));
    NCCL(ncclGroupEnd());
}

static int previous_rank(void) {
    return (rank + ranks - 1) % ranks;
}

TEST(messages_meet_in_order) {
    int *from = numbers(), *to = numbers();
    NCCL(ncclGroupStart());
    shift(world, from, to + 2, 1, stream);
    shift(world, from, to, 0, stream);
    shift(world, from + 1, to, 2, stream);
    NCCL(ncclGroupEnd());
    for (int i = 0; i < 3; i++)
        assert_int_equal(entry(to, i), 10 * previous_rank() + (i + 1) % 3);
}

TEST(collectives_give_their_results) {
    const int last = ranks - 1;
    int *in = numbers(), *out[7];
    for (int i = 0; i < COUNT(out); i++)
        out[i] = numbers();
    NCCL(ncclAllReduce(out[0], out[0], 2, ncclInt, ncclSum, world, stream));
    NCCL(ncclAllReduce(in, out[1], 1, ncclInt, ncclMax, world, stream));
    NCCL(ncclReduceScatter(out[2], out[2] + rank, 1, ncclInt, ncclSum, world, stream));
    NCCL(ncclAllGather(out[3] + rank, out[3], 1, ncclInt, world, stream));
    NCCL(ncclAlltoAll(in, out[4], 1, ncclInt, world, stream));
    NCCL(ncclBroadcast(in + 1, out[5], 1, ncclInt, last, world, stream));
    NCCL(ncclReduce(in + 1, out[6], 1, ncclInt, ncclMin, last, world, stream));
    assert_int_equal(entry(out[0], 1), sum_of_entries(1));
    assert_int_equal(entry(out[1], 0), 10 * last);
    assert_int_equal(entry(out[2], rank), sum_of_entries(rank));
    for (int peer = 0; peer < ranks; peer++) {
        assert_int_equal(entry(out[3], peer), 11 * peer);
        assert_int_equal(entry(out[4], peer), 10 * peer + rank);
    }
    assert_int_equal(entry(out[5], 0), 10 * last + 1);
    assert_int_equal(entry(out[6], 0), rank == last ? 1 : 10 * rank);
}

TEST(sums_round_to_their_type_at_each_step) {
    const uint16_t one = 0x3f80, large = 0x4380; /* in bf16, 256 + 1 is 256 */
    uint16_t value = rank == 0 ? large : one, *device = upload(&value, sizeof value);
    NCCL(ncclAllReduce(device, device, 1, ncclBfloat16, ncclSum, world, NULL));
    download(&value, device, sizeof value);
    assert_int_equal(value, large);
}

static void check_subgroup(ncclComm_t comm, int members, int position, int first_member) {
    int count, own, *data = numbers();
    NCCL(ncclCommCount(comm, &count));
    NCCL(ncclCommUserRank(comm, &own));
    assert_int_equal(count, members);
    assert_int_equal(own, position);
    NCCL(ncclBroadcast(data, data, 1, ncclInt, 0, comm, stream));
    assert_int_equal(entry(data, 0), 10 * first_member);
    NCCL(ncclCommDestroy(comm));
}

TEST(subgroups_come_from_an_id_or_a_split) {
    const int parity = rank % 2, members = (ranks - parity + 1) / 2;
    const ncclUniqueId ids[2] = {id_from(0), id_from(1 % ranks)};
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, members, ids[parity], rank / 2));
    check_subgroup(comm, members, rank / 2, parity);
    NCCL(ncclCommSplit(world, rank ? 7 : NCCL_SPLIT_NOCOLOR, -rank, &comm, NULL));
    if (rank)
        check_subgroup(comm, ranks - 1, ranks - 1 - rank, ranks - 1);
    else
        assert_null(comm);
}

TEST(ranks_may_wait_for_two_communicators_in_either_order) {
    ncclComm_t other;
    NCCL(ncclCommSplit(world, 0, rank, &other, NULL));
    cudaStream_t streams[2] = {stream, new_stream(cudaStreamNonBlocking)};
    int *from = numbers(), *to = numbers();
    shift(world, from, to + 1, 1, streams[0]);
    shift(other, from + 1, to, 1, streams[1]);
    OK(cudaStreamSynchronize(streams[rank % 2]));
    OK(cudaStreamSynchronize(streams[1 - rank % 2]));
    assert_int_equal(entry(to, 0), 10 * previous_rank() + 1);
    assert_int_equal(entry(to, 1), 10 * previous_rank());
    NCCL(ncclCommDestroy(other));
    OK(cudaStreamDestroy(streams[1]));
}

static ncclResult_t async_error(ncclComm_t comm) {
    ncclResult_t error;
    NCCL(ncclCommGetAsyncError(comm, &error));
    return error;
}

TEST(a_non_blocking_call_is_enqueued_when_it_is_polled) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm;
    int *data = numbers();
    assert_int_equal(ncclCommInitRankConfig(&comm, ranks, id_from(0), rank, &config),
                     ncclInProgress);
    assert_int_equal(ncclAllReduce(data, data, 1, ncclInt, ncclSum, comm, stream),
                     ncclInvalidArgument);
    NCCL(async_error(comm));
    assert_int_equal(ncclAllReduce(data + 1, data, 1, ncclInt, ncclSum, comm, stream),
                     ncclInProgress);
    assert_int_equal(entry(data, 0), 10 * rank);
    assert_int_equal(sp_sim_host_counted().nccl_threads, 1);
    NCCL(async_error(comm));
    assert_int_equal(entry(data, 0), sum_of_entries(1));
    assert_int_equal(ncclCommFinalize(comm), ncclInProgress);
    NCCL(async_error(comm));
    NCCL(ncclCommDestroy(comm));
}

TEST(a_graph_repeats_its_exchanges_and_holds_the_communicator) {
    int *data = numbers();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    NCCL(ncclAllReduce(data, data, 2, ncclInt, ncclSum, world, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    assert_int_equal(entry(data, 1), ranks * sum_of_entries(1));
    assert_int_equal(ncclCommDestroy(world), ncclInvalidUsage);
    OK(cudaGraphExecDestroy(executable));
    OK(cudaGraphDestroy(graph));
}

TEST(bad_calls_are_refused) {
    int *data = numbers();
    assert_int_equal(ncclSend(data, 1, ncclInt, rank, world, stream), ncclInvalidUsage);
    assert_int_equal(ncclSend(data, 1, ncclInt, ranks, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclRecv(data, MAX_RANKS + 1, ncclInt, 0, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclAllReduce(data, data + 1, 2, ncclInt, ncclSum, world, stream),
                     ncclInvalidArgument);
    assert_int_equal(ncclAlltoAll(data, data, 1, ncclInt, world, stream), ncclInvalidArgument);
    assert_int_equal(ncclGroupEnd(), ncclInvalidUsage);
}

static void shift_unequally(size_t received, ncclDataType_t type) {
    int *from = numbers(), *to = numbers();
    NCCL(ncclGroupStart());
    NCCL(ncclSend(from, 2, ncclInt, (rank + 1) % ranks, world, stream));
    NCCL(ncclRecv(to, received, type, previous_rank(), world, stream));
    NCCL(ncclGroupEnd());
}

TEST(a_wrong_size_is_an_async_error) {
    shift_unequally(3, ncclInt);
    while (async_error(world) == ncclSuccess)
        assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
    assert_non_null(strstr(ncclGetLastError(world), "sent 8 bytes where"));
    abort_world();
    OK(cudaStreamSynchronize(stream));
}

TEST(a_wrong_type_ends_a_blocking_wait) {
    shift_unequally(2, ncclFloat);
    FAILS(cudaStreamSynchronize(stream), cudaErrorLaunchFailure, "differ in an NCCL call");
    abort_world();
    OK(cudaDeviceReset());
}

/* A socket would buffer these small messages, and let a program pass that hangs on GPUs. */
TEST(sends_before_receives_deadlock_until_an_abort) {
    if (ranks == 1)
        skip();
    int *from = numbers(), *to = numbers();
    NCCL(ncclSend(from, 1, ncclInt, (rank + 1) % ranks, world, stream));
    NCCL(ncclRecv(to, 1, ncclInt, previous_rank(), world, stream));
    for (int i = 0; i < POLLS; i++)
        assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
    abort_world();
    assert_int_equal(entry(to, 0), 10 * rank);
}

TEST(several_messages_to_another_host_hang) {
    if (ranks == 1)
        skip();
    ncclComm_t apart;
    setenv("NCCL_HOSTID", (char[]){(char)('a' + rank), 0}, 1);
    NCCL(ncclCommInitRank(&apart, ranks, id_from(0), rank));
    unsetenv("NCCL_HOSTID");
    int *from = numbers(), *to = numbers();
    const int64_t connected = sp_sim_host_counted().nccl_peers;
    shift(apart, from, to, 1, stream);
    assert_int_equal(entry(to, 0), 10 * previous_rank());
    NCCL(ncclGroupStart());
    shift(apart, from, to, 1, stream);
    shift(apart, from, to + 1, 1, stream);
    NCCL(ncclGroupEnd());
    assert_int_equal(sp_sim_host_counted().nccl_peers - connected, ranks > 2 ? 2 : 1);
    assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
    assert_non_null(strstr(ncclGetLastError(apart), "several messages"));
    NCCL(ncclCommAbort(apart));
    OK(cudaStreamSynchronize(stream));
}

#undef CASE
#define CASE(name) cmocka_unit_test_setup_teardown(name, connect_all, disconnect)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(messages_meet_in_order),
        CASE(collectives_give_their_results),
        CASE(sums_round_to_their_type_at_each_step),
        CASE(subgroups_come_from_an_id_or_a_split),
        CASE(ranks_may_wait_for_two_communicators_in_either_order),
        CASE(a_non_blocking_call_is_enqueued_when_it_is_polled),
        CASE(a_graph_repeats_its_exchanges_and_holds_the_communicator),
        CASE(bad_calls_are_refused),
        CASE(a_wrong_size_is_an_async_error),
        CASE(a_wrong_type_ends_a_blocking_wait),
        CASE(sends_before_receives_deadlock_until_an_abort),
        CASE(several_messages_to_another_host_hang),
    };
#ifdef WITH_MPI
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
#endif
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return failures;
}
