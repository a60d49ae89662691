/* Writing a plan's tables and the API around them: what those emitters share. */
#ifndef SPGEN_EMIT_PROGRAM_H
#define SPGEN_EMIT_PROGRAM_H

#include "base/text.h"
#include "emit/spell.h"
#include "emit/template.h"
#include "plan/plan.h"

/* Tables are defined when first named, so none is unused, and each comes before its users. */
typedef struct {
    Context *cx;
    const Plan *plan;
    Bindings bindings;
    BufferList ports;  /* in the order of the API */
    int *port_numbers; /* by tensor id */
    Table names;       /* of what has been defined, by address or by text */
    Table likenesses;  /* of kernels, to their names */
    Text kernels, cuts, clocks, buffers;
    int kernel_count, cut_count, clock_count;
} Program;

/* The port's sp_port_kind. */
typedef enum {
    PORT_INPUT,
    PORT_OUTPUT,
    PORT_OUTPUT_GRADIENT,
    PORT_INPUT_GRADIENT,
    PORT_WEIGHT_GRADIENT,
    PORT_KINDS
} PortKind;

PortKind port_kind(const Tensor *tensor);

/* tables.c: each gives the address of a table, such as "&cut_3". */
const char *refer_to_clock(Program *program, const Clock *clock);
const char *refer_to_cut(Program *program, const Cut *cut);
const char *refer_to_buffer(Program *program, const Buffer *buffer);
const char *refer_to_region(Program *program, const Region *region, int count);
void bind_signature(Program *program);

/* gemm.c: likewise, for a task that cuBLASLt computes. */
const char *refer_to_gemm(Program *program, const Task *task);

/* steps.c */
void bind_steps(Program *program);

/* api.c */
void bind_api(Program *program);

#endif
