/* Passes and the calls of a stream: walks over the steps. */
#include "model/engine.h"

enum { PORT_ALIGNMENT = 16, STEPS_BETWEEN_MILESTONES = 128 };

static sp_status run_step(const sp_call *call, const sp_step *step, bool last_chunk) {
    sp_model *model = call->model;
    cudaEvent_t done = model->routes[step->exchange].done;
    switch (step->action) {
    case SP_LAUNCH: return sp_launch_step(call, step, call->stream);
    case SP_GEMM: return sp_run_gemm(call, step);
    case SP_START:
        SP_TRY_CUDA(cudaEventRecord(model->fork, call->stream));
        SP_TRY_CUDA(cudaStreamWaitEvent(call->second, model->fork, 0));
        SP_TRY(sp_run_exchange(call, step->exchange));
        return SP_CUDA(cudaEventRecord(done, call->second));
    case SP_LAUNCH_BEHIND:
        SP_TRY(sp_launch_step(call, step, call->second));
        return SP_CUDA(cudaEventRecord(done, call->second));
    default:
        return step->action == SP_WAIT || last_chunk
                   ? SP_CUDA(cudaStreamWaitEvent(call->stream, done, 0))
                   : SP_OK;
    }
}

typedef struct {
    sp_timing *timings; /* NULL: no profile */
    cudaEvent_t start, stop;
} Stopwatch;

static sp_status time_step(const sp_call *call, int index, Stopwatch watch) {
    sp_model *model = call->model;
    sp_timing *timing = &watch.timings[index - model->program->forward_step];
    sp_stats before = model->stats;
    float milliseconds = 0;
    SP_TRY_CUDA(cudaEventRecord(watch.start, call->stream));
    SP_TRY(run_step(call, &model->program->steps[index], true));
    SP_TRY_CUDA(cudaEventRecord(watch.stop, call->stream));
    SP_TRY(sp_comm_synchronize(model->comm, call->stream));
    SP_TRY_CUDA(cudaEventElapsedTime(&milliseconds, watch.start, watch.stop));
    timing->milliseconds += milliseconds;
    timing->flops += model->stats.flops - before.flops;
    timing->bytes += model->stats.bytes_sent - before.bytes_sent;
    return SP_OK;
}

/* A launch blocks once CUDA's queue is full, and behind a lost rank it would block for ever. So
 * the host stays less far ahead than that, and waits where the timeout applies. */
static sp_status keep_pace(const sp_call *call) {
    sp_model *model = call->model;
    if (sp_comm_size(model->comm) == 1 || ++model->steps_since_milestone < STEPS_BETWEEN_MILESTONES)
        return SP_OK;
    model->steps_since_milestone = 0;
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    SP_TRY_CUDA(cudaStreamIsCapturing(call->stream, &capture));
    if (capture != cudaStreamCaptureStatusNone)
        return SP_OK;
    SP_TRY(sp_comm_await_event(model->comm, model->milestone));
    return SP_CUDA(cudaEventRecord(model->milestone, call->stream));
}

static sp_status run_steps(const sp_call *call, int first, int end, bool last_chunk,
                           Stopwatch watch) {
    for (int i = first; i < end; i++) {
        SP_TRY(keep_pace(call));
        SP_TRY(watch.timings ? time_step(call, i, watch)
                             : run_step(call, &call->model->program->steps[i], last_chunk));
    }
    return SP_OK;
}

static sp_status run_chunk(const sp_call *call, bool last_chunk, Stopwatch watch) {
    sp_model *model = call->model;
    const sp_program *program = model->program;
    SP_TRY(run_steps(call, program->forward_step, program->backward_step, last_chunk, watch));
    if (program->rows && ++model->row == program->rows && program->cycle) {
        model->row -= program->cycle;
        model->cycles++;
    }
    return SP_OK;
}

static sp_status run_forward(const sp_call *call, Stopwatch watch) {
    sp_model *model = call->model;
    sp_model_reset(model);
    for (int left = (int)sp_max(model->program->signature.calls, 1); left > 0; left--)
        SP_TRY(run_chunk(call, left == 1, watch));
    sp_model_reset(model);
    model->has_forward = true;
    return SP_OK;
}

static sp_status run_backward(const sp_call *call, Stopwatch watch) {
    const sp_program *program = call->model->program;
    call->model->has_forward = false;
    return run_steps(call, program->backward_step, program->step_count, true, watch);
}

