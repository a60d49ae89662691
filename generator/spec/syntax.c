#include "spec/syntax.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "spec/limits.h"

#define DIGITS "0123456789"

/* How tightly operators bind. */
enum { OR_LEVEL, AND_LEVEL, NOT_LEVEL, COMPARE_LEVEL, SUM_LEVEL, PRODUCT_LEVEL, SIGN_LEVEL };

typedef struct {
    const char *symbol;
    SyntaxKind kind;
    int level;
} Operator;

/* Where one symbol starts another, the longer comes first. */
static const Operator operators[] = {
    {"or", SYNTAX_OR, OR_LEVEL},
    {"and", SYNTAX_AND, AND_LEVEL},
    {"==", SYNTAX_EQUAL, COMPARE_LEVEL},
    {"!=", SYNTAX_UNEQUAL, COMPARE_LEVEL},
    {"<=", SYNTAX_AT_MOST, COMPARE_LEVEL},
    {">=", SYNTAX_AT_LEAST, COMPARE_LEVEL},
    {"<", SYNTAX_LESS, COMPARE_LEVEL},
    {">", SYNTAX_GREATER, COMPARE_LEVEL},
    {"+", SYNTAX_ADD, SUM_LEVEL},
    {"-", SYNTAX_SUBTRACT, SUM_LEVEL},
    {"**", SYNTAX_POWER, SIGN_LEVEL},
    {"*", SYNTAX_MULTIPLY, PRODUCT_LEVEL},
    {"//", SYNTAX_FLOOR_DIVIDE, PRODUCT_LEVEL},
    {"/", SYNTAX_DIVIDE, PRODUCT_LEVEL},
    {"%", SYNTAX_REMAINDER, PRODUCT_LEVEL},
};

typedef struct {
    Context *cx;
    const Tree *scalar;
    const Origin *use;
    size_t offset;    /* of `text` in the scalar */
    const char *text; /* a terminated copy */
    const char *at;
    int depth;
} Reader;

static Location here(const Reader *reader) {
    Location at = reader->scalar->at;
    if (reader->scalar->text_column)
        at.column =
            reader->scalar->text_column + (int)reader->offset + (int)(reader->at - reader->text);
    return at;
}

static _Noreturn void refuse(const Reader *reader, const char *problem) {
    fail_at(reader->cx, here(reader), reader->use, "in the expression '%.80s': %s", reader->text,
            problem);
}

