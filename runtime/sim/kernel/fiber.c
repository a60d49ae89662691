#include "kernel/fiber.h"

#include "host/device.h"
#include "host/guard.h"

#include <stdint.h>

#if defined(__x86_64__) && defined(__ELF__) && !defined(SIM_PORTABLE)
#define SWITCH_IN_ASSEMBLY
#else
#include <ucontext.h>
#endif

#ifdef __has_feature
#if __has_feature(address_sanitizer)
#define UNDER_ASAN
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) && !defined(UNDER_ASAN)
#define UNDER_ASAN
#endif

enum { STACK_BYTES = 256 * 1024 };

struct fiber {
#ifdef SWITCH_IN_ASSEMBLY
    void *stack_pointer;
#else
    ucontext_t context;
#endif
    void (*entry)(void);
    const void *stack;
    size_t stack_bytes;
    void *fake_stack; /* AddressSanitizer's */
};

static fiber host, fibers[MAX_THREADS];
static guarded stacks[MAX_THREADS];
static size_t fiber_count;

#ifdef UNDER_ASAN
#include <sanitizer/asan_interface.h>

static fiber *departed;

static void depart(fiber *from, const fiber *to) {
    departed = from;
    __sanitizer_start_switch_fiber(&from->fake_stack, to->stack, to->stack_bytes);
}

/* This is also how the bounds of the host's stack become known. */
static void arrive(const fiber *self) {
    __sanitizer_finish_switch_fiber(self->fake_stack, &departed->stack, &departed->stack_bytes);
}

static void forget_frames(const fiber *self) {
    __asan_unpoison_memory_region(self->stack, self->stack_bytes);
}
#else
#define depart(from, to) ((void)0)
#define arrive(self) ((void)0)
#define forget_frames(self) ((void)0)
#endif

static void start(const fiber *self) {
    arrive(self);
    self->entry();
}

#ifdef SWITCH_IN_ASSEMBLY
/* swapcontext makes a system call, and takes some fifty times as long as this. It saves the
 * registers that a call preserves. `to` stays in the first argument's register for start(). */
void sim_swap_stacks(fiber *to, fiber *from);
__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl sim_swap_stacks\n"
        ".hidden sim_swap_stacks\n"
        ".type sim_swap_stacks, @function\n"
        "sim_swap_stacks:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rsi)\n"
        "  mov (%rdi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  ret\n"
        ".size sim_swap_stacks, . - sim_swap_stacks\n"
        ".popsection\n");

static bool prepare(fiber *self, unsigned char *stack) {
    enum { SAVED_REGISTERS = 6 };
    uintptr_t *top = (uintptr_t *)(stack + self->stack_bytes);
    top[-1] = 0; /* start()'s return address, where backtraces end */
    top[-2] = (uintptr_t)start;
    self->stack_pointer = top - 2 - SAVED_REGISTERS;
    return true;
}
#else
static void sim_swap_stacks(fiber *to, fiber *from) {
    swapcontext(&from->context, &to->context);
}

static void start_numbered(int index) {
    start(&fibers[index]);
}

static bool prepare(fiber *self, unsigned char *stack) {
    if (getcontext(&self->context) != 0)
        return false;
    self->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = self->stack_bytes};
    makecontext(&self->context, (void (*)(void))start_numbered, 1, (int)(self - fibers));
    return true;
}
#endif

fiber *sim_host_fiber(void) {
    return &host;
}

fiber *sim_fiber_new(void (*entry)(void)) {
    guarded *stack = &stacks[fiber_count];
    if (!stack->pages && !sim_guard_map(stack, STACK_BYTES))
        return NULL;
    /* Tops at one offset in their pages would all compete for a few sets of the cache. */
    const size_t stagger = fiber_count * 13 % 64 * 64;
    fiber *fresh = &fibers[fiber_count++];
    fresh->entry = entry;
    fresh->stack = stack->pages;
    fresh->stack_bytes = STACK_BYTES - stagger;
    forget_frames(fresh);
    return prepare(fresh, stack->pages) ? fresh : NULL;
}

void sim_fiber_discard_all(void) {
    fiber_count = 0;
}

void sim_fiber_switch(fiber *from, fiber *to) {
    depart(from, to);
    sim_swap_stacks(to, from);
    arrive(from);
}
