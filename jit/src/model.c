/* From a spec to a model. */
#include <spgen/jit.h>
#include <stdio.h>
#include <string.h>

#include "fail.h"
#include "state.h"

static sp_status generate(sp_generated **generated, const sp_jit *jit, sp_generator_options options,
                          const sp_comm *comm) {
    char ranks[16];
    (void)snprintf(ranks, sizeof ranks, "%d", sp_comm_size(comm));
    options.ranks = options.ranks ? options.ranks : ranks;
    options.arch = options.arch ? options.arch : sp_jit_arch(jit);
    if (sp_jit_warning(jit) && options.arch && strcmp(options.arch, "sm_90a") == 0)
        options.arch = "sm_90";
    sp_status status = sp_generate(generated, &options);
    if (status == SP_OK)
        return SP_OK;
    return *generated ? sp_fail(status, "%s", sp_generated_error(*generated)) : sp_fail_memory();
}

static void discard(sp_generated **generated) {
    if (!generated)
        return;
    sp_generated_destroy(*generated);
    *generated = NULL;
}

static sp_status plan(sp_generated **generated, sp_jit *jit, const sp_generator_options *options,
                      const sp_comm *comm) {
    SP_TRY(generate(generated, jit, *options, comm));
    SP_TRY(sp_jit_load(jit, *generated));
    if (sp_jit_warning(jit))
        return SP_OK;
    SP_TRY(sp_verify_kernels(jit, *generated));
    if (!sp_jit_warning(jit))
        return SP_OK;
    discard(generated);
    return plan(generated, jit, options, comm);
}

sp_status sp_jit_plan(sp_generated **generated, sp_jit *jit, const sp_generator_options *options,
                      const sp_comm *comm) {
    if (generated)
        *generated = NULL;
    if (!generated || !jit || !options)
        return sp_fail(SP_ERROR_ARGUMENT, "planning takes a place for it, an sp_jit and options");
    sp_status status = plan(generated, jit, options, comm);
    if (status != SP_OK)
        discard(generated);
    return status;
}

sp_status sp_jit_plan_together(sp_generated **generated, sp_jit *jit,
                               const sp_generator_options *options, sp_comm *comm) {
    sp_status planned = sp_jit_plan(generated, jit, options, comm);
    sp_status status = sp_comm_agree(comm, planned, NULL, NULL, 0);
    if (planned != SP_OK)
        return planned;
    bool again = false;
    if (status == SP_OK)
        status = sp_jit_agree(jit, comm, &again);
    if (status != SP_OK || again)
        discard(generated);
    return again ? sp_jit_plan_together(generated, jit, options, comm) : status;
}

sp_status sp_jit_model_create(sp_model **model, sp_generated **generated, sp_jit *jit,
                              const sp_generator_options *options, sp_comm *comm,
                              const sp_tensor_file *weights) {
    if (model)
        *model = NULL;
    SP_TRY(sp_jit_plan_together(generated, jit, options, comm));
    sp_status status = sp_model_create(model, sp_generated_program(*generated), comm, weights);
    if (status != SP_OK)
        discard(generated);
    return status;
}
