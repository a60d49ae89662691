#include "emit/kernel.h"

const char *emit_correlation(Kernel *kernel) {
    fail(kernel->cx, "there is no kernel for correlation yet");
}
