/* The keys that a mapping may have, and their values as C types.
 *
 * Unknown-key errors and the JSON Schema both come from these declarations. */
#ifndef SPGEN_SPEC_KEYS_H
#define SPGEN_SPEC_KEYS_H

#include "spec/expression.h"

typedef enum {
    KEY_FLAG,    /* a boolean */
    KEY_WHOLE,   /* a whole number */
    KEY_NUMBER,  /* any number */
    KEY_NUMBERS, /* a number, or a list of numbers or of pairs */
    KEY_BY_AXIS, /* axis -> KEY_NUMBERS */
    KEY_AXIS,    /* a letter or a position */
    KEY_AXES,    /* letters, as text or a list */
    KEY_CHOICE,  /* one of `choices` */
    KEY_CHOICES, /* one of them, or a list */
    KEY_TEXT,
    KEY_TEXTS,    /* text, or a list */
    KEY_SECTION,  /* a mapping with `keys` */
    KEY_SECTIONS, /* name -> KEY_SECTION */
    KEY_PARAMS,   /* name -> any value */
    KEY_NAMINGS,  /* name -> words -> text */
    KEY_LAYERS,
    KEY_NUMBERS_OR_BY_AXIS,
} KeyType;

/* Arrays of these end with a zeroed entry. */
typedef struct {
    const char *word;
    int value;
} Choice;

typedef struct Key {
    const char *name;
    KeyType type;
    bool required;
    const char *help;
    const Choice *choices;
    const struct Key *keys;
} Key;

/* A mapping (NULL if it was left out), and the names that its expressions see. */
typedef struct {
    Tree *tree;
    Scope scope;
} Keys;

/* Checks what needs no values: names, structure and choices, down through sections. */
void keys_check(Context *cx, const Tree *mapping, const Key *keys, const char *owner);

/* Its three parts, for a mapping whose keys come from several tables. */
const Key *key_find(const Key *keys, const char *name);
void key_check_value(Context *cx, const Key *key, const Tree *value);
void keys_check_required(Context *cx, const Tree *mapping, const Key *keys, const char *owner);

/* A value as a list: the items of a list, none for nothing, and otherwise the value alone. */
int tree_length(const Tree *tree);
Tree *tree_item(const Tree *tree, int index);

/* Fails at a key's value, or at the mapping if the key is absent. */
_Noreturn void key_fail(const Keys *keys, const char *name, const char *pattern, ...)
    PRINTF_LIKE(3, 4);

/* NULL if the key is absent or null. */
Tree *key_tree(const Keys *keys, const char *name);
Value key_value(const Keys *keys, const char *name);

/* Each gives the fallback for a key that is absent, or evaluates to null. */
bool key_flag(const Keys *keys, const char *name, bool fallback);
double key_number(const Keys *keys, const char *name, double fallback);
const char *key_text(const Keys *keys, const char *name, const char *fallback);
int key_choice(const Keys *keys, const char *name, const Choice *choices, int fallback);

/* A whole number from 1 to 2^31 - 1. With NO_DEFAULT as the fallback, the key is needed. */
enum { NO_DEFAULT = -1 };
int64_t key_count(const Keys *keys, const char *name, int64_t fallback);

/* Checks a part of a key's value. */
int64_t key_whole_in(const Keys *keys, const char *name, Value value, int64_t least, int64_t most);
double key_real(const Keys *keys, const char *name, Value value);

/* One value for each of `axes`: the items of a list of that length, or else the same for all. */
void key_per_axis(const Keys *keys, const char *name, const char *axes, Value *values);

/* Distinct capital letters, from "HW", "H, W" or [H, W]; NULL if the key is absent. */
const char *key_letters(const Keys *keys, const char *name);

/* The sizes in `shape` for the letters in `axes`. */
Shape key_shape(const Keys *keys);

/* The letter that a scalar names, itself or by its position in `shape`. It may be foreign. */
char read_axis(const Scope *scope, Tree *scalar, const Shape *shape);
int read_choice(Context *cx, const Tree *scalar, const char *name, const Choice *choices);

#endif
