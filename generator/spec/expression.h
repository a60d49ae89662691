/* The values of expressions, and of the {expression} in a name. */
#ifndef SPGEN_SPEC_EXPRESSION_H
#define SPGEN_SPEC_EXPRESSION_H

#include "graph/graph.h"
#include "spec/syntax.h"

/* What names mean, nearest first. Any of the four may be NULL. */
typedef struct {
    Context *cx;
    const Shape *shape;   /* axis letters */
    const Value *counter; /* i */
    const Table *block_params, *params;
    const Origin *use;    /* for messages */
    const Table *tensors; /* of a formula, for messages */
    int64_t *work;        /* the steps taken so far in the whole spec */
} Scope;

/* A scalar is an expression, and a list a list of them. */
Value evaluate(const Scope *scope, Tree *tree);

/* The two halves of that for a scalar: its text parsed, once, and the value of any part of it. */
const Syntax *syntax_of(const Scope *scope, Tree *scalar);
Value evaluate_syntax(const Scope *scope, const Syntax *syntax);

/* A scalar's text, with each {expression} replaced. */
const char *interpolate(const Scope *scope, const Tree *scalar);

/* Counts steps against the limit on a spec's work. */
void scope_spend(const Scope *scope, Location at, int64_t steps);

bool value_is_true(Value value);
double value_real(Value value);
const char *value_text(Context *cx, Value value);

#endif
