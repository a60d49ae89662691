#include "cli/tensors.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/table.h"
#include "cli/files.h"

enum { BATCH_ELEMENTS = 4096 };

static const sp_dtype runtime_dtypes[] = {
    [DTYPE_F32] = SP_F32, [DTYPE_F16] = SP_F16, [DTYPE_BF16] = SP_BF16, [DTYPE_F64] = SP_F64};

static void must(Session *session, sp_status status) {
    if (status != SP_OK)
        session_fail(session, "%s", sp_last_error());
}

static void close_file(void *file) {
    sp_tensor_file_close(file);
}

const sp_tensor_file *tensors_open(Session *session, const char *path, const char *prefix) {
    sp_tensor_file *file = NULL;
    if (sp_tensor_file_open(&file, path, prefix) != SP_OK)
        fail(session->cx, "%s", sp_last_error());
    session_defer(session, close_file, file);
    return file;
}

static sp_tensor_file *create_set(Session *session) {
    sp_tensor_file *set = NULL;
    must(session, sp_tensor_file_create(&set));
    session_defer(session, close_file, set);
    return set;
}

/* `word` is FILE or NAME=FILE.npy. A .npy file with no NAME= takes `usual_key`, if there is one. */
static void add_file(Session *session, sp_tensor_file *set, const char *word,
                     const char *usual_key) {
    const char *equals = strchr(word, '='), *path = word, *key = NULL;
    if (path_ends_with(word, ".npy")) {
        bool named = equals && access(word, F_OK) != 0;
        key = named ? format(session->cx, "%.*s", (int)(equals - word), word) : usual_key;
        path = named ? equals + 1 : word;
    }
    const sp_tensor_file *file = tensors_open(session, path, NULL);
    for (int i = 0; i < sp_tensor_file_count(file); i++) {
        sp_tensor tensor = *sp_tensor_file_at(file, i);
        tensor.key = key ? key : tensor.key;
        if (!sp_tensor_file_find(set, tensor.key))
            must(session, sp_tensor_file_add(set, &tensor));
    }
}

static void add_files(Session *session, sp_tensor_file *set, const StringList *words,
                      const TensorList *ports) {
    bool only_choice = words->count == 1 && ports->count == 1;
    FOR_EACH (word, *words)
        add_file(session, set, *word, only_choice ? ports->items[0]->name : NULL);
}

const sp_tensor_file *tensors_given(Session *session, const Model *model) {
    sp_tensor_file *set = create_set(session);
    add_files(session, set, &session->options.inputs, &model->inputs);
    add_files(session, set, &session->options.references, &model->outputs);
    return set;
}

bool tensor_fits(const sp_tensor_file *file, const char *key, const Shape *shape) {
    const sp_wanted_tensor wanted = {key, shape->rank, shape->size, false};
    return sp_tensor_file_check(file, &wanted, 1) == SP_OK;
}

void tensors_require(Context *cx, const sp_tensor_file *file, const TensorList *wanted,
                     const char *what) {
    sp_wanted_tensor *list = NEW_ARRAY(cx, sp_wanted_tensor, wanted->count);
    for (int i = 0; i < wanted->count; i++) {
        const Tensor *tensor = wanted->items[i];
        bool any_shape =
            tensor->any_shape || (tensor->gradient_of && tensor->gradient_of->any_shape);
        list[i] =
            (sp_wanted_tensor){tensor->name, tensor->shape.rank, tensor->shape.size, any_shape};
    }
    if (sp_tensor_file_check(file, list, wanted->count) != SP_OK)
        fail(cx, "%s: %s", what, sp_last_error());
}

/* SplitMix64, as a number in [-1, 1). */
static float next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (float)((bits ^ bits >> 31) >> 40) * 0x1p-23F - 1;
}

typedef struct {
    float middle, reach;
} Range;

/* Activations keep about unit variance, and a vector that may be a variance or a divisor stays
 * positive. */
static Range plausible_range(const Tensor *tensor) {
    int64_t elements = shape_elements(&tensor->shape), longest = 1;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        longest = max64(longest, tensor->shape.size[axis]);
    if (tensor->role != TENSOR_WEIGHT)
        return (Range){0, sqrtf(3)};
    if (path_ends_with(tensor->name, "bias") || path_ends_with(tensor->name, "mean"))
        return (Range){0, 0.3F};
    if (longest == elements)
        return (Range){1, 0.3F};
    return (Range){0, sqrtf(3 * (float)tensor->shape.size[0] / (float)elements)};
}

/* The values depend on the seed and the name alone. */
static void fill_random(Session *session, const Tensor *tensor, char *data) {
    Range range = plausible_range(tensor);
    uint64_t state =
        hash_bytes(tensor->name, strlen(tensor->name)) + (uint64_t)session->options.seed;
    int64_t elements = shape_elements(&tensor->shape);
    for (int64_t first = 0; first < elements; first += BATCH_ELEMENTS) {
        float values[BATCH_ELEMENTS];
        int64_t count = min64(BATCH_ELEMENTS, elements - first);
        for (int64_t i = 0; i < count; i++)
            values[i] = range.middle + range.reach * next_uniform(&state);
        must(session, sp_convert(data + first * dtype_bytes(tensor->dtype),
                                 runtime_dtypes[tensor->dtype], values, SP_F32, count));
    }
}

/* Writes the tensors in their own dtypes and shapes; with no `source`, random ones. */
static const char *stage(Cache *cache, const TensorList *tensors, const sp_tensor_file *source,
                         const char *file_name) {
    Session *session = cache->session;
    sp_tensor_file *set = create_set(session);
    FOR_EACH (item, *tensors) {
        const Tensor *tensor = *item;
        int64_t elements = shape_elements(&tensor->shape);
        char *data =
            context_alloc(session->cx, (size_t)elements, (size_t)dtype_bytes(tensor->dtype));
        sp_tensor staged = {
            tensor->name, runtime_dtypes[tensor->dtype], tensor->shape.rank, {0}, data};
        memcpy(staged.shape, tensor->shape.size, (size_t)staged.dims * sizeof *staged.shape);
        if (source)
            must(session, sp_tensor_read(sp_tensor_file_find(source, tensor->name), 0, elements,
                                         staged.dtype, data));
        else
            fill_random(session, tensor, data);
        must(session, sp_tensor_file_add(set, &staged));
        session_poll(session);
    }
    const char *path = cache_scratch_path(cache, file_name);
    must(session, sp_tensor_file_write(set, path));
    return path;
}

static void check_weights(Session *session, const Model *model, bool may_invent) {
    const Options *options = &session->options;
    if (options->weights)
        tensors_require(session->cx,
                        tensors_open(session, options->weights, options->weight_prefix),
                        &model->weights, options->weights);
    else if (model->weights.count && !may_invent)
        fail(session->cx, "%s has weights, so it needs --weights FILE", model->graph->name);
}

Feed tensors_feed(Cache *cache, const Model *model, const sp_tensor_file *given, bool may_invent) {
    Session *session = cache->session;
    const Options *options = &session->options;
    bool invent_inputs = may_invent && !options->inputs.count;
    check_weights(session, model, may_invent);
    if (!invent_inputs)
        tensors_require(session->cx, given, &model->inputs, "the inputs");
    Feed feed = {.weights = options->weights};
    feed.inputs = stage(cache, &model->inputs, invent_inputs ? NULL : given, "inputs.safetensors");
    if (!feed.weights && model->weights.count)
        feed.weights = stage(cache, &model->weights, NULL, "weights.safetensors");
    return feed;
}
