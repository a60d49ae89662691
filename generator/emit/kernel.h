/* Writing one task's kernel: what the primitives' emitters share.
 *
 * In a kernel, each loop variable is an int under the name in `names`. Capitals are the spec's
 * axes, and templates keep their own locals in lower case. */
#ifndef SPGEN_EMIT_KERNEL_H
#define SPGEN_EMIT_KERNEL_H

#include "base/text.h"
#include "emit/spell.h"
#include "emit/template.h"
#include "plan/plan.h"

typedef struct {
    const Buffer *buffer;
    const char *name;
    bool written;
} Operand;

typedef struct {
    Context *cx;
    const Plan *plan;
    const Task *task;
    const char *names[MAX_VARS];
    Span ranges[MAX_VARS];
    LIST(Operand) operands;
    bool accumulates;
    bool all_live; /* the latest kernel_row() is always inside the range */
    int counter;   /* of the values that have been named */

    /* For the primitive's template: T (the dtype), element_bytes, threads, blocks_per_sm, lanes,
     * row_threads, and tile_origins, which declares V0 for each free variable V that has a tile.
     * It starts its kernel with ${signature}, and should bind `about`, a sentence on it. */
    Bindings bindings;
} Kernel;

/* The text of a task's kernel has this in place of its name, so that equal ones can be found. */
#define KERNEL_NAME "@kernel@"

Kernel *kernel_start(const Plan *plan, const Task *task);
const char *kernel_text(Kernel *kernel);

/* Kernels with equal keys have equal texts. */
Text kernel_likeness(const Kernel *kernel);

/* The bounds of a variable in this launch: numbers where they are the same in all. */
const char *kernel_lo(const Kernel *kernel, int var);
const char *kernel_hi(const Kernel *kernel, int var);
const char *kernel_length(const Kernel *kernel, int var);
bool kernel_is_fixed(const Kernel *kernel, int var);

/* Declares the tiled variables in `vars` for row number `row` of the block's tile, and `live`:
 * whether that row is inside the launch's range. */
const char *kernel_row(Kernel *kernel, uint32_t vars, const char *row);

/* Declares the variables in `vars`, the last fastest, for point number `flat` of their ranges. */
const char *kernel_unflatten(const Kernel *kernel, uint32_t vars, const char *flat);
const char *kernel_count(const Kernel *kernel, uint32_t vars, bool wide);

/* address.c. `names` spells the variables, each as a primary expression. */
typedef struct {
    const char *address; /* a pointer to the element */
    const char *inside;  /* the conditions of its guards; empty if it has none */
    const char *dtype;
} Reference;

Reference kernel_reference(const Kernel *kernel, const Access *access, const char *const *names);
const char *kernel_index(const Kernel *kernel, const Index *index, const char *const *names);

/* "a && b", without whichever is empty. */
const char *both(Context *cx, const char *a, const char *b);

/* values.c: code that computes expressions at one position, for the LANES channels from C on. */
typedef struct {
    const Expr *expr;
    const char *name;
} Named;

typedef struct {
    Kernel *kernel;
    bool wide;         /* in f64 */
    LIST(Named) known; /* what enclosing code has computed */
} Scope;

/* Wraps the statements that `use` gives for the values, which are C expressions for lane i. */
typedef const char *Use(const Scope *scope, const char *const *values, const void *data);
const char *scope_lanes(const Scope *scope, const Expr *const *exprs, int count, Use *use,
                        const void *data);

/* Computes, where `live` allows, a value that is the same for the whole row; later code uses it. */
const char *scope_define(Scope *scope, const Expr *expr);
const char *scope_fresh_name(const Scope *scope, const char *stem);
bool scope_varies(const Scope *scope, const Expr *expr);

/* "C + i < 3" if the last vector of a row is partial, else empty. */
const char *lane_guard(const Kernel *kernel);

/* The variables as lane i sees them. */
void lane_names(const Kernel *kernel, const char **names);

/* epilogue.c: the stores of one row, by the tiling's row_threads. It wants the row's variables, C0
 * and `live` declared. `core` is code that, given C, declares the arrays core0 and core1. */
const char *kernel_epilogue(Kernel *kernel, const char *core);

/* Binds m, n, warp_columns, the block's columns, and tile_stores, which stores `acc`. */
void bind_tensor_core_tile(Kernel *kernel);

/* pointwise.c: binds summed_range, which declares `first` and `end`, the block's share of the
 * summed points, and `counter`, their type. */
void bind_summed_range(Kernel *kernel);

/* Each renders its template. */
const char *emit_pointwise(Kernel *kernel);
const char *emit_reduction(Kernel *kernel);
const char *emit_contraction(Kernel *kernel);
const char *emit_correlation(Kernel *kernel);
const char *emit_attention(Kernel *kernel);

#endif
