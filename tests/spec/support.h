/* What the front end's tests share. Each test has a context, as its state. */
#ifndef SPGEN_TESTS_SPEC_SUPPORT_H
#define SPGEN_TESTS_SPEC_SUPPORT_H

/* cmocka has a macro named fail, and needs the four standard headers first. */
#include "interpret.h"
#include "spec/spec.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

int open_context(void **state);
int close_context(void **state);
#define SPEC_TEST(test) cmocka_unit_test_setup_teardown(test, open_context, close_context)

/* Either a graph or an error. */
typedef struct {
    Graph *graph;
    SpecReport report;
    const char *error;
} Loaded;

/* The spec is called spec.yaml. `options` may be NULL. */
Loaded try_bytes(Context *cx, const void *bytes, size_t size, const SpecOptions *options);
Loaded try_text(Context *cx, const char *text, const SpecOptions *options);
Loaded try_file(Context *cx, const char *path, const SpecOptions *options);

/* These fail the test on an error. */
Graph *load_text(Context *cx, const char *text, const SpecOptions *options);
void run_graph(const Memory *memory, Phase last);

void assert_refused(Loaded loaded, const char *message_part);

/* The elements of an input, output or weight. */
double *elements_of(const Memory *memory, const char *name);

/* A number that depends on every element of every output, for seeded inputs and weights. */
double fingerprint(const Graph *graph);

/* Holds each gradient against a central difference, along a seeded direction. */
void assert_gradients(const Graph *graph, const char *what);

#endif
