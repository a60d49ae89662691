#include "spec/tree.h"

#include <string.h>

enum { LONG_MAPPING = 16 };

Tree *tree_scalar(Context *cx, Location at, const char *text) {
    Tree *scalar = NEW(cx, Tree);
    *scalar = (Tree){.kind = TREE_SCALAR, .at = at, .text = text};
    return scalar;
}

Tree *tree_get(const Tree *mapping, const char *key) {
    if (!mapping || mapping->kind != TREE_MAPPING)
        return NULL;
    if (mapping->by_key)
        return table_get(mapping->by_key, key);
    FOR_EACH (item, mapping->items)
        if (strcmp(item->key->text, key) == 0)
            return item->value;
    return NULL;
}

void tree_put(Context *cx, Tree *mapping, TreeItem item) {
    PUSH(cx, mapping->items, item);
    if (mapping->by_key) {
        table_put(cx, mapping->by_key, item.key->text, item.value);
    } else if (mapping->items.count == LONG_MAPPING) {
        mapping->by_key = NEW(cx, Table);
        FOR_EACH (known, mapping->items)
            table_put(cx, mapping->by_key, known->key->text, known->value);
    }
}

const char *tree_describe(Context *cx, const Tree *tree) {
    switch (tree->kind) {
    case TREE_NULL: return "nothing";
    case TREE_LIST: return "a list";
    case TREE_MAPPING: return "a mapping";
    default: return format(cx, "'%.60s%s'", tree->text, strlen(tree->text) > 60 ? "..." : "");
    }
}
