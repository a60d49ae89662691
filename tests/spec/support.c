#include "support.h"

#include <math.h>
#include <string.h>

int open_context(void **state) {
    *state = context_create();
    return *state ? 0 : -1;
}

int close_context(void **state) {
    context_destroy(*state);
    return 0;
}

typedef struct {
    const char *path;
    const void *bytes; /* NULL: from the file */
    size_t size;
    const SpecOptions *options;
    Loaded loaded;
} Request;

static void serve(Context *cx, void *data) {
    Request *request = data;
    SpecReport *report = &request->loaded.report;
    request->loaded.graph = request->bytes
                                ? spec_load_bytes(cx, request->path, request->bytes, request->size,
                                                  request->options, report)
                                : spec_load(cx, request->path, request->options, report);
}

static Loaded attempt(Context *cx, Request request) {
    return context_try(cx, serve, &request) ? request.loaded : (Loaded){.error = context_error(cx)};
}

Loaded try_bytes(Context *cx, const void *bytes, size_t size, const SpecOptions *options) {
    return attempt(cx, (Request){"spec.yaml", bytes, size, .options = options});
}

Loaded try_text(Context *cx, const char *text, const SpecOptions *options) {
    return try_bytes(cx, text, strlen(text), options);
}

Loaded try_file(Context *cx, const char *path, const SpecOptions *options) {
    return attempt(cx, (Request){path, .options = options});
}

Graph *load_text(Context *cx, const char *text, const SpecOptions *options) {
    Loaded loaded = try_text(cx, text, options);
    if (loaded.error)
        fail_msg("%s", loaded.error);
    return loaded.graph;
}

void assert_refused(Loaded loaded, const char *message_part) {
    if (!loaded.error || !strstr(loaded.error, message_part))
        fail_msg("wanted an error with \"%s\", got:\n%s", message_part,
                 loaded.error ? loaded.error : "a graph");
}

typedef struct {
    const Memory *memory;
    Phase last;
} Job;

static void run_job(Context *cx, void *data) {
    const Job *job = data;
    (void)cx;
    interpret(job->memory, job->last);
}

void run_graph(const Memory *memory, Phase last) {
    if (!context_try(memory->graph->cx, run_job, &(Job){memory, last}))
        fail_msg("%s", context_error(memory->graph->cx));
}

double *elements_of(const Memory *memory, const char *name) {
    const Tensor *tensor = find_tensor(memory->graph, name);
    if (!tensor)
        fail_msg("no tensor is named %s", name);
    return tensor ? memory->data[tensor->id] : NULL;
}

double fingerprint(const Graph *graph) {
    Memory memory = memory_create(graph, 1);
    double sum = 0;
    run_graph(&memory, PHASE_BACKWARD);
    FOR_EACH (tensor, graph->tensors)
        for (int64_t at = 0;
             (*tensor)->role == TENSOR_OUTPUT && at < shape_elements(&(*tensor)->shape); at++)
            sum += memory.data[(*tensor)->id][at] * sin((double)at + 1);
    assert_true(isfinite(sum));
    return sum;
}

static double dot(const Tensor *like, const double *a, const double *b) {
    double sum = 0;
    for (int64_t at = shape_elements(&like->shape) - 1; at >= 0; at--)
        sum += a[at] * b[at];
    return sum;
}

/* The outputs, weighted by their gradients, with one tensor moved by `step` along `direction`. */
static double loss_near(const Memory *memory, const Tensor *moved, const double *direction,
                        double step) {
    const Graph *graph = memory->graph;
    double *original = memory->data[moved->id];
    int64_t count = shape_elements(&moved->shape);
    memory->data[moved->id] = NEW_ARRAY(graph->cx, double, count);
    for (int64_t at = 0; at < count; at++)
        memory->data[moved->id][at] = original[at] + step * direction[at];
    run_graph(memory, PHASE_FORWARD);
    memory->data[moved->id] = original;
    double loss = 0;
    FOR_EACH (port, graph->tensors)
        if ((*port)->role == TENSOR_INPUT && (*port)->gradient_of)
            loss += dot(*port, memory->data[(*port)->id], memory->data[(*port)->gradient_of->id]);
    return loss;
}

void assert_gradients(const Graph *graph, const char *what) {
    const double step = 1e-6;
    Memory memory = memory_create(graph, 1);
    Memory directions = memory_create(graph, 2);
    int checked = 0;
    run_graph(&memory, PHASE_BACKWARD);
    FOR_EACH (port, graph->tensors) {
        const Tensor *primal = (*port)->gradient_of;
        if (!primal || (*port)->role != TENSOR_OUTPUT)
            continue;
        const double *direction = directions.data[primal->id];
        double derived = dot(primal, memory.data[(*port)->id], direction);
        double measured = (loss_near(&memory, primal, direction, step) -
                           loss_near(&memory, primal, direction, -step)) /
                          (2 * step);
        if (!(fabs(derived - measured) <= 1e-6 * (1 + fabs(measured))))
            fail_msg("%s gives %.9g, differences give %.9g, in\n%s", (*port)->name, derived,
                     measured, what);
        checked++;
    }
    assert_true(checked > 0);
}
