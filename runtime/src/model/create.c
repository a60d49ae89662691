#include <stdlib.h>

#include "model/engine.h"

static sp_status check_program(const sp_program *program, const sp_comm *comm) {
    if (!program)
        return sp_fail(SP_ERROR_ARGUMENT, "creating a model takes a program");
    if (program->interface != SP_PROGRAM_INTERFACE)
        return sp_fail(SP_ERROR_MISMATCH,
                       "the model was generated for runtime interface %d, but this runtime has %d",
                       program->interface, SP_PROGRAM_INTERFACE);
    if (program->signature.ranks != sp_comm_size(comm))
        return sp_fail(SP_ERROR_MISMATCH,
                       "%s was generated for %d ranks, but the communicator has %d",
                       program->signature.name, program->signature.ranks, sp_comm_size(comm));
    return SP_OK;
}

/* Exchanges get the highest priority, since other ranks are waiting for them. */
static sp_status allocate(sp_model *model) {
    const sp_program *program = model->program;
    int lowest = 0;
    int highest = 0;
    SP_TRY_CUDA(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    SP_TRY_CUDA(cudaStreamCreateWithPriority(&model->second, cudaStreamNonBlocking, highest));
    SP_TRY_CUDA(cudaEventCreateWithFlags(&model->fork, cudaEventDisableTiming));
    SP_TRY_CUDA(cudaEventCreateWithFlags(&model->milestone, cudaEventDisableTiming));
    if (program->memory_bytes)
        SP_TRY_CUDA(cudaMalloc((void **)&model->memory, (size_t)program->memory_bytes));
    model->stats.memory_bytes = program->memory_bytes;
    model->routes = calloc((size_t)program->exchange_count + 1, sizeof *model->routes);
    if (!model->routes)
        return sp_fail_memory();
    for (int i = 0; i < program->exchange_count; i++) {
        SP_TRY_CUDA(cudaEventCreateWithFlags(&model->routes[i].done, cudaEventDisableTiming));
        SP_TRY(sp_find_pieces(model, i));
    }
    SP_TRY(sp_prepare_gemms(model));
    return sp_prepare_kernels(program);
}

static int list_greetings(const sp_model *model, bool sending, char *bytes, sp_message *messages) {
    int ranks = model->program->signature.ranks;
    for (int i = 0; i < model->program->exchange_count; i++) {
        const sp_pieces *pieces = sending ? &model->routes[i].sends : &model->routes[i].receives;
        for (const sp_piece *piece = pieces->items; piece && piece < pieces->items + pieces->count;
             piece++)
            messages[piece->peer] = (sp_message){piece->peer, bytes + piece->peer, 1};
    }
    int count = 0;
    for (int peer = 0; peer < ranks; peer++)
        if (messages[peer].bytes)
            messages[count++] = messages[peer];
    return count;
}

/* NCCL connects two ranks at their first message, which should not be one of the first pass. */
static sp_status connect_peers(sp_model *model) {
    size_t ranks = (size_t)model->program->signature.ranks;
    if (!model->program->exchange_count || ranks == 1)
        return SP_OK;
    char *bytes = NULL;
    sp_message *messages = calloc(2 * ranks, sizeof *messages);
    sp_status status =
        messages ? SP_CUDA(cudaMalloc((void **)&bytes, 2 * ranks)) : sp_fail_memory();
    if (status == SP_OK) {
        int sends = list_greetings(model, true, bytes, messages);
        int receives = list_greetings(model, false, bytes + ranks, messages + ranks);
        status = sp_comm_exchange(model->comm, messages, sends, messages + ranks, receives,
                                  model->second);
    }
    if (status == SP_OK)
        status = sp_comm_synchronize(model->comm, model->second);
    (void)cudaFree(bytes);
    free(messages);
    return status;
}

static sp_status build(sp_model **model, const sp_program *program, sp_comm *comm,
                       const sp_tensor_file *weights, uint64_t *fingerprints) {
    SP_TRY(check_program(program, comm));
    *model = calloc(1, sizeof **model);
    if (!*model)
        return sp_fail_memory();
    (*model)->program = program;
    (*model)->comm = comm;
    (*model)->place = sp_coordinates_of(program, sp_comm_rank(comm));
    fingerprints[0] = program->fingerprint;
    SP_TRY(allocate(*model));
    return sp_load_weights(*model, weights, &fingerprints[1]);
}

sp_status sp_model_create(sp_model **model, const sp_program *program, sp_comm *comm,
                          const sp_tensor_file *weights) {
    static const char *const what[] = {"plans", "replicated weights"};
    uint64_t fingerprints[2] = {0};
    sp_model *made = NULL;
    sp_status status = model ? build(&made, program, comm, weights, fingerprints)
                             : sp_fail(SP_ERROR_ARGUMENT, "creating a model takes a place for it");
    sp_status agreed = sp_comm_agree(comm, status, fingerprints, what, 2);
    status = status == SP_OK ? agreed : status;
    if (status == SP_OK)
        status = connect_peers(made);
    if (status == SP_OK) {
        made->stats.launches = 0;
    } else {
        sp_model_destroy(made);
        made = NULL;
    }
    if (model)
        *model = made;
    return status;
}

void sp_model_destroy(sp_model *model) {
    if (!model)
        return;
    /* Freeing waits for the device, which would be for ever if an exchange has lost its peer. */
    if (model->second && !sp_comm_aborted(model->comm) &&
        cudaStreamQuery(model->second) == cudaErrorNotReady)
        (void)sp_comm_synchronize(model->comm, model->second);
    (void)cudaFree(model->memory);
    sp_library_destroy(model->library);
    for (int i = 0; model->routes && i < model->program->exchange_count; i++) {
        sp_route_table *routes = &model->routes[i];
        if (routes->done)
            (void)cudaEventDestroy(routes->done);
        free(routes->sends.items);
        free(routes->receives.items);
        free(routes->copies.items);
    }
    if (model->milestone)
        (void)cudaEventDestroy(model->milestone);
    if (model->fork)
        (void)cudaEventDestroy(model->fork);
    if (model->second)
        (void)cudaStreamDestroy(model->second);
    free(model->outgoing.messages);
    free(model->outgoing.copies);
    free(model->incoming.messages);
    free(model->incoming.copies);
    free(model->routes);
    free(model);
}

sp_stats sp_model_stats(const sp_model *model) {
    return model->stats;
}
