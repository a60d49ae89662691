#include "use_tensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sp_tensor_file *file;
    require(sp_tensor_file_create(&file) == SP_OK);
    if (sp_parse_safetensors(file, data, size) == SP_OK)
        use_tensors(file);
    sp_tensor_file_close(file);
    return 0;
}
