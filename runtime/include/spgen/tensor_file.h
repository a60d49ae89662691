/* Named tensors in host memory: mapped from files, or lent by the caller.
 *
 * No call here is collective, and none needs CUDA or MPI. */
#ifndef SPGEN_TENSOR_FILE_H
#define SPGEN_TENSOR_FILE_H

#include <spgen/dtype.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sp_tensor_file sp_tensor_file;

typedef struct {
    const char *key;
    sp_dtype dtype;
    int dims;
    int64_t shape[SP_MAX_DIMS];
    const void *data; /* dense and row-major, but perhaps not aligned */
} sp_tensor;

typedef struct {
    const char *key;
    int dims;
    const int64_t *shape;
    bool any_shape; /* any shape with as many elements matches */
} sp_wanted_tensor;

/* What is suspect about tensors that do load. */
typedef struct {
    int moved;       /* tensors that fit only if a dim of size 1 moves, as 3x1 does to 1x3 */
    int unused;      /* tensors that are not wanted, but lie among those that are */
    char text[2048]; /* a line for each of the two that is not 0, with the first few keys */
} sp_tensor_warnings;

/* `path` is a safetensors file, a KEY.npy, an index.json of shards, or a folder that holds one
 * index, one safetensors file or any number of .npy files. Given a `prefix` (it may be NULL), only
 * the keys that start with it are kept, without it. */
sp_status sp_tensor_file_open(sp_tensor_file **file, const char *path, const char *prefix);

/* Whether `path`, or what it links to, is one of the files that were opened: a shard, say. */
bool sp_tensor_file_reads(const sp_tensor_file *file, const char *path);

/* An empty set, to be filled by sp_tensor_file_add(). */
sp_status sp_tensor_file_create(sp_tensor_file **file);

/* Copies the description and the key, which must be new; the data stays the caller's. Pointers to
 * the file's tensors last until the next addition. */
sp_status sp_tensor_file_add(sp_tensor_file *file, const sp_tensor *tensor);

/* Adds the tensors of `other`, which keeps their data and so must stay open. A key that both have
 * must have the same values in both; otherwise `file` stays as it was. */
sp_status sp_tensor_file_merge(sp_tensor_file *file, const sp_tensor_file *other);

/* NULL does nothing. */
void sp_tensor_file_close(sp_tensor_file *file);

/* Tensors stand in the order of their keys. A NULL file is empty; an absent tensor is NULL. */
int sp_tensor_file_count(const sp_tensor_file *file);
const sp_tensor *sp_tensor_file_at(const sp_tensor_file *file, int index);
const sp_tensor *sp_tensor_file_find(const sp_tensor_file *file, const char *key);

/* Succeeds if each wanted tensor is there, of a float type, with the wanted shape apart from dims
 * of size 1. Otherwise the message counts those that are not, and describes the first 50. */
sp_status sp_tensor_file_check(const sp_tensor_file *file, const sp_wanted_tensor *wanted,
                               int count);

/* For a file that has passed that check. */
sp_status sp_tensor_file_review(const sp_tensor_file *file, const sp_wanted_tensor *wanted,
                                int count, sp_tensor_warnings *warnings);

/* Writes safetensors or, if `path` ends in .npy, the file's only tensor as that, with bf16 widened
 * to f32. A file that was there keeps its mode; on failure, it is untouched. */
sp_status sp_tensor_file_write(const sp_tensor_file *file, const char *path);

int64_t sp_tensor_elements(const sp_tensor *tensor);

/* Copies `count` elements from `first` on, converted as by sp_convert(). */
sp_status sp_tensor_read(const sp_tensor *tensor, int64_t first, int64_t count, sp_dtype dtype,
                         void *host);

/* Likewise, but a finite value that is too large for `dtype` is an SP_ERROR_WEIGHTS. */
sp_status sp_tensor_read_in_range(const sp_tensor *tensor, int64_t first, int64_t count,
                                  sp_dtype dtype, void *host);

/* Succeeds if that would, on the whole tensor. */
sp_status sp_tensor_check_range(const sp_tensor *tensor, sp_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
