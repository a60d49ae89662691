/* Line-oriented templates that read like their output.
 *
 *   ${expression}                  its value; further lines are indented like the first, and a
 *                                  line that holds nothing else vanishes if it is empty
 *   % if e / % elif e / % else     text is true unless it is empty
 *   % for name in e .. e           the end is left out
 *   % end
 *   % set name = e
 *   % assert e
 *   %% a comment on the template
 *
 * Expressions are C's on whole numbers: names, + - * / % ! && || comparisons and brackets. */
#ifndef SPGEN_EMIT_TEMPLATE_H
#define SPGEN_EMIT_TEMPLATE_H

#include "base/list.h"

typedef struct {
    const char *name;
    const char *text; /* NULL: it is a number */
    int64_t number;
} Binding;

/* A later binding hides an earlier one. Start with `Bindings bindings = {.cx = cx}`. */
typedef struct {
    Context *cx;
    LIST(Binding) list;
} Bindings;

void bind_text(Bindings *bindings, const char *name, const char *text);
void bind_number(Bindings *bindings, const char *name, int64_t number);

typedef struct {
    const char *name;
    const char *text;
} Template;

/* Fails, naming the template's line, on an unknown name or a false assertion. */
const char *template_expand(Template template, Bindings *bindings);

/* The same for a file of templates/, which the build embeds. */
const char *render(const char *name, Bindings *bindings);

extern const Template embedded_templates[]; /* ends with a NULL name */

#endif
