/* The grammar of expressions, which is a part of Python's. */
#ifndef SPGEN_SPEC_SYNTAX_H
#define SPGEN_SPEC_SYNTAX_H

#include "spec/tree.h"

typedef enum { VALUE_NONE, VALUE_BOOL, VALUE_WHOLE, VALUE_REAL, VALUE_LIST } ValueKind;

typedef struct Value {
    ValueKind kind;
    int count; /* of a list's items */
    union {
        int64_t whole; /* also a boolean, as 0 or 1 */
        double real;
        const struct Value *items;
    };
} Value;

typedef enum {
    SYNTAX_CONSTANT,
    SYNTAX_NAME,
    SYNTAX_LIST,
    SYNTAX_CALL,   /* name(args), which only a formula can take */
    SYNTAX_ITEM,   /* a[b] */
    SYNTAX_CHOICE, /* a if b else c */
    SYNTAX_OR,
    SYNTAX_AND,
    SYNTAX_NOT,
    SYNTAX_NEGATE,
    SYNTAX_ADD,
    SYNTAX_SUBTRACT,
    SYNTAX_MULTIPLY,
    SYNTAX_DIVIDE,
    SYNTAX_FLOOR_DIVIDE,
    SYNTAX_REMAINDER,
    SYNTAX_POWER,
    SYNTAX_EQUAL,
    SYNTAX_UNEQUAL,
    SYNTAX_LESS,
    SYNTAX_AT_MOST,
    SYNTAX_GREATER,
    SYNTAX_AT_LEAST,
} SyntaxKind;

typedef struct Syntax {
    SyntaxKind kind;
    int count; /* of args */
    Location at;
    const char *name; /* of a name, a function or an operator */
    Value value;
    const struct Syntax **args;
} Syntax;

/* Parses the `length` bytes at `offset` in a scalar's text. */
const Syntax *syntax_parse(Context *cx, const Tree *scalar, size_t offset, size_t length,
                           const Origin *use);

/* Whether an expression could refer to a param of this name. */
bool syntax_is_name(const char *text);

#endif
