/* A kernel on wgmma must give the results of the one on mma.sync before a card runs it in earnest.
 * The cache keeps each verdict: GOOD, or else what was wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail_cuda.h"
#include "state.h"
#include "trial.h"

enum { PATIENCE_SECONDS = 60, SIM_PATIENCE_SECONDS = 24 * 3600 };

static const char GOOD[] = "good";

/* Empty if there is none. */
typedef struct {
    char text[768];
} Verdict;

void sp_distrust(sp_jit *jit, const char *reason) {
    (void)snprintf(jit->distrust, sizeof jit->distrust,
                   "%s; all ranks use the slower kernels on mma.sync instead", reason);
}

const char *sp_jit_warning(const sp_jit *jit) {
    return jit && *jit->distrust ? jit->distrust : NULL;
}

/* In the simulator a fallback would hide from `spgen check` what that is there to find. */
static bool verifies(void) {
    const char *setting = sp_setting("SPGEN_VERIFY");
    return setting ? strcmp(setting, "0") != 0 : !SIMULATED;
}

static sp_status digest_card(sp_digest *digest) {
    int device = 0, multiprocessors = 0;
    char place[32] = "";
    SP_TRY_CUDA(cudaGetDevice(&device));
    if (!SIMULATED) /* where each process has a device of its own */
        SP_TRY_CUDA(cudaDeviceGetPCIBusId(place, sizeof place, device));
    SP_TRY_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    sp_digest_text(digest, "verdict");
    sp_digest_text(digest, place);
    sp_digest_bytes(digest, &multiprocessors, sizeof multiprocessors);
    return SP_OK;
}

static Verdict recall(const sp_jit *jit, sp_digest key) {
    Verdict verdict = {""};
    sp_bytes kept = {0};
    if (sp_cache_fetch(&jit->cache, key, &kept))
        (void)snprintf(verdict.text, sizeof verdict.text, "%.*s", (int)kept.size, kept.data);
    free(kept.data);
    return verdict;
}

static void record(const sp_jit *jit, sp_digest key, Verdict verdict) {
    sp_path scratch;
    if (sp_cache_make_scratch(&jit->cache, &scratch) != SP_OK)
        return;
    sp_cache_store(&jit->cache, scratch.text, key, (sp_bytes){verdict.text, strlen(verdict.text)});
    sp_remove_tree(scratch.text);
}

/* A fault may leave the GPU unusable, and then only the next process can fall back. */
static sp_status judge(sp_bench *bench, const sp_trial *trial, Verdict *verdict) {
    sp_finding finding;
    sp_status status = sp_bench_try(bench, trial->planned, &finding);
    if (status == SP_ERROR_CUDA) {
        (void)snprintf(verdict->text, sizeof verdict->text,
                       "the wgmma kernel of '%.200s' failed on this GPU: %.400s", trial->layers[0],
                       sp_last_error());
        return sp_bench_survived(bench)
                   ? SP_OK
                   : sp_fail(status, "%s; start again, and mma.sync takes its place",
                             verdict->text);
    }
    if (status == SP_OK && !finding.agrees)
        (void)snprintf(verdict->text, sizeof verdict->text,
                       "the wgmma kernel of '%.200s' gives other results on this GPU than the one "
                       "on mma.sync (by %.1e of the largest)",
                       trial->layers[0], finding.error);
    else if (status == SP_OK && finding.telling)
        memcpy(verdict->text, GOOD, sizeof GOOD);
    return status;
}

static sp_status hold_trial(sp_jit *jit, sp_generated *generated, int index, Verdict *verdict) {
    sp_trial trial;
    sp_status status = sp_generated_trial(generated, index, false, &trial);
    if (status != SP_OK)
        return sp_fail(status, "%s", sp_generated_error(generated));
    SP_TRY(sp_trial_load(jit, &trial, 0, trial.candidate_count));
    sp_bench *bench = NULL;
    status =
        sp_bench_open(&bench, jit, &trial, SIMULATED ? SIM_PATIENCE_SECONDS : PATIENCE_SECONDS);
    if (status == SP_OK)
        status = judge(bench, &trial, verdict);
    sp_bench_close(bench);
    return status;
}

static sp_status verify(sp_jit *jit, sp_generated *generated, int index, sp_digest key) {
    Verdict verdict = recall(jit, key);
    sp_status status = SP_OK;
    if (!*verdict.text) {
        status = hold_trial(jit, generated, index, &verdict);
        if (*verdict.text)
            record(jit, key, verdict);
    }
    if (status == SP_ERROR_MEMORY) {
        sp_distrust(jit, "there is too little memory to test the wgmma kernels");
        return SP_OK;
    }
    if (*verdict.text && strcmp(verdict.text, GOOD) != 0)
        sp_distrust(jit, verdict.text);
    return status;
}

sp_status sp_verify_kernels(sp_jit *jit, sp_generated *generated) {
    if (!verifies())
        return SP_OK;
    int count = 0;
    sp_status status = sp_generated_trial_count(generated, &count);
    if (status != SP_OK)
        return sp_fail(status, "%s", sp_generated_error(generated));
    sp_digest card = jit->basis;
    SP_TRY(digest_card(&card));
    for (int i = 0; i < count && !*jit->distrust; i++) {
        if (!sp_generated_trial_key(generated, i))
            continue;
        sp_digest key = card;
        sp_digest_text(&key, sp_generated_trial_key(generated, i));
        SP_TRY(verify(jit, generated, i, key));
    }
    return SP_OK;
}

sp_status sp_jit_agree(sp_jit *jit, sp_comm *comm, bool *again) {
    static const char *const what[] = {"verdicts"};
    if (!jit || !again)
        return sp_comm_agree(
            comm, sp_fail(SP_ERROR_ARGUMENT, "agreeing takes an sp_jit and a place for the answer"),
            NULL, NULL, 0);
    const uint64_t distrusts = *jit->distrust != '\0';
    sp_status status = sp_comm_agree(comm, SP_OK, &distrusts, what, 1);
    *again = status == SP_ERROR_MISMATCH;
    if (*again && !distrusts)
        sp_distrust(jit, "another rank could not trust a wgmma kernel on its GPU");
    return *again ? SP_OK : status;
}
