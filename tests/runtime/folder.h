/* A fresh working folder for each test, and files written into it by the formats' definitions. */
#ifndef SPGEN_TESTS_RUNTIME_FOLDER_H
#define SPGEN_TESTS_RUNTIME_FOLDER_H

#include "testing.h"
#include <spgen/tensor_file.h>

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#define folder_test(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

static inline int enter_folder(void **state) {
    char *name = strdup("files.XXXXXX");
    *state = name;
    return name && mkdtemp(name) ? chdir(name) : -1;
}

static inline int remove_entry(const char *path, __attribute__((unused)) const struct stat *info,
                               __attribute__((unused)) int type,
                               __attribute__((unused)) struct FTW *place) {
    return remove(path);
}

static inline int remove_folder(void **state) {
    int result = chdir("..") || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}

/* `start`, the header's length in `width` bytes, the header, the data. */
static inline void write_parts(const char *path, const char *start, size_t start_bytes,
                               size_t width, const char *header, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    require(file, "cannot create %s", path);
    fwrite(start, 1, start_bytes, file);
    for (size_t i = 0; i < width; i++)
        fputc((int)(strlen(header) >> 8 * i & 0xff), file);
    fputs(header, file);
    fwrite(data, 1, bytes, file);
    assert_int_equal(fclose(file), 0);
}

static inline void write_text(const char *path, const char *text) {
    write_parts(path, "", 0, 0, text, "", 0);
}

/* For legibility, the header has ' in place of ". */
static inline void write_safetensors(const char *path, const char *header, const void *data,
                                     size_t bytes) {
    char json[1024];
    snprintf(json, sizeof json, "%s", header);
    for (char *quote; (quote = strchr(json, '\''));)
        *quote = '"';
    write_parts(path, "", 0, 8, json, data, bytes);
}

static inline void write_npy(const char *path, int version, const char *header, const void *data,
                             size_t bytes) {
    char start[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', (char)version, 0};
    write_parts(path, start, sizeof start, version == 1 ? 2 : 4, header, data, bytes);
}

static inline void assert_refused(const char *path, const char *text) {
    sp_tensor_file *file;
    assert_fails(sp_tensor_file_open(&file, path, NULL), SP_ERROR_FILE, text);
    assert_error_has(path);
    assert_null(file);
}

#endif
