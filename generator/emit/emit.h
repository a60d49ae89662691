/* From a program to text: NAME.h and NAME.cu, or one kernel by itself. */
#ifndef SPGEN_EMIT_EMIT_H
#define SPGEN_EMIT_EMIT_H

#include "program/program.h"
#include "render/render.h"

typedef struct {
    const char *header, *source;
} Sources;

Sources emit_sources(const Program *program);

/* A source that compiles alone, and defines the kernel under that name. */
const char *emit_kernel(const Program *program, const ProgramKernel *kernel, const char *name);

/* The rest is shared within this folder. Each binds what the templates under program/ need. */
void bind_kernels(const Program *program, Bindings *bindings);
void bind_tables(const Program *program, Bindings *bindings);
void bind_steps(const Program *program, Bindings *bindings);
void bind_api(const Program *program, Bindings *bindings);

/* tables.c: "&cut_3", or nothing for NULL; and such addresses, in braces, up to the first NULL. */
const char *address_of(const Program *program, const void *table);
const char *addresses_of(const Program *program, const void *const *tables, int most);

#endif
