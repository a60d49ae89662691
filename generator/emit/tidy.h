/* Finishing touches that let templates stay simple. */
#ifndef SPGEN_EMIT_TIDY_H
#define SPGEN_EMIT_TIDY_H

#include "base/context.h"

/* Removes each line "const int NAME = ...;" (or bool) that the rest of its block does not use, so a
 * template may declare every loop variable and leave no warning. Blocks are told by indentation. */
const char *drop_unused_constants(Context *cx, const char *code);

/* Breaks lines that are too long for a reader, between items or terms. */
const char *wrap_lines(Context *cx, const char *code);

#endif
