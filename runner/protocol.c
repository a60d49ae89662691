#include "runner/protocol.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define JOB(name) SP_MEMBER(Job, name)
#define FIELD(name) JOB(spec.name),
#define OPTION(name, ...) FIELD(name)

/* clang-format off */
const sp_member job_members[] = {
    SP_GENERATOR_OPTIONS(OPTION, FIELD) JOB(scratch), JOB(patience), JOB(compile),
    JOB(inputs), JOB(weights), JOB(prefix), JOB(ranks), JOB(whole), JOB(graph),
    JOB(or_direct), JOB(outputs), JOB(stats), JOB(timings), JOB(warmup), JOB(repeat),
    JOB(trials), JOB(first_trial), JOB(first_candidate), JOB(seconds), JOB(only_trials), {0}};

const sp_member gpu_members[] = {
    SP_MEMBER(Gpu, name), SP_MEMBER(Gpu, capability), SP_MEMBER(Gpu, multiprocessors),
    SP_MEMBER(Gpu, shared_bytes), {0}};

const sp_member note_members[] = {
    SP_MEMBER(Note, trial), SP_MEMBER(Note, candidate), SP_MEMBER(Note, event),
    SP_MEMBER(Note, number), SP_MEMBER(Note, message), {0}};
/* clang-format on */

static json_t *text_json(const char *text) {
    json_t *value = text ? json_string(text) : json_null();
    if (value || !text)
        return value;
    for (value = json_array(); *text; text++)
        json_array_append_new(value, json_integer((unsigned char)*text));
    return value;
}

static json_t *texts_json(sp_texts texts) {
    json_t *array = texts ? json_array() : json_null();
    FOR_EACH_TEXT (text, texts)
        json_array_append_new(array, text_json(*text));
    return array;
}

/* JSON has no infinity, so null stands for it. */
static json_t *member_json(const sp_member *member, const void *field) {
    switch (member->kind) {
    case SP_IS_BOOL: return json_boolean(*(const bool *)field);
    case SP_IS_TEXT: return text_json(*(const char *const *)field);
    case SP_IS_TEXTS: return texts_json(*(const sp_texts *)field);
    case SP_IS_DOUBLE:
        return isfinite(*(const double *)field) ? json_real(*(const double *)field) : json_null();
    default: return json_integer(*(const int *)field);
    }
}

char *record_text(const sp_member *members, const void *record) {
    json_t *object = json_object();
    int failed = 0;
    for (const sp_member *member = members; member->name; member++)
        failed |= json_object_set_new(object, member->name,
                                      member_json(member, (const char *)record + member->offset));
    char *text = failed ? NULL : json_dumps(object, 0);
    json_decref(object);
    return text;
}

/* An array of bytes becomes a string, which joins it so as to live as long. */
static const char *text_of(json_t *value) {
    size_t length = json_array_size(value);
    char *bytes = length ? malloc(length) : NULL;
    if (!bytes)
        return json_string_value(value);
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)json_integer_value(json_array_get(value, i));
    json_array_append_new(value, json_stringn_nocheck(bytes, length));
    free(bytes);
    return json_string_value(json_array_get(value, length));
}

static sp_texts texts_of(json_t *array) {
    const char **texts = calloc(json_array_size(array) + 1, sizeof *texts);
    for (size_t i = 0; texts && i < json_array_size(array); i++)
        texts[i] = text_of(json_array_get(array, i));
    return texts;
}

/* False if memory is short. */
static bool read_member(const sp_member *member, void *field, json_t *value) {
    bool null = json_is_null(value);
    switch (member->kind) {
    case SP_IS_BOOL: *(bool *)field = json_is_true(value); return true;
    case SP_IS_TEXT: return null || (*(const char **)field = text_of(value));
    case SP_IS_TEXTS: return null || (*(sp_texts *)field = texts_of(value));
    case SP_IS_DOUBLE: *(double *)field = null ? INFINITY : json_number_value(value); return true;
    default: *(int *)field = (int)json_integer_value(value); return true;
    }
}

json_t *record_read(const sp_member *members, void *record, const char *text) {
    json_t *object = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
    bool good = json_is_object(object);
    for (const sp_member *member = members; good && member->name; member++) {
        json_t *value = json_object_get(object, member->name);
        good = !value || read_member(member, (char *)record + member->offset, value);
    }
    if (!good)
        record_free(members, record, object);
    return good ? object : NULL;
}

void record_free(const sp_member *members, void *record, json_t *holder) {
    for (const sp_member *member = members; member->name; member++)
        if (member->kind == SP_IS_TEXTS)
            free((void *)*(sp_texts *)((char *)record + member->offset));
    json_decref(holder);
}
