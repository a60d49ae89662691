/* cuTensorMapEncodeTiled, with the limits that cuda.h documents. */
#include "host/tensor_map.h"

#include "host/call.h"

#include <cuda.h>
#include <string.h>

enum { FIRST_VERSION = 12000, MAX_BOX = 256, MAX_ELEMENT_STRIDE = 8 };

_Static_assert(sizeof(tensor_map) <= sizeof(CUtensorMap), "a map holds our fields");

static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};

static bool dim_is_valid(uint64_t size, uint32_t box, uint32_t step) {
    return size >= 1 && size <= 1ULL << 32 && box >= 1 && box <= MAX_BOX && step >= 1 &&
           step <= MAX_ELEMENT_STRIDE;
}

static bool layout_is_valid(const tensor_map *map) {
    for (int dim = 1; dim < map->dims; dim++)
        if (map->stride[dim] % 16 != 0 || map->stride[dim] >= 1ULL << 40)
            return false;
    const uint64_t row_bytes = map->box[0] * map->stride[0];
    return map->data && (uintptr_t)map->data % 16 == 0 && row_bytes % 16 == 0 &&
           (map->swizzle_bytes == 16 || row_bytes <= map->swizzle_bytes);
}

static CUresult encode_tiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t dims,
                             void *data, const cuuint64_t *sizes, const cuuint64_t *strides,
                             const cuuint32_t *box, const cuuint32_t *steps,
                             CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                             CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if (!encoded || (uintptr_t)encoded % 64 != 0 || type >= sizeof element_bytes || dims < 1 ||
        dims > MAX_MAP_DIMS || swizzle > CU_TENSOR_MAP_SWIZZLE_128B ||
        promotion > CU_TENSOR_MAP_L2_PROMOTION_L2_256B)
        return CUDA_ERROR_INVALID_VALUE;
    tensor_map map = {TENSOR_MAP_MAGIC, (uint8_t)dims, (uint8_t)(16 << swizzle), .data = data};
    bool simulated = !interleave && !fill;
    for (uint32_t dim = 0; dim < dims; dim++) {
        if (!dim_is_valid(sizes[dim], box[dim], steps[dim]))
            return CUDA_ERROR_INVALID_VALUE;
        map.size[dim] = sizes[dim];
        map.stride[dim] = dim ? strides[dim - 1] : element_bytes[type];
        map.box[dim] = (uint16_t)box[dim];
        simulated = simulated && steps[dim] == 1;
    }
    if (!layout_is_valid(&map))
        return CUDA_ERROR_INVALID_VALUE;
    if (!simulated || (swizzle && map.box[0] * map.stride[0] != map.swizzle_bytes))
        return CUDA_ERROR_NOT_SUPPORTED;
    memset(encoded, 0, sizeof *encoded);
    memcpy(encoded, &map, sizeof map);
    return CUDA_SUCCESS;
}

/* As in CUDA, a symbol that is not found is no error: the function is then NULL. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    ENTER();
    if (!symbol || !function || version > CUDART_VERSION || flags != cudaEnableDefault)
        return FAIL(cudaErrorInvalidValue, "a driver entry point needs a name and a known version");
    const bool known = strcmp(symbol, "cuTensorMapEncodeTiled") == 0;
    *function = known && version >= FIRST_VERSION ? (void *)encode_tiled : NULL;
    if (found && *function)
        *found = cudaDriverEntryPointSuccess;
    else if (found)
        *found =
            known ? cudaDriverEntryPointVersionNotSufficent : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}
