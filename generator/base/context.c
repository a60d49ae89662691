#include "base/context.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/table.h"

enum { BLOCK_BYTES = 1 << 20 };

typedef struct Block {
    struct Block *previous;
    size_t used, size;
    max_align_t data[];
} Block;

struct Context {
    Block *block;
    jmp_buf *exit;
    const char *error;
    Table interned;
};

Context *context_create(void) {
    return calloc(1, sizeof(Context));
}

void context_destroy(Context *cx) {
    while (cx && cx->block) {
        Block *block = cx->block;
        cx->block = block->previous;
        free(block);
    }
    free(cx);
}

bool context_try(Context *cx, void (*body)(Context *, void *), void *data) {
    jmp_buf here;
    jmp_buf *outer = cx->exit;
    cx->exit = &here;
    if (setjmp(here)) {
        cx->exit = outer;
        return false;
    }
    body(cx, data);
    cx->exit = outer;
    return true;
}

const char *context_error(const Context *cx) {
    return cx->error;
}

void context_abandon(Context *cx, const char *message) {
    cx->error = message;
    longjmp(*cx->exit, 1);
}

/* A large request gets a block of its own behind the current one, which stays open. */
static Block *add_block(Context *cx, size_t bytes) {
    bool own = cx->block && bytes > BLOCK_BYTES / 4;
    size_t size = own || bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    Block *block = calloc(1, sizeof(Block) + size);
    if (!block)
        context_abandon(cx, "error: out of memory");
    Block **link = own ? &cx->block->previous : &cx->block;
    block->size = size;
    block->previous = *link;
    *link = block;
    return block;
}

void *context_alloc(Context *cx, size_t count, size_t size) {
    const size_t alignment = _Alignof(max_align_t);
    if (size && count > SIZE_MAX / 2 / size)
        context_abandon(cx, "error: out of memory");
    size_t bytes = (count * size + alignment - 1) / alignment * alignment;
    Block *block = cx->block;
    if (!block || block->size - block->used < bytes)
        block = add_block(cx, bytes);
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

char *format_list(Context *cx, const char *pattern, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, pattern, again) + 1;
    va_end(again);
    char *text = context_alloc(cx, size, 1);
    (void)vsnprintf(text, size, pattern, arguments);
    return text;
}

char *format(Context *cx, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *text = format_list(cx, pattern, arguments);
    va_end(arguments);
    return text;
}

const void *context_intern(Context *cx, const void *bytes, size_t size) {
    return table_entry(cx, &cx->interned, bytes, size)->key;
}
