/* A naming is a list of rules, each of which replaces a run of a key's words. A key is read once
 * from the left, so what one rule has put in, no other changes. */
#include "spec/other_names.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "spec/limits.h"

enum { MAX_NAMINGS = 16, MAX_DIGITS = 9, TRIES_PER_STEP = 64 };

typedef struct {
    const Tree *name;
    LIST(TreeItem) rules;
} Naming;

typedef LIST(Naming) NamingList;

/* The name in a word such as "{level}", or NULL for a plain word. */
static const char *placeholder(Context *cx, const char *word, size_t length) {
    bool braced = length > 2 && word[0] == '{' && word[length - 1] == '}';
    return braced ? format(cx, "%.*s", (int)length - 2, word + 1) : NULL;
}

static void check_rule(Context *cx, const TreeItem *rule) {
    if (!rule->value->text || !*rule->value->text)
        fail_at(cx, rule->value->at, NULL,
                "'%s' needs the words that replace it (in quotes, if they hold a bracket), not %s",
                rule->key->text, tree_describe(cx, rule->value));
    for (const char *word = rule->key->text;; word++) {
        size_t length = strcspn(word, ".");
        const char *name = placeholder(cx, word, length);
        if (name ? !syntax_is_name(name) : !length || strcspn(word, "{}") < length)
            fail_at(cx, rule->key->at, NULL,
                    "'%s' must be words between dots, of which a {name} stands for any number",
                    rule->key->text);
        word += length;
        if (!*word)
            return;
    }
}

static void add_rules(Context *cx, NamingList *namings, const TreeItem *section) {
    if (section->value->kind != TREE_MAPPING)
        fail_at(cx, section->value->at, NULL,
                "the naming '%s' needs a mapping such as {conv_in: conv1}, not %s",
                section->key->text, tree_describe(cx, section->value));
    int at = 0;
    while (at < namings->count && strcmp(namings->items[at].name->text, section->key->text) != 0)
        at++;
    if (at == MAX_NAMINGS)
        fail_at(cx, section->key->at, NULL, "the spec has more than the limit of %d namings",
                MAX_NAMINGS);
    if (at == namings->count)
        PUSH(cx, *namings, (Naming){.name = section->key});
    FOR_EACH (rule, section->value->items) {
        check_rule(cx, rule);
        PUSH(cx, namings->items[at].rules, *rule);
    }
}

/* What follows the words that `pattern` matches at the start of `key`; NULL if it does not. */
static const char *match(Context *cx, const char *pattern, const char *key, Table *numbers) {
    for (;; pattern++, key++) {
        size_t wanted = strcspn(pattern, "."), length = strcspn(key, ".");
        if (*pattern != '{' ? wanted != length || strncmp(pattern, key, length) != 0
                            : !length || length > MAX_DIGITS || strspn(key, "0123456789") < length)
            return NULL;
        if (*pattern == '{' && numbers) {
            Value *number = NEW(cx, Value);
            *number = (Value){.kind = VALUE_WHOLE, .whole = strtol(key, NULL, 10)};
            table_put(cx, numbers, placeholder(cx, pattern, wanted), number);
        }
        pattern += wanted;
        key += length;
        if (!*pattern || !*key)
            return *pattern ? NULL : key;
    }
}

/* Adds what stands for the first words of `key`, and gives the rest. */
static const char *rename_start(const Naming *naming, const Scope *top, const char *key,
                                Text *renamed) {
    scope_spend(top, naming->name->at, naming->rules.count / TRIES_PER_STEP);
    FOR_EACH (rule, naming->rules) {
        if (!match(top->cx, rule->key->text, key, NULL))
            continue;
        Table numbers = {0};
        const char *rest = match(top->cx, rule->key->text, key, &numbers);
        Scope scope = *top;
        scope.block_params = &numbers;
        text_add(renamed, interpolate(&scope, rule->value));
        return rest;
    }
    text_append(renamed, key, strcspn(key, "."));
    return key + strcspn(key, ".");
}

static const char *rename_key(const Naming *naming, const Scope *top, const char *key) {
    Text renamed = {.cx = top->cx};
    for (const char *rest = key; *(rest = rename_start(naming, top, rest, &renamed)); rest++) {
        text_add(&renamed, ".");
        if (renamed.length > MAX_TEXT_BYTES)
            fail_at(top->cx, naming->name->at, NULL,
                    "'%s' gives '%s' a key longer than the limit of %d bytes", naming->name->text,
                    key, MAX_TEXT_BYTES);
    }
    return text_string(&renamed);
}

static void apply_naming(Graph *graph, const Naming *naming, int index, const Scope *top) {
    Table owners = {0};
    FOR_EACH (tensor, graph->tensors) {
        if ((*tensor)->role != TENSOR_WEIGHT)
            continue;
        const char *key = rename_key(naming, top, (*tensor)->name);
        const Tensor *owner = table_get(&owners, key);
        if (owner && strcmp(owner->name, (*tensor)->name) != 0)
            fail_at(graph->cx, naming->name->at, NULL, "'%s' gives both '%s' and '%s' the key '%s'",
                    naming->name->text, owner->name, (*tensor)->name, key);
        table_put(graph->cx, &owners, key, *tensor);
        (*tensor)->other_keys[index] = key;
    }
}

void add_other_keys(Graph *graph, const Document *document, const Scope *top) {
    NamingList namings = {0};
    FOR_EACH (section, document->other_names)
        add_rules(graph->cx, &namings, section);
    FOR_EACH (tensor, graph->tensors)
        if ((*tensor)->role == TENSOR_WEIGHT && namings.count)
            (*tensor)->other_keys = NEW_ARRAY(graph->cx, const char *, namings.count + 1);
    for (int i = 0; i < namings.count; i++)
        apply_naming(graph, &namings.items[i], i, top);
}
