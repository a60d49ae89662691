#include "library/tuning_file.h"

#include <jansson.h>
#include <spgen/generator.h>
#include <string.h>

#include "base/text.h"

typedef struct {
    json_t *root;
    Tuning *tuning;
} Reading;

_Noreturn static void refuse(Context *cx, const Tuning *tuning, const char *why) {
    fail(cx, "%s is not a table from spgen tune: %s", tuning->path, why);
}

static TunedLayers read_entry(Context *cx, const Tuning *tuning, json_t *object) {
    json_error_t error;
    json_t *layers = NULL;
    const char *family = NULL;
    const char *tile = NULL;
    if (json_unpack_ex(object, &error, 0, "{s:s, s:s, s:o}", "family", &family, "tile", &tile,
                       "layers", &layers))
        refuse(cx, tuning, format(cx, "in choice %d: %s", tuning->entries.count + 1, error.text));
    TunedLayers entry = {.family = format(cx, "%s", family), .tile = format(cx, "%s", tile)};
    for (size_t i = 0; json_is_string(json_array_get(layers, i)); i++) {
        const char *layer = format(cx, "%s", json_string_value(json_array_get(layers, i)));
        PUSH(cx, entry.layers, layer);
    }
    if (!json_is_array(layers) || (size_t)entry.layers.count != json_array_size(layers))
        refuse(cx, tuning,
               format(cx, "in choice %d: 'layers' must list names", tuning->entries.count + 1));
    return entry;
}

/* Another version's table may have another form, so only the version is read of it. */
static void read_table(Context *cx, void *data) {
    const Reading *reading = data;
    Tuning *tuning = reading->tuning;
    json_error_t error;
    json_t *choices = NULL;
    const char *version = NULL;
    const char *arch = NULL;
    if (json_unpack_ex(reading->root, &error, 0, "{s:s}", "spgen", &version))
        refuse(cx, tuning, error.text);
    tuning->outdated = strcmp(version, sp_generator_version()) != 0;
    if (tuning->outdated)
        return;
    if (json_unpack_ex(reading->root, &error, 0, "{s:s, s:i, s:o}", "arch", &arch, "ranks",
                       &tuning->ranks, "choices", &choices))
        refuse(cx, tuning, error.text);
    if (!json_is_array(choices))
        refuse(cx, tuning, "'choices' must be a list");
    tuning->arch = format(cx, "%s", arch);
    for (size_t i = 0; i < json_array_size(choices); i++) {
        TunedLayers entry = read_entry(cx, tuning, json_array_get(choices, i));
        PUSH(cx, tuning->entries, entry);
    }
    FOR_EACH (entry, tuning->entries)
        FOR_EACH (layer, entry->layers)
            if (!table_get(&tuning->by_layer, *layer))
                table_put(cx, &tuning->by_layer, *layer, entry);
}

const Tuning *tuning_read(Context *cx, const char *path) {
    if (!path)
        return NULL;
    Reading reading = {.tuning = NEW(cx, Tuning)};
    reading.tuning->path = format(cx, "%s", path);
    json_error_t error;
    reading.root = json_load_file(path, JSON_REJECT_DUPLICATES, &error);
    if (!reading.root && error.line < 1)
        fail(cx, "cannot read the tuning table: %s", error.text);
    if (!reading.root)
        context_abandon(
            cx, format(cx, "%s:%d:%d: error: %s", path, error.line, error.column, error.text));
    bool read = context_try(cx, read_table, &reading);
    json_decref(reading.root);
    if (!read)
        context_fail_again(cx);
    return reading.tuning;
}

static json_t *entry_json(const TunedLayers *entry) {
    json_t *layers = json_array();
    FOR_EACH (layer, entry->layers)
        json_array_append_new(layers, json_string(*layer));
    return json_pack("{ss ss so}", "family", entry->family, "tile", entry->tile, "layers", layers);
}

static int append(const char *bytes, size_t length, void *text) {
    text_append(text, bytes, length);
    return 0;
}

const char *tuning_text(Context *cx, const Tuning *tuning, const char *device) {
    json_t *choices = json_array();
    FOR_EACH (entry, tuning->entries)
        json_array_append_new(choices, entry_json(entry));
    json_t *root = json_pack("{ss ss ss si so}", "spgen", sp_generator_version(), "device", device,
                             "arch", tuning->arch, "ranks", tuning->ranks, "choices", choices);
    Text text = {.cx = cx};
    int failed = json_dump_callback(root, append, &text, JSON_INDENT(2));
    json_decref(root);
    if (failed)
        context_out_of_memory(cx);
    text_add(&text, "\n");
    return text_string(&text);
}
