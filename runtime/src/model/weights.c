/* Getting weights into the layouts that kernels read. A rank takes only the box that it uses. */
#include <stdlib.h>
#include <string.h>

#include "model/engine.h"

/* The box of a dense tensor that a buffer stores. */
typedef struct {
    const sp_buffer *buffer;
    int64_t size[SP_MAX_DIMS], dense[SP_MAX_DIMS];
    int64_t first;  /* its first element in the dense tensor */
    int64_t extent; /* elements that it spans in the buffer; 0 if it is empty */
    bool whole;     /* on every rank */
} Portion;

static Portion portion_of(const sp_model *model, const sp_buffer *buffer, const int64_t *shape) {
    Portion portion = {.buffer = buffer, .extent = 1, .whole = true};
    bool empty = false;
    for (int64_t dim = buffer->dims - 1, dense = 1; dim >= 0; dense *= shape[dim--]) {
        sp_interval span = *sp_cut_at(buffer->stored[dim], model->place);
        portion.size[dim] = span.hi - span.lo;
        portion.dense[dim] = dense;
        portion.first += span.lo * dense;
        portion.extent += (portion.size[dim] - 1) * buffer->stride[dim];
        portion.whole &= buffer->stored[dim]->mesh_axis == SP_UNCUT;
        empty |= !portion.size[dim];
    }
    portion.extent = empty ? 0 : portion.extent;
    return portion;
}

/* The elements from `dim` inwards, if they are one run in the file and in the buffer; else 0. */
static int64_t run_length(const Portion *portion, int dim) {
    int64_t run = 1;
    for (int inner = portion->buffer->dims - 1; inner >= dim; run *= portion->size[inner--])
        if (portion->size[inner] > 1 &&
            (portion->dense[inner] != run || portion->buffer->stride[inner] != run))
            return 0;
    return run;
}

static sp_status read_portion(const Portion *portion, const sp_tensor *tensor, int dim,
                              int64_t first, char *host) {
    const sp_buffer *buffer = portion->buffer;
    int64_t run = run_length(portion, dim);
    if (run)
        return sp_tensor_read_in_range(tensor, first, run, buffer->dtype, host);
    int64_t step = buffer->stride[dim] * (int64_t)sp_dtype_bytes(buffer->dtype);
    for (int64_t i = 0; i < portion->size[dim]; i++)
        SP_TRY(read_portion(portion, tensor, dim + 1, first + i * portion->dense[dim],
                            host + i * step));
    return SP_OK;
}

static sp_status repack(const sp_call *call, const sp_weight *weight) {
    for (int i = 0; i < weight->step_count; i++)
        SP_TRY(sp_launch_step(call, &call->model->program->steps[weight->first_step + i],
                              call->stream));
    return SP_OK;
}

static sp_status upload(const sp_call *call, const Portion *portion, const sp_tensor *tensor,
                        uint64_t *fingerprint) {
    size_t bytes = (size_t)portion->extent * sp_dtype_bytes(portion->buffer->dtype);
    if (!bytes)
        return SP_OK;
    char *host = calloc(1, bytes);
    sp_status status =
        host ? read_portion(portion, tensor, 0, portion->first, host) : sp_fail_memory();
    if (status == SP_OK && portion->whole)
        *fingerprint = sp_fingerprint(*fingerprint, host, bytes);
    if (status == SP_OK)
        status = SP_CUDA(cudaMemcpyAsync(call->model->memory + portion->buffer->offset, host, bytes,
                                         cudaMemcpyHostToDevice, call->stream));
    if (status == SP_OK)
        status = SP_CUDA(cudaStreamSynchronize(call->stream));
    free(host);
    return status;
}

sp_status sp_program_check_weights(const sp_program *program, const sp_tensor_file *weights,
                                   sp_tensor_warnings *warnings) {
    if (!program)
        return sp_fail(SP_ERROR_ARGUMENT, "checking weights takes a program");
    const sp_signature *signature = &program->signature;
    sp_wanted_tensor *wanted = calloc((size_t)signature->weight_count + 1, sizeof *wanted);
    if (!wanted)
        return sp_fail_memory();
    for (int i = 0; i < signature->weight_count; i++) {
        const sp_weight *weight = &signature->weights[i];
        wanted[i] = (sp_wanted_tensor){weight->key, weight->dims, weight->shape, weight->any_shape};
    }
    sp_status status = sp_tensor_file_check(weights, wanted, signature->weight_count);
    if (status == SP_OK && warnings)
        status = sp_tensor_file_review(weights, wanted, signature->weight_count, warnings);
    free(wanted);
    return status;
}

sp_status sp_load_weights(sp_model *model, const sp_tensor_file *file, uint64_t *fingerprint) {
    const sp_program *program = model->program;
    const sp_call call = {.model = model, .stream = model->second};
    SP_TRY(sp_program_check_weights(program, file, NULL));
    for (int i = 0; i < program->signature.weight_count; i++) {
        const sp_weight *weight = &program->signature.weights[i];
        Portion portion = portion_of(model, weight->buffer, weight->shape);
        SP_TRY(upload(&call, &portion, sp_tensor_file_find(file, weight->key), fingerprint));
        SP_TRY(repack(&call, weight));
    }
    for (int i = 0; i < program->constant_count; i++) {
        const sp_constant *constant = &program->constants[i];
        sp_tensor tensor = {"constant", SP_F64, 1, {constant->size}, constant->values};
        Portion portion = portion_of(model, constant->buffer, tensor.shape);
        SP_TRY(upload(&call, &portion, &tensor, fingerprint));
    }
    return SP_CUDA(cudaStreamSynchronize(call.stream));
}

static const sp_weight *find_weight(const sp_signature *signature, const char *key) {
    for (int i = 0; i < signature->weight_count; i++)
        if (!strcmp(signature->weights[i].key, key))
            return &signature->weights[i];
    return NULL;
}

sp_status sp_model_set_weight(sp_model *model, const char *key, void *values, bool broadcast,
                              cudaStream_t stream) {
    if (!model || !key || !values)
        return sp_fail(SP_ERROR_ARGUMENT, "setting a weight takes a model, a key and values");
    const sp_weight *weight = find_weight(&model->program->signature, key);
    if (!weight)
        return sp_fail(SP_ERROR_WEIGHTS, "%s has no weight '%s'", model->program->signature.name,
                       key);
    Portion portion = portion_of(model, weight->buffer, weight->shape);
    size_t element = sp_dtype_bytes(weight->dtype);
    size_t bytes = element;
    sp_copy copy = {.dims = weight->dims,
                    .element_bytes = (int)element,
                    .from.data = (char *)values + (size_t)portion.first * element,
                    .to.data = model->memory + weight->buffer->offset};
    for (int dim = 0; dim < weight->dims; dim++) {
        copy.size[dim] = portion.size[dim];
        copy.from.stride[dim] = portion.dense[dim];
        copy.to.stride[dim] = weight->buffer->stride[dim];
        bytes *= (size_t)weight->shape[dim];
    }
    model->has_forward = false; /* repacking passes through the memory of its activations */
    if (broadcast)
        SP_TRY(sp_comm_broadcast_bytes(model->comm, values, bytes, 0, stream));
    if (portion.extent)
        SP_TRY(sp_copy_boxes(&copy, 1, stream));
    return repack(&(sp_call){.model = model, .stream = stream}, weight);
}
