/* What a program might do with whatever a reader has accepted. */
#ifndef SPGEN_TESTS_USE_TENSORS_H
#define SPGEN_TESTS_USE_TENSORS_H

#include "files/files.h"

#include <stdlib.h>

static inline void require(bool condition) {
    if (!condition)
        abort();
}

static inline void read_whole(const sp_tensor *tensor, sp_dtype dtype) {
    int64_t elements = sp_tensor_elements(tensor);
    require(elements >= 0);
    void *values = malloc((size_t)elements * sp_dtype_bytes(dtype) + 1);
    require(sp_tensor_read(tensor, 0, elements, dtype, values) == SP_OK);
    free(values);
}

static inline void use_tensors(sp_tensor_file *file) {
    require(sp_tensor_file_sort(file) == SP_OK);
    for (int i = 0; i < sp_tensor_file_count(file); i++) {
        const sp_tensor *tensor = sp_tensor_file_at(file, i);
        bool is_float = sp_dtype_is_float(tensor->dtype);
        require(sp_tensor_file_find(file, tensor->key) == tensor);
        if (tensor->dtype != SP_OPAQUE)
            read_whole(tensor, is_float ? SP_F16 : tensor->dtype);
        sp_wanted_tensor wanted = {tensor->key, tensor->dims, tensor->shape, false};
        require((sp_tensor_file_check(file, &wanted, 1) == SP_OK) == is_float);
        sp_status range = sp_tensor_check_range(tensor, SP_F16);
        require(range == SP_OK || (range == SP_ERROR_WEIGHTS && is_float));
        sp_tensor_warnings warnings;
        require(sp_tensor_file_review(file, &wanted, 1, &warnings) == SP_OK && !warnings.moved);
    }
    sp_tensor_file *merged;
    require(sp_tensor_file_create(&merged) == SP_OK);
    for (int times = 0; times < 2; times++)
        require(sp_tensor_file_merge(merged, file) == SP_OK);
    require(sp_tensor_file_count(merged) == sp_tensor_file_count(file));
    sp_tensor_file_close(merged);
    sp_wanted_tensor misshapen = {"conv.weight", 1, (const int64_t[]){INT64_C(1) << 40}, false};
    require(sp_tensor_file_check(file, &misshapen, 1) == SP_ERROR_WEIGHTS);
}

#endif
