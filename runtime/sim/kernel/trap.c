#include "kernel/trap.h"

#include "host/memory.h"
#include "kernel/grid.h"

#include <pthread.h>
#include <signal.h>

enum { SIGNAL_COUNT = 3 };

static const int signals[SIGNAL_COUNT] = {SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction earlier_actions[SIGNAL_COUNT];
static stack_t earlier_stack;
static pthread_t kernel_thread;

static void restore_actions(void) {
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaction(signals[i], &earlier_actions[i], NULL);
}

static ptrdiff_t offset_in(const guarded *memory, uintptr_t address) {
    return (ptrdiff_t)(address - (uintptr_t)memory->start);
}

__attribute__((noreturn)) static void report_access(const void *address) {
    const bool shared = sim_guard_near(&sim_shared, address);
    const guarded *near = shared ? &sim_shared : sim_allocation_near(address);
    if (!near)
        sim_abort_kernel(cudaErrorIllegalAddress, "illegal access at %p", address);
    sim_abort_kernel(cudaErrorIllegalAddress, "illegal access at offset %td of %zu bytes of %s",
                     offset_in(near, (uintptr_t)address), near->bytes,
                     shared ? "shared memory" : "an allocation");
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    if (!pthread_equal(pthread_self(), kernel_thread))
        restore_actions(); /* not ours: the instruction runs again, and meets its own handler */
    else if (number == SIGFPE)
        sim_abort_kernel(cudaErrorIllegalInstruction, "integer division by zero");
    else
        report_access(info->si_addr);
}

void sim_set_traps(void) {
    static unsigned char stack[128 * 1024]; /* a fiber's own may be what overflowed */
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, &earlier_stack);
    kernel_thread = pthread_self();
    /* The handler never returns, so the signal must stay unblocked. */
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < SIGNAL_COUNT; i++)
        sigaction(signals[i], &action, &earlier_actions[i]);
}

void sim_remove_traps(void) {
    restore_actions();
    sigaltstack(&earlier_stack, NULL);
}

void sp_sim_misaligned(const void *address, unsigned alignment) {
    sim_abort_kernel(cudaErrorMisalignedAddress, "an access at %p is not aligned to %u bytes",
                     address, alignment);
}

void sim_bad_shared_row(const char *call, int line, uintptr_t address) {
    const ptrdiff_t offset = offset_in(&sim_shared, address);
    if (address % 16 != 0)
        sim_abort_kernel(cudaErrorMisalignedAddress,
                         "%s on line %d: shared offset %td is not aligned to 16 bytes", call, line,
                         offset);
    sim_abort_kernel(cudaErrorIllegalAddress,
                     "%s on line %d: offset %td is outside the %zu bytes of shared memory", call,
                     line, offset, sim_shared.bytes);
}
