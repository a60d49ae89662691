/* Whole-number expressions over a node's loop variables: where an access reads.
 *
 * They are kept in a canonical form and interned, so equal expressions are equal pointers. */
#ifndef SPGEN_GRAPH_INDEX_H
#define SPGEN_GRAPH_INDEX_H

#include "base/context.h"

enum { MAX_VARS = 16 };

/* A bound that is never reached. Give a guard only the bounds that it can meet: an upper bound on
 * a streamed axis means that the layer needs the stream's end. */
#define UNBOUNDED (INT64_C(1) << 60)

typedef enum {
    INDEX_VAR,    /* loop variable number `value` */
    INDEX_LINEAR, /* value + the sum of the scaled terms; with no terms, a constant */
    INDEX_DIV,    /* x / value, rounded down */
    INDEX_MOD,    /* x mod value, never negative */
    INDEX_ABS,
    INDEX_CLAMP, /* x, held to [lo, hi) */
    INDEX_WITHIN /* x; outside [lo, hi) the access reads nothing and gives its fill value */
} IndexKind;

typedef struct Index Index;

typedef struct {
    int64_t scale;
    const Index *index;
} IndexTerm;

struct Index {
    IndexKind kind;
    uint32_t vars;    /* a bit for each variable that it uses */
    uint32_t guarded; /* whether an INDEX_WITHIN lies in it */
    int term_count;
    int64_t value, lo, hi;
    const Index *x;
    IndexTerm terms[];
};

const Index *index_const(Context *cx, int64_t value);
const Index *index_var(Context *cx, int var);
const Index *index_affine(Context *cx, const Index *x, int64_t scale, int64_t offset);
/* a * x + b * y */
const Index *index_combine(Context *cx, int64_t a, const Index *x, int64_t b, const Index *y);
const Index *index_div(Context *cx, const Index *x, int64_t divisor);
const Index *index_mod(Context *cx, const Index *x, int64_t divisor);
const Index *index_abs(Context *cx, const Index *x);
const Index *index_clamp(Context *cx, const Index *x, int64_t lo, int64_t hi);
const Index *index_within(Context *cx, const Index *x, int64_t lo, int64_t hi);

/* Whether its outermost operation is a padding whose ends are multiples of `step`. */
bool index_pads_in_steps(const Index *index, int64_t step);

/* Replaces each variable v by values[v]; a NULL entry leaves it. */
const Index *index_substitute(Context *cx, const Index *index, const Index *const *values);

/* The value at a point; false if a guard rejects it. */
bool index_evaluate(const Index *index, const int64_t *point, int64_t *value);

/* The half-open interval [lo, hi). */
typedef struct {
    int64_t lo, hi;
} Span;

static inline bool span_is_empty(Span span) {
    return span.hi <= span.lo;
}

/* Holds every value that the guards let through while each variable v stays in vars[v]. */
Span index_range(const Index *index, const Span *vars);

/* An equal index for as long as each variable v stays in vars[v], without what cannot matter. */
const Index *index_simplify(Context *cx, const Index *index, const Span *vars);

static inline bool index_uses(const Index *index, int var) {
    return var >= 0 && (index->vars >> var & 1U);
}

#endif
