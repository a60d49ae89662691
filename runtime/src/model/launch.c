#include <math.h>
#include <string.h>

#include "device/kernels.h"
#include "model/engine.h"

/* Setting the attribute also loads the kernel, which at its first launch could wait for the device,
 * and so for a lost rank. */
static sp_status prepare_kernel(const sp_kernel *kernel, int most_shared) {
    if (kernel->shared_bytes > most_shared)
        return sp_fail(SP_ERROR_CUDA,
                       "a kernel needs %d bytes of shared memory, but this GPU has %d; generate "
                       "the model with this GPU's --arch, or with none",
                       kernel->shared_bytes, most_shared);
    SP_TRY_CUDA(cudaFuncSetAttribute(kernel->entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     kernel->shared_bytes));
    return SP_OK;
}

sp_status sp_prepare_kernels(const sp_program *program) {
    int device = 0;
    int most_shared = 0;
    SP_TRY_CUDA(cudaGetDevice(&device));
    SP_TRY_CUDA(
        cudaDeviceGetAttribute(&most_shared, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    SP_TRY(prepare_kernel(&(sp_kernel){.entry = sp_copy_kernel()}, most_shared));
    for (int i = 0; i < program->step_count; i++)
        if (program->steps[i].kernel)
            SP_TRY(prepare_kernel(program->steps[i].kernel, most_shared));
    return SP_OK;
}

static sp_range range_of(const sp_model *model, const sp_step *step, int var) {
    sp_interval span = sp_step_span(model, step, var);
    sp_interval hole = step->hole && var == step->hole_var ? *sp_cut_at(step->hole, model->place)
                                                           : (sp_interval){0, 0};
    return (sp_range){span.lo, span.hi, hole.lo, hole.hi - hole.lo};
}

static int64_t length_of(sp_range range) {
    return sp_max(range.hi - range.lo - range.hole_length, 0);
}

static int64_t count_blocks(const sp_kernel *kernel, const sp_range *ranges) {
    int64_t blocks = 1;
    int64_t flattened = 1;
    for (int var = 0; var < kernel->free_count; var++) {
        if (kernel->tile[var])
            blocks *= sp_divide_up(length_of(ranges[var]), kernel->tile[var]);
        else
            flattened *= length_of(ranges[var]);
    }
    return blocks * (kernel->flat_tile ? sp_divide_up(flattened, kernel->flat_tile) : 1);
}

static sp_operand operand_of(const sp_call *call, const sp_buffer *buffer) {
    sp_view view = sp_view_of(call, buffer);
    sp_operand operand = {.data = (void *)view.base};
    memcpy(operand.stride, buffer->port == SP_NONE ? view.turn : view.stride, sizeof view.stride);
    return operand;
}

static sp_status launch(const sp_call *call, const sp_step *step, const sp_range *ranges,
                        int64_t blocks, cudaStream_t stream) {
    const sp_kernel *kernel = step->kernel;
    _Alignas(16) unsigned char args[SP_MAX_VARS * sizeof(sp_range) +
                                    SP_MAX_OPERANDS * sizeof(sp_operand) + sizeof(int64_t)];
    size_t used = (size_t)kernel->var_count * sizeof(sp_range);
    memcpy(args, ranges, used);
    for (int i = 0; i < kernel->operand_count; i++, used += sizeof(sp_operand)) {
        sp_operand operand = operand_of(call, step->operands[i]);
        memcpy(args + used, &operand, sizeof operand);
    }
    memcpy(args + used, &(int64_t){call->accumulate}, sizeof(int64_t));
    dim3 grid = {(unsigned)blocks, 1, 1};
    dim3 block = {(unsigned)kernel->threads, 1, 1};
    return SP_CUDA(cudaLaunchKernel(kernel->entry, grid, block, (void *[]){args},
                                    (size_t)kernel->shared_bytes, stream));
}

sp_status sp_launch_step(const sp_call *call, const sp_step *step, cudaStream_t stream) {
    sp_model *model = call->model;
    sp_range ranges[SP_MAX_VARS] = {0};
    double points = 1;
    for (int var = 0; var < step->kernel->var_count; var++) {
        ranges[var] = range_of(model, step, var);
        points *= (double)length_of(ranges[var]);
    }
    sp_interval chunk = sp_chunk(model, step->clock);
    int64_t blocks = count_blocks(step->kernel, ranges);
    if (!blocks || chunk.lo == chunk.hi)
        return SP_OK;
    if (launch(call, step, ranges, blocks, stream) != SP_OK)
        return sp_fail(SP_ERROR_CUDA, "%s: %s", step->label, sp_last_error());
    model->stats.launches++;
    model->stats.flops += llround(points * step->kernel->flops_per_point);
    return SP_OK;
}
