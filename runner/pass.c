/* One pass over the declared input: in one call, or chunk by chunk as a stream's user makes it. */
#include <stdlib.h>

#include "runner.h"

void enqueue_whole_pass(Runner *runner) {
    must(sp_model_forward(runner->model, runner->device, runner->stream));
    if (runner->signature->backward)
        must(sp_model_backward(runner->model, runner->device, false, runner->stream));
}

static void enqueue_step(Runner *runner) {
    must(sp_model_step(runner->model, runner->device, runner->stream));
}

static void enqueue_finish(Runner *runner) {
    must(sp_model_finish(runner->model, runner->device, runner->stream));
}

cudaGraphExec_t capture(Runner *runner, Enqueue *enqueue) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t executable = NULL;
    must_cuda(cudaStreamBeginCapture(runner->stream, cudaStreamCaptureModeThreadLocal));
    enqueue(runner);
    must_cuda(cudaStreamEndCapture(runner->stream, &graph));
    must_cuda(cudaGraphInstantiate(&executable, graph, cudaGraphInstantiateFlagUseNodePriority));
    must_cuda(cudaGraphDestroy(graph));
    return executable;
}

static bool call(Runner *runner, Enqueue *enqueue) {
    cudaGraphExec_t graph = runner->job.graph ? capture(runner, enqueue) : NULL;
    if (graph)
        must_cuda(cudaGraphLaunch(graph, runner->stream));
    else
        enqueue(runner);
    sp_status status = sp_comm_synchronize(runner->comm, runner->stream);
    if (status != SP_ERROR_DIGITS || !runner->job.or_direct)
        must(status);
    if (graph)
        must_cuda(cudaGraphExecDestroy(graph));
    return status == SP_OK;
}

static bool run_whole(Runner *runner) {
    int count = runner->signature->port_count;
    for (int index = 0; index < count; index++)
        port_upload(runner, index, 0, WHOLE_PORT);
    bool sound = call(runner, enqueue_whole_pass);
    for (int index = 0; index < count; index++)
        if (!port_is_read(&runner->ports[index]))
            port_download(runner, index, 0, WHOLE_PORT);
    return sound;
}

/* `done` holds each port's positions so far. */
static bool run_chunk(Runner *runner, int64_t *done, Enqueue *enqueue,
                      int64_t (*length_of)(const sp_model *model, int port)) {
    int count = runner->signature->port_count;
    int64_t *lengths = allocate((size_t)count, sizeof *lengths);
    for (int index = 0; index < count; index++) {
        bool streamed = runner->ports[index].info->stream_dim >= 0;
        lengths[index] = streamed ? length_of(runner->model, index) : WHOLE_PORT;
        port_upload(runner, index, done[index], lengths[index]);
    }
    bool sound = call(runner, enqueue);
    for (int index = 0; index < count; index++) {
        if (!port_is_read(&runner->ports[index]))
            port_download(runner, index, done[index], lengths[index]);
        if (lengths[index] != WHOLE_PORT)
            done[index] += lengths[index];
    }
    free(lengths);
    return sound;
}

static bool run_stream(Runner *runner) {
    int64_t *done = allocate((size_t)runner->signature->port_count, sizeof *done);
    bool sound = true;
    for (int chunk = 0; sound && chunk < runner->signature->calls; chunk++) {
        report_progress(runner, "chunk", chunk, runner->signature->calls);
        sound = run_chunk(runner, done, enqueue_step, sp_model_next_length);
    }
    if (sound && runner->signature->looks_ahead)
        sound = run_chunk(runner, done, enqueue_finish, sp_model_rest_length);
    free(done);
    return sound;
}

static json_t *stats_json(const sp_stats *stats) {
    return json_pack("{sIsIsIsIsI}", "bytes_sent", (json_int_t)stats->bytes_sent, "exchanges",
                     (json_int_t)stats->exchanges, "launches", (json_int_t)stats->launches, "flops",
                     (json_int_t)stats->flops, "memory_bytes", (json_int_t)stats->memory_bytes);
}

/* Loading the weights is no part of the pass. */
static void write_stats(Runner *runner, const sp_stats *before) {
    sp_stats mine = sp_model_stats(runner->model), theirs = {0};
    mine.bytes_sent -= before->bytes_sent;
    mine.exchanges -= before->exchanges;
    mine.launches -= before->launches;
    mine.flops -= before->flops;
    json_t *ranks = json_array(), *root = json_pack("{so}", "ranks", ranks);
    for (int rank = 0; rank < runner->job.ranks; rank++) {
        ranks_fetch(runner, rank, &mine, &theirs, sizeof mine);
        json_array_append_new(ranks, stats_json(&theirs));
    }
    if (runner->rank == 0)
        write_json(root, runner->job.stats);
    json_decref(root);
}

bool run_pass(Runner *runner) {
    sp_stats before = sp_model_stats(runner->model);
    bool in_chunks = runner->signature->calls && !runner->job.whole;
    if (!(in_chunks ? run_stream : run_whole)(runner))
        return false;
    ports_write(runner, runner->job.outputs);
    write_stats(runner, &before);
    return true;
}
