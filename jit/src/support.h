/* Digests, whole files and settings. */
#ifndef SPGEN_JIT_SUPPORT_H
#define SPGEN_JIT_SUPPORT_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <spgen/status.h>

/* FNV-1a of 128 bits. It tells contents apart, and is no defence against forgery. */
typedef struct {
    uint64_t high, low;
} sp_digest;

sp_digest sp_digest_start(void);
void sp_digest_bytes(sp_digest *digest, const void *data, size_t size);
void sp_digest_text(sp_digest *digest, const char *text);
bool sp_digest_equal(sp_digest a, sp_digest b);

/* From malloc(). */
typedef struct {
    char *data;
    size_t size;
} sp_bytes;

typedef struct {
    char text[PATH_MAX];
} sp_path;

/* One that is too long is empty, and so names no file. */
sp_path sp_path_of(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

/* These leave the reason for a failure in errno. What is read ends with an uncounted zero. */
bool sp_read_whole(const char *path, sp_bytes *bytes);
bool sp_write_whole(const char *path, const void *data, size_t size);
bool sp_make_folders(const char *path);

void sp_remove_tree(const char *path);

/* An environment variable, or NULL if it is unset or empty. */
const char *sp_setting(const char *name);

/* dlsym() into a pointer to a function, for which ISO C has no cast. */
bool sp_find_function(void *library, const char *name, void *pointer);

#endif
