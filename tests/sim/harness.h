/* What the simulator's tests share. It works on a GPU too. */
#ifndef HARNESS_H
#define HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { SKIPPED = 77 };

#define TEST(name) static void name(__attribute__((unused)) void **state)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define OK(call) expect_error(call, cudaSuccess, "", __FILE__, __LINE__)
#define FAILS(call, error, text) expect_error(call, error, text, __FILE__, __LINE__)

static inline void expect_error(cudaError_t got, cudaError_t wanted, const char *text,
                                const char *file, int line) {
    if (got != wanted || !strstr(cudaGetErrorString(got), text))
        fail_msg("%s:%d: %s (%s), expected %s (%s)", file, line, cudaGetErrorName(got),
                 cudaGetErrorString(got), cudaGetErrorName(wanted), text);
}

static inline bool have_device(void) {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0)
        return true;
    puts("skipped: no GPU");
    return false;
}

/* It lasts until reset_device(). */
static inline void *allocate(size_t bytes) {
    void *memory;
    OK(cudaMalloc(&memory, bytes));
    return memory;
}

static inline void *upload(const void *values, size_t bytes) {
    void *memory = allocate(bytes);
    OK(cudaMemcpy(memory, values, bytes, cudaMemcpyHostToDevice));
    OK(cudaStreamSynchronize(NULL));
    return memory;
}

static inline void download(void *values, const void *memory, size_t bytes) {
    OK(cudaMemcpy(values, memory, bytes, cudaMemcpyDeviceToHost));
}

static inline cudaError_t launch(const void *kernel, unsigned blocks, unsigned threads, void *args,
                                 size_t shared_bytes) {
    return cudaLaunchKernel(kernel, (dim3){blocks, 1, 1}, (dim3){threads, 1, 1}, (void *[]){args},
                            shared_bytes, NULL);
}

static inline cudaStream_t new_stream(unsigned flags) {
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

/* Makes `later` wait for what `earlier` has been given. */
static inline cudaError_t order_streams(cudaStream_t earlier, cudaStream_t later) {
    cudaEvent_t event;
    OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    OK(cudaEventRecord(event, earlier));
    const cudaError_t error = cudaStreamWaitEvent(later, event, 0);
    OK(cudaEventDestroy(event));
    return error;
}

static inline int reset_device(__attribute__((unused)) void **state) {
    return (int)cudaDeviceReset();
}

#define CASE(name) cmocka_unit_test_teardown(name, reset_device)

#endif
