#include <spgen/jit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail_cuda.h"
#include "own_kernels.h"
#include "state.h"

enum { OLDEST_ARCH = 80, HOPPER = 90 };

/* Only the target with an `a` has Hopper's own instructions. */
static sp_status read_device_arch(sp_jit *jit) {
    int device = 0, major = 0, minor = 0;
    SP_TRY_CUDA(cudaGetDevice(&device));
    SP_TRY_CUDA(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    SP_TRY_CUDA(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    int arch = 10 * major + minor;
    if (arch < OLDEST_ARCH)
        return sp_fail(SP_ERROR_CUDA, "this GPU is sm_%d, and generated code needs sm_%d or later",
                       arch, OLDEST_ARCH);
    (void)snprintf(jit->arch, sizeof jit->arch, "sm_%d%s", arch, arch == HOPPER ? "a" : "");
    return SP_OK;
}

static sp_status read_given_arch(sp_jit *jit, const char *arch) {
    size_t digits = strncmp(arch, "sm_", 3) ? 0 : strspn(arch + 3, "0123456789");
    if (digits < 2 || digits > 3 || (arch[3 + digits] && strcmp(arch + 3 + digits, "a") != 0))
        return sp_fail(SP_ERROR_ARGUMENT, "a GPU is named as sm_80 or sm_90a, not '%s'", arch);
    memcpy(jit->arch, arch, strlen(arch) + 1);
    return SP_OK;
}

/* nvcc serves on request, or where NVRTC cannot. If neither is there, NVRTC's is the message. */
static sp_status find_gpu_compiler(sp_jit *jit) {
    if (sp_setting("SPGEN_NVCC") || sp_setting("SPGEN_NVCCFLAGS") ||
        (jit->loads && !sp_can_load_cubins()))
        return sp_find_nvcc(&jit->compiler, jit->arch);
    if (sp_find_nvrtc(&jit->compiler, jit->arch) == SP_OK ||
        (!sp_setting("SPGEN_NVRTC") && sp_find_nvcc(&jit->compiler, jit->arch) == SP_OK))
        return SP_OK;
    return sp_find_nvrtc(&jit->compiler, jit->arch);
}

static sp_status find_compiler(sp_jit *jit, const char *compile_for) {
    if (SIMULATED && !compile_for)
        return sp_find_simulator_compiler(&jit->compiler);
    SP_TRY(compile_for ? read_given_arch(jit, compile_for) : read_device_arch(jit));
    return find_gpu_compiler(jit);
}

static void digest_headers(sp_digest *digest, const sp_header *headers) {
    for (const sp_header *header = headers; header->name; header++) {
        sp_digest_text(digest, header->name);
        sp_digest_text(digest, header->text);
    }
}

static sp_status set_up(sp_jit *jit, const sp_jit_options *options) {
    jit->options = *options;
    jit->options.cache_folder = jit->options.scratch_folder = jit->options.compile_for = NULL;
    jit->loads = !options->compile_for;
    SP_TRY(find_compiler(jit, options->compile_for));
    jit->basis = jit->compiler->identity;
    sp_digest_text(&jit->basis, sp_generator_version());
    digest_headers(&jit->basis, sp_runtime_headers);
    digest_headers(&jit->basis, sp_simulator_headers);
    sp_cache_open(&jit->cache, options->cache_folder, options->scratch_folder);
    return sp_supply_own_kernels(jit, jit->loads);
}

sp_status sp_jit_create(sp_jit **jit, const sp_jit_options *options) {
    if (!jit)
        return sp_fail(SP_ERROR_ARGUMENT, "creating an sp_jit takes a place for it");
    *jit = calloc(1, sizeof **jit);
    sp_status status =
        *jit ? set_up(*jit, options ? options : &(sp_jit_options){0}) : sp_fail_memory();
    if (status != SP_OK) {
        sp_jit_destroy(*jit);
        *jit = NULL;
    }
    return status;
}

void sp_jit_destroy(sp_jit *jit) {
    if (!jit)
        return;
    free(jit->compiler);
    free(jit->loaded);
    free(jit);
}

const char *sp_jit_arch(const sp_jit *jit) {
    return *jit->arch ? jit->arch : NULL;
}

sp_jit_counts sp_jit_count(const sp_jit *jit) {
    return jit->counts;
}

static sp_digest extended(sp_digest digest, const char *text) {
    sp_digest_text(&digest, text);
    return digest;
}

static const void *find_loaded(const sp_jit *jit, const sp_job *job) {
    for (int i = 0; i < jit->loaded_count; i++)
        if (sp_digest_equal(jit->loaded[i].key, job->key))
            return jit->loaded[i].entry;
    return NULL;
}

static sp_status load_images(sp_jit *jit, const sp_workload *workload) {
    Loaded *loaded =
        realloc(jit->loaded, (size_t)(jit->loaded_count + workload->count) * sizeof *loaded);
    if (!loaded)
        return sp_fail_memory();
    jit->loaded = loaded;
    for (const sp_job *job = workload->jobs; job < workload->jobs + workload->count; job++) {
        sp_path stem;
        sp_unit unit = sp_workload_unit(workload, job, &stem);
        const void **entry = &job->kernel.launch->entry;
        SP_TRY(jit->compiler->load(jit->compiler, &unit, job->image, entry));
        loaded[jit->loaded_count++] = (Loaded){job->key, *entry};
    }
    return SP_OK;
}

/* Kernels with their sources, or those of a program, which writes a source only on demand. */
typedef struct {
    const char *name;
    int count;
    const sp_kernel_source *kernels;
    sp_generated *generated;
    bool loads;
} Request;

static sp_status describe(const Request *request, int index, bool with_source,
                          sp_kernel_source *kernel) {
    if (!request->generated) {
        *kernel = request->kernels[index];
        return SP_OK;
    }
    sp_status status = sp_generated_kernel(request->generated, index, with_source, kernel);
    return status == SP_OK ? SP_OK : sp_fail(status, "%s", sp_generated_error(request->generated));
}

/* Makes a job of each kernel that is not yet loaded, with its image or else its source. */
static sp_status list_jobs(const sp_jit *jit, const Request *request, sp_workload *workload) {
    for (int i = 0; i < request->count; i++) {
        sp_job *job = &workload->jobs[workload->count];
        SP_TRY(describe(request, i, false, &job->kernel));
        job->key = request->generated
                       ? extended(jit->basis, job->kernel.key)
                       : extended(extended(jit->basis, job->kernel.name), job->kernel.source);
        const void *entry = request->loads ? find_loaded(jit, job) : NULL;
        if (entry) {
            job->kernel.launch->entry = entry;
            continue;
        }
        workload->count++;
        if (!sp_cache_fetch(&jit->cache, job->key, &job->image))
            SP_TRY(describe(request, i, true, &job->kernel));
    }
    return SP_OK;
}

static sp_status do_jobs(sp_jit *jit, sp_workload *workload, bool loads) {
    SP_TRY(sp_cache_make_scratch(&jit->cache, &workload->scratch));
    sp_status status = sp_workload_compile(workload);
    jit->counts.compiled += workload->compiled;
    jit->counts.fetched += status == SP_OK ? workload->count - workload->compiled : 0;
    if (status == SP_OK && loads)
        status = load_images(jit, workload);
    sp_remove_tree(workload->scratch.text);
    return status;
}

static sp_status serve(sp_jit *jit, Request request) {
    if (request.loads && !jit->loads)
        return sp_fail(SP_ERROR_ARGUMENT, "this sp_jit only compiles, for %s", jit->arch);
    sp_workload workload = {request.name, jit->compiler, &jit->cache, &jit->options,
                            .jobs = calloc((size_t)request.count + 1, sizeof(sp_job))};
    sp_status status = workload.jobs ? list_jobs(jit, &request, &workload) : sp_fail_memory();
    if (status == SP_OK && workload.count)
        status = do_jobs(jit, &workload, request.loads);
    for (int i = 0; i < workload.count; i++)
        free(workload.jobs[i].image.data);
    free(workload.jobs);
    return status;
}

static sp_status serve_program(sp_jit *jit, sp_generated *generated, bool loads) {
    if (!jit || !generated)
        return sp_fail(SP_ERROR_ARGUMENT, "the call takes an sp_jit and a generated program");
    const char *name = sp_generated_program(generated)->signature.name;
    return serve(jit,
                 (Request){name, sp_generated_kernel_count(generated), NULL, generated, loads});
}

sp_status sp_jit_compile(sp_jit *jit, sp_generated *generated) {
    return serve_program(jit, generated, false);
}

sp_status sp_jit_load(sp_jit *jit, sp_generated *generated) {
    return serve_program(jit, generated, true);
}

static sp_status serve_kernels(sp_jit *jit, Request request) {
    const sp_kernel_source *kernels = request.kernels;
    bool complete = jit && request.name && kernels && request.count >= 0;
    for (int i = 0; complete && i < request.count; i++)
        complete = kernels[i].name && kernels[i].source && (kernels[i].launch || !request.loads);
    if (!complete)
        return sp_fail(SP_ERROR_ARGUMENT, "a kernel needs a name, a source and, to load, a launch");
    return serve(jit, request);
}

sp_status sp_jit_compile_kernels(sp_jit *jit, const char *name, const sp_kernel_source *kernels,
                                 int count) {
    return serve_kernels(jit, (Request){name, count, kernels, NULL, false});
}

sp_status sp_jit_load_kernels(sp_jit *jit, const char *name, const sp_kernel_source *kernels,
                              int count) {
    return serve_kernels(jit, (Request){name, count, kernels, NULL, true});
}
