#include "host/call.h"

#include "host/settings.h"

#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

typedef struct {
    cudaError_t error;
    char description[SIM_MESSAGE_SIZE];
} report;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static report fault;
static sp_sim_host_counts counts;
static _Thread_local report latest;
static _Thread_local cudaError_t last_error;
static _Thread_local bool holds_lock, calls_forbidden;

bool sim_lock(void) {
    if (holds_lock)
        return false;
    pthread_mutex_lock(&mutex);
    holds_lock = true;
    counts.calls++;
    return true;
}

void sim_unlock(const bool *locked) {
    if (!*locked)
        return;
    holds_lock = false;
    pthread_mutex_unlock(&mutex);
}

sp_sim_host_counts *sim_host_counts(void) {
    return &counts;
}

void sim_count_poll(void) {
    counts.calls--;
}

sp_sim_host_counts sp_sim_host_counted(void) {
    LOCK();
    sim_count_poll();
    return counts;
}

void sim_pause(int rounds) {
    pthread_mutex_unlock(&mutex);
    if (rounds < 64)
        sched_yield();
    else
        nanosleep(&(struct timespec){.tv_nsec = rounds < 4096 ? 50000 : 1000000}, NULL);
    pthread_mutex_lock(&mutex);
}

void sim_forbid_calls(bool forbidden) {
    calls_forbidden = forbidden;
}

cudaError_t sim_usable(void) {
    if (calls_forbidden)
        return FAIL(cudaErrorNotPermitted, "a host function may not call CUDA");
    if (sim_settings()->malformed)
        return FAIL(cudaErrorInvalidValue, "%s must be a whole number, 0 or more",
                    sim_settings()->malformed);
    if (sim_settings()->devices == 0)
        return FAIL(cudaErrorNoDevice, "no device: SPGEN_SIM_DEVICES is 0");
    return sim_health();
}

static void write_report(report *to, cudaError_t error, const char *format, va_list values) {
    to->error = error;
    vsnprintf(to->description, sizeof to->description, format, values);
}

void sim_describe(cudaError_t error, const char *format, ...) {
    va_list values;
    va_start(values, format);
    write_report(&latest, error, format, values);
    va_end(values);
    last_error = error;
}

void sim_fault(cudaError_t error, const char *format, ...) {
    if (fault.error)
        return;
    va_list values;
    va_start(values, format);
    write_report(&fault, error, format, values);
    va_end(values);
}

cudaError_t sim_health(void) {
    if (fault.error)
        latest = fault;
    return fault.error;
}

void sim_clear_fault(void) {
    fault.error = latest.error = last_error = cudaSuccess;
}

cudaError_t cudaPeekAtLastError(void) {
    LOCK();
    TRY(sim_health());
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = cudaPeekAtLastError();
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
#define NAME(error)                                                                                \
    case error: return #error
    switch (error) {
        NAME(cudaSuccess);
        NAME(cudaErrorInvalidValue);
        NAME(cudaErrorMemoryAllocation);
        NAME(cudaErrorInvalidConfiguration);
        NAME(cudaErrorInvalidPitchValue);
        NAME(cudaErrorInvalidMemcpyDirection);
        NAME(cudaErrorInsufficientDriver);
        NAME(cudaErrorInvalidDeviceFunction);
        NAME(cudaErrorNoDevice);
        NAME(cudaErrorInvalidDevice);
        NAME(cudaErrorInvalidResourceHandle);
        NAME(cudaErrorIllegalState);
        NAME(cudaErrorNotReady);
        NAME(cudaErrorIllegalAddress);
        NAME(cudaErrorIllegalInstruction);
        NAME(cudaErrorMisalignedAddress);
        NAME(cudaErrorLaunchFailure);
        NAME(cudaErrorNotPermitted);
        NAME(cudaErrorStreamCaptureUnsupported);
        NAME(cudaErrorStreamCaptureInvalidated);
        NAME(cudaErrorStreamCaptureMerge);
        NAME(cudaErrorStreamCaptureUnmatched);
        NAME(cudaErrorStreamCaptureUnjoined);
        NAME(cudaErrorStreamCaptureIsolation);
        NAME(cudaErrorStreamCaptureImplicit);
        NAME(cudaErrorCapturedEvent);
        NAME(cudaErrorStreamCaptureWrongThread);
    }
#undef NAME
    return "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaSuccess)
        return "no error";
    return error == latest.error ? latest.description : cudaGetErrorName(error);
}
