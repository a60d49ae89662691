#include "emit/kernel.h"

const char *emit_attention(Kernel *kernel) {
    fail(kernel->cx, "there is no kernel for attention yet");
}
