/* The memory and the error exit of one run of the generator.
 *
 * Everything is allocated from the context and freed with it, so a failure can simply jump back
 * to context_try(): no pass checks for errors, and none leaks. */
#ifndef SPGEN_BASE_CONTEXT_H
#define SPGEN_BASE_CONTEXT_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct Context Context;

/* NULL when memory is short. */
Context *context_create(void);
void context_destroy(Context *cx);

/* Runs body(cx, data). False if it failed; context_error() then has the message. Calls nest. */
bool context_try(Context *cx, void (*body)(Context *, void *), void *data);
const char *context_error(const Context *cx);

/* Leaves the innermost context_try() with a finished message; see diagnostic.h for located ones. */
_Noreturn void context_abandon(Context *cx, const char *message);

/* Zeroed memory that lives as long as the context. */
void *context_alloc(Context *cx, size_t count, size_t size);
#define NEW(cx, Type) ((Type *)context_alloc(cx, 1, sizeof(Type)))
#define NEW_ARRAY(cx, Type, count) ((Type *)context_alloc(cx, (size_t)(count), sizeof(Type)))

char *format(Context *cx, const char *pattern, ...) PRINTF_LIKE(2, 3);
char *format_list(Context *cx, const char *pattern, va_list arguments) PRINTF_LIKE(2, 0);

/* The one shared copy of these bytes, so that equal values are equal pointers. */
const void *context_intern(Context *cx, const void *bytes, size_t size);

#endif