static bool is_empty(const sp_model *model, int port, bool whole_clip) {
    sp_part part = sp_program_part(model->program, port, sp_comm_rank(model->comm));
    const sp_port *about = &model->program->signature.ports[port];
    for (int dim = 0; dim < about->buffer->dims; dim++)
        if (!part.stored[dim])
            return true;
    return !whole_clip && about->stream_dim != SP_NONE && !sp_model_next_length(model, port);
}

static sp_status check_arguments(const sp_model *model, void *const *ports) {
    return model && ports ? SP_OK
                          : sp_fail(SP_ERROR_ARGUMENT, "the call takes a model and its tensors");
}

static sp_status check_call(const sp_model *model, void *const *ports, bool backward,
                            bool whole_clip) {
    SP_TRY(check_arguments(model, ports));
    if (sp_comm_aborted(model->comm))
        return sp_fail(SP_ERROR_ABORTED, "the model's communicator was aborted");
    const sp_signature *signature = &model->program->signature;
    for (int i = 0; i < signature->port_count; i++) {
        if ((signature->ports[i].kind > SP_PORT_OUTPUT) != backward ||
            is_empty(model, i, whole_clip))
            continue;
        if (!ports[i] || (uintptr_t)ports[i] % PORT_ALIGNMENT)
            return sp_fail(SP_ERROR_ARGUMENT, "'%s' must be a device pointer aligned to %d bytes",
                           signature->ports[i].name, PORT_ALIGNMENT);
    }
    return SP_OK;
}

sp_status sp_model_forward(sp_model *model, void *const *ports, cudaStream_t stream) {
    SP_TRY(check_call(model, ports, false, true));
    return run_forward(&(sp_call){model, ports, true, false, stream, model->second},
                       (Stopwatch){0});
}

sp_status sp_model_step(sp_model *model, void *const *ports, cudaStream_t stream) {
    SP_TRY(check_arguments(model, ports));
    if (!model->program->rows)
        return sp_fail(SP_ERROR_ARGUMENT, "%s is not streamed", model->program->signature.name);
    if (model->row == model->program->rows)
        return sp_fail(SP_ERROR_ARGUMENT,
                       "%s cannot go past its declared length, because a longer input would expand "
                       "its spec to another graph; reset it, or generate it for a longer one",
                       model->program->signature.name);
    SP_TRY(check_call(model, ports, false, false));
    return run_chunk(&(sp_call){model, ports, false, false, stream, model->second}, true,
                     (Stopwatch){0});
}

int64_t sp_model_next_length(const sp_model *model, int port) {
    if (!model || port < 0 || port >= model->program->signature.port_count ||
        model->row == model->program->rows)
        return 0;
    sp_interval chunk = sp_chunk(model, model->program->signature.ports[port].buffer->clock);
    return chunk.hi - chunk.lo;
}

void sp_model_reset(sp_model *model) {
    if (!model)
        return;
    model->row = 0;
    model->cycles = 0;
}

sp_status sp_model_backward(sp_model *model, void *const *ports, bool accumulate,
                            cudaStream_t stream) {
    SP_TRY(check_arguments(model, ports));
    if (!model->program->signature.backward)
        return sp_fail(SP_ERROR_ARGUMENT, "%s was generated without --backward",
                       model->program->signature.name);
    SP_TRY(check_call(model, ports, true, true));
    if (!model->has_forward)
        return sp_fail(
            SP_ERROR_ARGUMENT,
            "each backward pass needs a forward pass before it, with no weight set since");
    return run_backward(&(sp_call){model, ports, true, accumulate, stream, model->second},
                        (Stopwatch){0});
}

int sp_program_step_count(const sp_program *program) {
    return program->step_count - program->forward_step;
}

sp_status sp_model_profile(sp_model *model, void *const *ports, sp_timing *timings,
                           cudaStream_t stream) {
    SP_TRY(check_call(model, ports, false, true));
    SP_TRY(check_call(model, ports, true, true));
    const sp_program *program = model->program;
    for (int i = 0; i < sp_program_step_count(program); i++) {
        const sp_step *step = &program->steps[program->forward_step + i];
        timings[i] = (sp_timing){.label = step->label, .bytes = step->bytes};
    }
    const sp_call call = {model, ports, true, false, stream, stream};
    Stopwatch watch = {.timings = timings};
    SP_TRY_CUDA(cudaEventCreate(&watch.start));
    sp_status status = SP_CUDA(cudaEventCreate(&watch.stop));
    if (status == SP_OK)
        status = run_forward(&call, watch);
    if (status == SP_OK)
        status = run_backward(&call, watch);
    (void)cudaEventDestroy(watch.start);
    if (watch.stop)
        (void)cudaEventDestroy(watch.stop);
    return status;
}