static _Noreturn void refuse_next(const Reader *reader, const char *wanted) {
    const char *advice = "";
    if (*reader->at == ',')
        advice = "; a list needs brackets, and a decimal a point";
    else if (*reader->at && strchr("&|!", *reader->at))
        advice = "; write 'and', 'or' and 'not'";
    else if (*reader->at == '=')
        advice = "; to compare, write '=='";
    else if ((unsigned char)*reader->at >= 0x80)
        advice = "; that is no ASCII character";
    const char *found = *reader->at ? format(reader->cx, "'%.20s'", reader->at) : "its end";
    refuse(reader, format(reader->cx, "expected %s, found %s%s", wanted, found, advice));
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

static void skip(Reader *reader, size_t length) {
    reader->at += length;
    reader->at += strspn(reader->at, " \t\n");
}

static bool looking_at(const Reader *reader, const char *symbol) {
    size_t length = strlen(symbol);
    return strncmp(reader->at, symbol, length) == 0 &&
           (!word_length(symbol) || word_length(reader->at) == length);
}

static bool accept(Reader *reader, const char *symbol) {
    bool found = looking_at(reader, symbol);
    if (found)
        skip(reader, strlen(symbol));
    return found;
}

static void expect(Reader *reader, const char *symbol) {
    if (!accept(reader, symbol))
        refuse_next(reader, format(reader->cx, "'%s'", symbol));
}

bool syntax_is_name(const char *text) {
    static const char *const keywords[] = {"and", "or", "not", "if", "else", "true", "false"};
    for (int i = 0; i < COUNT_OF(keywords); i++)
        if (strcmp(text, keywords[i]) == 0)
            return false;
    return *text && !isdigit((unsigned char)*text) && !text[word_length(text)];
}

static Syntax *make(const Reader *reader, SyntaxKind kind, int count) {
    Syntax *syntax = NEW(reader->cx, Syntax);
    *syntax = (Syntax){.kind = kind, .count = count, .at = here(reader)};
    syntax->args = count ? NEW_ARRAY(reader->cx, const Syntax *, count) : NULL;
    return syntax;
}

static const Syntax *constant(Reader *reader, Value value, size_t length) {
    Syntax *syntax = make(reader, SYNTAX_CONSTANT, 0);
    syntax->value = value;
    skip(reader, length);
    return syntax;
}

static size_t number_length(const char *text) {
    bool hexadecimal = text[0] == '0' && text[1] == 'x';
    size_t length = 0;
    while (word_length(text + length) || text[length] == '.') {
        length += text[length] == '.' ? 1 : word_length(text + length);
        if (!hexadecimal && strchr("eE", text[length - 1]) && text[length] &&
            strchr("+-", text[length]))
            length++;
    }
    return length;
}

static const Syntax *parse_number(Reader *reader) {
    size_t length = number_length(reader->at);
    char *digits = NEW_ARRAY(reader->cx, char, length + 1);
    for (size_t i = 0, kept = 0; i < length; i++)
        if (reader->at[i] != '_')
            digits[kept++] = reader->at[i];

    bool decimal = !digits[strspn(digits, DIGITS)];
    bool hexadecimal = strncmp(digits, "0x", 2) == 0;
    if (decimal && digits[0] == '0' && strlen(digits + strspn(digits, "0")) > 1)
        refuse(reader, "a leading zero makes a number octal to some YAML readers; remove it");
    char *end = NULL;
    Value value = {.kind = decimal || hexadecimal ? VALUE_WHOLE : VALUE_REAL};
    errno = 0;
    if (value.kind == VALUE_WHOLE)
        value.whole = strtoll(digits, &end, decimal ? 10 : 16);
    else
        value.real = strtod(digits, &end);
    if (*end)
        refuse(reader, format(reader->cx, "'%.40s' is not a number", digits));
    if (value.kind == VALUE_WHOLE ? errno == ERANGE : isinf(value.real))
        refuse(reader, "the number is too large");
    return constant(reader, value, length);
}

static const Syntax *parse_expression(Reader *reader);

/* After the opening bracket. Gives whether the last item has a comma. */
static bool parse_arguments(Reader *reader, Syntax *owner, const char *closing) {
    LIST(const Syntax *) items = {0};
    bool comma = true;
    while (comma && !looking_at(reader, closing)) {
        const Syntax *item = parse_expression(reader);
        PUSH(reader->cx, items, item);
        comma = accept(reader, ",");
    }
    expect(reader, closing);
    owner->args = items.items;
    owner->count = items.count;
    return comma;
}

static const Syntax *parse_name(Reader *reader) {
    size_t length = word_length(reader->at);
    Syntax *syntax = make(reader, SYNTAX_NAME, 0);
    syntax->name = format(reader->cx, "%.*s", (int)length, reader->at);
    skip(reader, length);
    if (accept(reader, "(")) {
        syntax->kind = SYNTAX_CALL;
        parse_arguments(reader, syntax, ")");
    }
    return syntax;
}

/* One item in round brackets, with no comma, is just that item. */
static const Syntax *parse_list(Reader *reader, const char *closing) {
    Syntax *list = make(reader, SYNTAX_LIST, 0);
    bool comma = parse_arguments(reader, list, closing);
    return list->count == 1 && !comma && *closing == ')' ? list->args[0] : list;
}

static const Syntax *parse_atom(Reader *reader) {
    const char *at = reader->at;
    if (accept(reader, "("))
        return parse_list(reader, ")");
    if (accept(reader, "["))
        return parse_list(reader, "]");
    if (looking_at(reader, ".inf") || looking_at(reader, ".Inf") || looking_at(reader, ".INF"))
        return constant(reader, (Value){.kind = VALUE_REAL, .real = INFINITY}, 4);
    if (looking_at(reader, ".nan") || looking_at(reader, ".NaN") || looking_at(reader, ".NAN"))
        return constant(reader, (Value){.kind = VALUE_REAL, .real = NAN}, 4);
    if (isdigit((unsigned char)at[*at == '.']))
        return parse_number(reader);
    if (!word_length(at))
        refuse_next(reader, "a number or a name");
    return parse_name(reader);
}

static const Syntax *parse_items(Reader *reader) {
    const Syntax *value = parse_atom(reader);
    while (looking_at(reader, "[")) {
        Syntax *item = make(reader, SYNTAX_ITEM, 2);
        expect(reader, "[");
        item->args[0] = value;
        item->args[1] = parse_expression(reader);
        expect(reader, "]");
        value = item;
    }
    return value;
}

static const Syntax *parse_level(Reader *reader, int level);

static const Syntax *parse_prefix(Reader *reader, SyntaxKind kind, const char *symbol, int level) {
    Syntax *syntax = make(reader, kind, 1);
    syntax->name = symbol;
    expect(reader, symbol);
    syntax->args[0] = parse_level(reader, level);
    return syntax;
}

static const Syntax *parse_operand(Reader *reader, int level) {
    if (level <= NOT_LEVEL && looking_at(reader, "not"))
        return parse_prefix(reader, SYNTAX_NOT, "not", NOT_LEVEL);
    if (looking_at(reader, "-"))
        return parse_prefix(reader, SYNTAX_NEGATE, "-", SIGN_LEVEL);
    return accept(reader, "+") ? parse_level(reader, SIGN_LEVEL) : parse_items(reader);
}

static const Operator *next_operator(const Reader *reader, int level) {
    for (int i = 0; *reader->at && i < COUNT_OF(operators); i++)
        if (looking_at(reader, operators[i].symbol))
            return operators[i].level >= level ? &operators[i] : NULL;
    return NULL;
}

static const Syntax *both(const Reader *reader, const Syntax *first, const Syntax *second) {
    Syntax *syntax = make(reader, SYNTAX_AND, 2);
    syntax->args[0] = first;
    syntax->args[1] = second;
    return syntax;
}

/* Operands, joined by operators that bind at least as tightly as `level`. */
static const Syntax *parse_level(Reader *reader, int level) {
    if (++reader->depth > MAX_NESTING)
        refuse(reader, format(reader->cx, "it nests deeper than the limit of %d", MAX_NESTING));
    const Syntax *left = parse_operand(reader, level);
    const Syntax *compared = NULL; /* b, when a < b may go on as a < b < c */
    for (const Operator *op = next_operator(reader, level); op; op = next_operator(reader, level)) {
        Syntax *syntax = make(reader, op->kind, 2);
        bool chained = compared && op->level == COMPARE_LEVEL;
        syntax->name = op->symbol;
        expect(reader, op->symbol);
        syntax->args[0] = chained ? compared : left;
        syntax->args[1] = parse_level(reader, op->level + (op->kind != SYNTAX_POWER));
        compared = op->level == COMPARE_LEVEL ? syntax->args[1] : NULL;
        left = chained ? both(reader, left, syntax) : syntax;
    }
    reader->depth--;
    return left;
}

static const Syntax *parse_expression(Reader *reader) {
    const Syntax *value = parse_level(reader, OR_LEVEL);
    if (!accept(reader, "if"))
        return value;
    Syntax *choice = make(reader, SYNTAX_CHOICE, 3);
    choice->args[0] = value;
    choice->args[1] = parse_level(reader, OR_LEVEL);
    expect(reader, "else");
    choice->args[2] = parse_expression(reader);
    return choice;
}

const Syntax *syntax_parse(Context *cx, const Tree *scalar, size_t offset, size_t length,
                           const Origin *use) {
    if (length > MAX_TEXT_BYTES)
        fail_at(cx, scalar->at, use, "the expression is longer than the limit of %d bytes",
                MAX_TEXT_BYTES);
    char *text = memcpy(NEW_ARRAY(cx, char, length + 1), scalar->text + offset, length);
    Reader reader = {cx, scalar, use, offset, text, text, 0};
    skip(&reader, 0);
    const Syntax *syntax = parse_expression(&reader);
    if (*reader.at)
        refuse_next(&reader, "an operator");
    return syntax;
}
