/* Any bytes give a graph or an error message, with and without gradients. */
#include <stdlib.h>
#include <string.h>

#include "spec/spec.h"

typedef struct {
    const uint8_t *data;
    size_t size;
    SpecOptions options;
} Input;

static void load(Context *cx, void *data) {
    const Input *input = data;
    SpecReport report;
    spec_load_bytes(cx, "no such folder/spec.yaml", input->data, input->size, &input->options,
                    &report);
}

/* Whether it loads. */
static bool try_to_load(Input input) {
    Context *cx = context_create();
    bool loaded = context_try(cx, load, &input);
    if (!loaded && (!strstr(context_error(cx), "error: ") || context_failure(cx) != FAILURE_INPUT))
        abort();
    context_destroy(cx);
    return loaded;
}

/* An include would make the run depend on other files. */
static bool mentions_include(const uint8_t *data, size_t size) {
    static const char word[] = "include";
    for (size_t at = 0; at + strlen(word) <= size; at++)
        if (memcmp(data + at, word, strlen(word)) == 0)
            return true;
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (mentions_include(data, size))
        return 0;
    if (try_to_load((Input){data, size, {.backward = false}}))
        try_to_load((Input){data, size, {.backward = true}});
    return 0;
}
