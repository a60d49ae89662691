#include "comm/nccl_errand.h"
#include "comm/backend.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    ncclResult_t (*end)(ncclComm_t); /* NULL: it makes a communicator */
    ncclComm_t nccl;
    ncclUniqueId id;
    ncclConfig_t config;
    int ranks, rank, device;
    ncclResult_t result;
    atomic_bool left; /* by one of the two threads; the other frees this */
} Errand;

/* A new thread starts on GPU 0. When a communicator ends, older versions of NCCL go back to the
 * thread's device, which would give every rank a context there. */
static void perform(Errand *errand) {
    cudaError_t error = cudaSetDevice(errand->device);
    if (errand->end)
        errand->result = errand->end(errand->nccl);
    else if (error != cudaSuccess)
        errand->result = ncclUnhandledCudaError;
    else
        errand->result = ncclCommInitRankConfig(&errand->nccl, errand->ranks, errand->id,
                                                errand->rank, &errand->config);
}

static void *run(void *data) {
    Errand *errand = data;
    perform(errand);
    if (!atomic_exchange(&errand->left, true))
        return NULL;
    if (!errand->end && errand->result == ncclSuccess)
        ncclCommAbort(errand->nccl);
    free(errand);
    return NULL;
}

static sp_status poll_errand(void *errand, bool *done) {
    *done = ((Errand *)errand)->left;
    return SP_OK;
}

/* With no thread to be had, a call with no deadline is better than none. */
static ncclResult_t send_off(Errand task, double seconds, ncclComm_t *nccl) {
    pthread_t thread;
    Errand *errand = malloc(sizeof *errand);
    if (errand)
        *errand = task;
    if (errand && pthread_create(&thread, NULL, run, errand) == 0) {
        sp_poll_for(seconds, poll_errand, errand);
        if (!atomic_exchange(&errand->left, true)) {
            pthread_detach(thread);
            return SP_NCCL_LATE;
        }
        pthread_join(thread, NULL);
        task = *errand;
    } else {
        perform(&task);
    }
    free(errand);
    if (task.result == ncclSuccess || task.result == ncclInProgress)
        *nccl = task.nccl;
    return task.result;
}

ncclResult_t sp_nccl_init_aside(ncclComm_t *nccl, int ranks, ncclUniqueId id, int rank,
                                ncclConfig_t config, int device, double seconds) {
    Errand task = {.id = id, .config = config, .ranks = ranks, .rank = rank, .device = device};
    return send_off(task, seconds, nccl);
}

ncclResult_t sp_nccl_end_aside(ncclResult_t (*call)(ncclComm_t), ncclComm_t nccl, int device,
                               double seconds) {
    return send_off((Errand){.end = call, .nccl = nccl, .device = device}, seconds, &nccl);
}
