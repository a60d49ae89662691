/* The keys that checkpoints from other sources have for a spec's weights. */
#ifndef SPGEN_SPEC_OTHER_NAMES_H
#define SPGEN_SPEC_OTHER_NAMES_H

#include "spec/document.h"

/* Gives each weight its `other_keys`. `top` is the scope of the spec's params. */
void add_other_keys(Graph *graph, const Document *document, const Scope *top);

#endif
