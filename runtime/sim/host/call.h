/* What every call of the API does: take the one lock, and report errors. */
#ifndef SIM_CALL_H
#define SIM_CALL_H

#include <cuda_runtime_api.h>
#include <spgen/sim.h>
#include <stdbool.h>

enum { SIM_MESSAGE_SIZE = 512 };

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const cudaError_t try_error = (call);                                                      \
        if (try_error)                                                                             \
            return try_error;                                                                      \
    } while (0)

/* Holds the lock until the function returns. */
#define LOCK() __attribute__((cleanup(sim_unlock), unused)) const bool locked = sim_lock()

/* The same, and returns at once unless there is a working device. */
#define ENTER()                                                                                    \
    LOCK();                                                                                        \
    TRY(sim_usable())

bool sim_lock(void);
void sim_unlock(const bool *locked);
cudaError_t sim_usable(void);

/* Taking the lock counts a call, which one that only polls then takes back. */
sp_sim_host_counts *sim_host_counts(void);
void sim_count_poll(void);

/* Lets other threads and processes run: briefly at first, longer after many `rounds`. */
void sim_pause(int rounds);

/* Marks the calling thread as inside a host function, where the API is off limits. */
void sim_forbid_calls(bool forbidden);

/* Both record an error with its description. A fault is sticky: only the first counts, and every
 * later call returns it. */
__attribute__((format(printf, 2, 3))) void sim_describe(cudaError_t error, const char *format, ...);
__attribute__((format(printf, 2, 3))) void sim_fault(cudaError_t error, const char *format, ...);
#define FAIL(error, ...) (sim_describe(error, __VA_ARGS__), error)
#define OUT_OF_MEMORY() FAIL(cudaErrorMemoryAllocation, "the host is out of memory")

/* The fault, or success. */
cudaError_t sim_health(void);
void sim_clear_fault(void);

#endif
