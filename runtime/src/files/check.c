/* Comparing a file with the weights that a model wants. */
#include "fail.h"
#include "files/files.h"
#include "shape.h"

#include <stdlib.h>
#include <string.h>

/* Keys are compared by no more than this many characters. */
enum { COMPARED_LENGTH = 255 };

static bool same_apart_from_ones(const sp_tensor *tensor, const sp_wanted_tensor *wanted) {
    for (int t = 0, w = 0;; t++, w++) {
        while (t < tensor->dims && tensor->shape[t] == 1)
            t++;
        while (w < wanted->dims && wanted->shape[w] == 1)
            w++;
        if (t == tensor->dims || w == wanted->dims)
            return t == tensor->dims && w == wanted->dims;
        if (tensor->shape[t] != wanted->shape[w])
            return false;
    }
}

static bool matches(const sp_tensor *tensor, const sp_wanted_tensor *wanted) {
    if (!tensor || !sp_dtype_is_float(tensor->dtype))
        return false;
    if (wanted->any_shape)
        return sp_tensor_elements(tensor) == sp_shape_elements(wanted->dims, wanted->shape);
    return same_apart_from_ones(tensor, wanted);
}

/* The edit distance, or `limit` if it is no less. */
static int64_t distance(const char *a, const char *b, int64_t limit) {
    for (; *a && *a == *b; a++)
        b++;
    int64_t row[COMPARED_LENGTH + 1], columns = (int64_t)strnlen(b, COMPARED_LENGTH);
    for (int64_t j = 0; j <= columns; j++)
        row[j] = j;
    for (int64_t i = 0; a[i] && i < COMPARED_LENGTH; i++) {
        int64_t diagonal = row[0]++, least = row[0];
        for (int64_t j = 1; j <= columns; j++) {
            int64_t replaced = diagonal + (a[i] != b[j - 1]);
            diagonal = row[j];
            row[j] = sp_min(replaced, sp_min(row[j], row[j - 1]) + 1);
            least = sp_min(least, row[j]);
        }
        if (least >= limit)
            return limit;
    }
    return sp_min(row[columns], limit);
}

/* Whether `key` is `tail` under some prefix, as "vae.conv.bias" is "conv.bias". */
static bool has_tail(const char *key, const char *tail) {
    size_t length = strlen(key), tail_length = strlen(tail);
    return length > tail_length && key[length - tail_length - 1] == '.' &&
           strcmp(key + length - tail_length, tail) == 0;
}

/* A tensor that is wanted under its own key is no candidate for another. */
static const char *nearest_key(const sp_tensor_file *file, const bool *claimed, const char *key) {
    const char *nearest = NULL;
    int64_t least = INT64_MAX;
    for (int i = 0; i < sp_tensor_file_count(file); i++) {
        const char *candidate = file->tensors[i].key;
        if (!claimed[i] && (has_tail(candidate, key) || has_tail(key, candidate)))
            return candidate;
    }
    for (int i = 0; i < sp_tensor_file_count(file); i++) {
        int64_t apart = claimed[i] ? least : distance(key, file->tensors[i].key, least);
        if (apart < least) {
            least = apart;
            nearest = file->tensors[i].key;
        }
    }
    return nearest;
}

static void describe(const sp_tensor_file *file, const bool *claimed,
                     const sp_wanted_tensor *wanted) {
    const sp_tensor *tensor = sp_tensor_file_find(file, wanted->key);
    sp_shape_text shape = sp_format_shape(wanted->dims, wanted->shape);
    if (!tensor) {
        const char *nearest = nearest_key(file, claimed, wanted->key);
        sp_append_error("\n  '%s' %s is missing", wanted->key, shape.text);
        if (nearest)
            sp_append_error("; the nearest key is '%s'", nearest);
    } else if (!sp_dtype_is_float(tensor->dtype)) {
        sp_append_error("\n  '%s' is %s, not f32, f16, bf16 or f64", wanted->key,
                        sp_dtype_name(tensor->dtype));
    } else {
        sp_append_error("\n  '%s' has shape %s, not %s%s", wanted->key,
                        sp_format_shape(tensor->dims, tensor->shape).text,
                        wanted->any_shape ? "as many elements as " : "", shape.text);
    }
}

sp_status sp_tensor_file_check(const sp_tensor_file *file, const sp_wanted_tensor *wanted,
                               int count) {
    bool *claimed = calloc((size_t)sp_tensor_file_count(file) + 1, sizeof *claimed);
    if (!claimed)
        return sp_fail_memory();
    int faults = 0;
    for (int i = 0; i < count; i++) {
        const sp_tensor *tensor = sp_tensor_file_find(file, wanted[i].key);
        if (tensor)
            claimed[tensor - file->tensors] = true;
        faults += !matches(tensor, &wanted[i]);
    }
    if (faults > 0)
        sp_set_error("%d of %d tensors %s missing or misshapen:", faults, count,
                     faults == 1 ? "is" : "are");
    for (int i = 0; i < count; i++)
        if (!matches(sp_tensor_file_find(file, wanted[i].key), &wanted[i]))
            describe(file, claimed, &wanted[i]);
    free(claimed);
    return faults > 0 ? SP_ERROR_WEIGHTS : SP_OK;
}
