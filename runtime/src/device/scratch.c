/* Device memory for the length of one call. */
#include "fail_cuda.h"
#include "transport.h"

sp_status sp_scratch_acquire(char **scratch, size_t bytes, cudaStream_t stream) {
    *scratch = NULL;
    return bytes ? SP_CUDA(cudaMallocAsync((void **)scratch, bytes, stream)) : SP_OK;
}

sp_status sp_scratch_release(char *scratch, sp_status status, cudaStream_t stream) {
    cudaError_t error = scratch ? cudaFreeAsync(scratch, stream) : cudaSuccess;
    return status != SP_OK ? status : sp_cuda_status(error, "cudaFreeAsync");
}
