/* Any text gives a value or an error message, as an expression and as a name. */
#include <stdlib.h>
#include <string.h>

#include "spec/expression.h"

typedef struct {
    Scope scope;
    Tree *scalar;
} Input;

static void as_expression(Context *cx, void *data) {
    Input *input = data;
    value_text(cx, evaluate(&input->scope, input->scalar));
}

static void as_name(Context *cx, void *data) {
    const Input *input = data;
    (void)cx;
    interpolate(&input->scope, input->scalar);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static Value items[] = {{VALUE_WHOLE, .whole = INT64_MIN}, {VALUE_REAL, .real = 0.5}};
    static Value list = {VALUE_LIST, COUNT_OF(items), .items = items};
    static const Shape shape = {2, "NC", {1, 8}};
    Context *cx = context_create();
    Source source = {"fuzz", format(cx, "%.*s", (int)size, size ? (const char *)data : "")};
    Table params = {0};
    int64_t work = 0;
    table_put(cx, &params, "list", &list);
    Input input = {{cx, &shape, &items[0], .params = &params, .work = &work},
                   tree_scalar(cx, (Location){&source, 1, 1}, source.text)};
    input.scalar->text_column = 1;
    if (!context_try(cx, as_expression, &input) && !strstr(context_error(cx), ": error: "))
        abort();
    if (!context_try(cx, as_name, &input) && !strstr(context_error(cx), ": error: "))
        abort();
    context_destroy(cx);
    return 0;
}
