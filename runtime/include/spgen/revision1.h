/* What only the files of revision 1 use. Users have committed such files, so this stays. */
#ifndef SPGEN_REVISION1_H
#define SPGEN_REVISION1_H

#include <spgen/program.h>

/* A kernel's argument is an sp_range for each loop variable, an sp_operand for each buffer, and, if
 * it wants to know, an int64_t that says whether to accumulate. */
typedef struct {
    int lo, hi;
    int hole_lo, hole_length;
} sp_range;

typedef struct {
    void *data;
    union {
        int64_t stride[SP_MAX_DIMS]; /* of a port */
        int64_t turn[SP_MAX_DIMS];   /* along dims that wrap around */
    };
} sp_operand;

/* The typed calls pass any model on, so the check is added here. Code that includes such a file
 * may have hidden its `program`, and is then not checked. */
#if defined(SPGEN_GENERATED_SOURCE) && !defined(SPGEN_CHECKS_MODELS)
#define SP_IF_OWN(model, collective, call, otherwise)                                              \
    (sizeof program != sizeof(sp_program) ||                                                       \
             sp_model_expect(model, (const sp_program *)(const void *)&program, collective) ==     \
                 SP_OK                                                                             \
         ? (call)                                                                                  \
         : (otherwise))
#define sp_model_forward(model, ...)                                                               \
    SP_IF_OWN(model, true, sp_model_forward(model, __VA_ARGS__), SP_ERROR_ARGUMENT)
#define sp_model_step(model, ...)                                                                  \
    SP_IF_OWN(model, true, sp_model_step(model, __VA_ARGS__), SP_ERROR_ARGUMENT)
#define sp_model_backward(model, ...)                                                              \
    SP_IF_OWN(model, true, sp_model_backward(model, __VA_ARGS__), SP_ERROR_ARGUMENT)
#define sp_model_set_weight(model, key, values, broadcast, stream)                                 \
    SP_IF_OWN(model, broadcast, sp_model_set_weight(model, key, values, broadcast, stream),        \
              SP_ERROR_ARGUMENT)
#define sp_model_next_length(model, port)                                                          \
    SP_IF_OWN(model, false, sp_model_next_length(model, port), 0)
#endif

#ifdef SPGEN_KERNEL_H
SP_DEVICE int sp_slot(int position, int64_t turn, unsigned period) {
    return (int)(((unsigned)position + (unsigned)turn) % period);
}

SP_DEVICE int sp_tile(unsigned *block, sp_range range, unsigned tile) {
    const unsigned size = (unsigned)(range.hi - range.lo - range.hole_length);
    const int start = range.lo + sp_fixed_tile(block, size, tile);
    return start < range.hole_lo ? start : start + range.hole_length;
}
#endif

#endif
