/* Values as C spells them. Text from a spec reaches generated code only through these. */
#ifndef SPGEN_EMIT_SPELL_H
#define SPGEN_EMIT_SPELL_H

#include "graph/graph.h"

const char *spell_string(Context *cx, const char *text);

/* Safe inside a block comment, on one line. */
const char *spell_comment(Context *cx, const char *text);

/* Letters, digits and single underscores, with a letter first; at most `limit` of the last. */
const char *spell_identifier(Context *cx, const char *text, size_t limit);

/* Of a dotted path, with any numbers after it. */
const char *last_word(const char *path);

/* The shortest literal that reads back as the value, as a float unless `wide`. */
const char *spell_real(Context *cx, double value, bool wide);

/* "NCHW 1 x 3 x 8 x 8" */
const char *spell_shape(Context *cx, const Shape *shape);

/* "{1, 2, 3}" */
const char *spell_numbers(Context *cx, const int64_t *numbers, int count);

#endif
