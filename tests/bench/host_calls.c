/* Counts what the host asks of CUDA and NCCL for the full Wan decoder, on the busiest rank.
 *
 *     mpiexec -n 8 host_calls
 *
 * The chunks are captured in a graph that never runs, so they need no weights and no memory. */
#include <inttypes.h>
#include <mpi.h>
#include <spgen/model.h>
#include <spgen/program.h>
#include <spgen/sim.h>
#include <stdio.h>
#include <stdlib.h>

const sp_program *wan21_vae_decoder_program(void);

static void check(bool ok) {
    if (ok)
        return;
    fprintf(stderr, "host_calls: %s\n", sp_last_error());
    exit(EXIT_FAILURE);
}

static void report(const sp_comm *comm, const char *what, int64_t count) {
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
    if (sp_comm_rank(comm) == 0)
        printf("%6" PRId64 " %s\n", count, what);
}

static void step(sp_model *model, cudaStream_t stream) {
    void *const far_apart[] = {(void *)(UINT64_C(1) << 40), (void *)(UINT64_C(2) << 40)};
    check(sp_model_step(model, far_apart, stream) == SP_OK);
}

static void count_last_chunk(const sp_comm *comm, sp_model *model, int chunks) {
    cudaStream_t stream = NULL;
    cudaGraph_t graph = NULL;
    check(cudaStreamCreate(&stream) == cudaSuccess);
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    for (int chunk = 1; chunk < chunks; chunk++)
        step(model, stream);
    sp_stats earlier = sp_model_stats(model);
    sp_sim_host_counts before = sp_sim_host_counted();
    step(model, stream);
    sp_sim_host_counts after = sp_sim_host_counted();
    check(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    check(cudaGraphDestroy(graph) == cudaSuccess && cudaStreamDestroy(stream) == cudaSuccess);
    report(comm, "peers connected", after.nccl_peers);
    report(comm, "calls a chunk", after.calls - before.calls);
    report(comm, "launches among them", sp_model_stats(model).launches - earlier.launches);
    report(comm, "exchanges a chunk", sp_model_stats(model).exchanges - earlier.exchanges);
    report(comm, "NCCL groups a chunk", after.nccl_groups - before.nccl_groups);
    report(comm, "threads started by NCCL", after.nccl_threads);
}

int main(void) {
    sp_program program = *wan21_vae_decoder_program();
    program.signature.weight_count = program.constant_count = 0;
    program.memory_bytes = program.weight_bytes = 0;
    sp_comm *comm = NULL;
    sp_model *model = NULL;
    check(sp_comm_create(&comm, NULL) == SP_OK);
    check(sp_model_create(&model, &program, comm, NULL) == SP_OK);
    count_last_chunk(comm, model, program.signature.calls);
    sp_model_destroy(model);
    sp_comm_destroy(comm);
    return EXIT_SUCCESS;
}
