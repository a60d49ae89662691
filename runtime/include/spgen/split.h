/* How an axis lies on the ranks. Plain arithmetic: nothing here communicates. */
#ifndef SPGEN_SPLIT_H
#define SPGEN_SPLIT_H

#include <spgen/status.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SP_SPLIT_BALANCED, /* in units of `multiple_of`; the first ranks get one unit more */
    SP_SPLIT_EVEN,     /* equal parts, or an error */
    SP_SPLIT_CHUNK,    /* the share rounded up, until the axis runs out, as torch.chunk */
    SP_SPLIT_PADDED    /* padded to a multiple of ranks * `pad_scale`, then equal parts */
} sp_split_mode;

/* All zeros is a balanced split of dim 0. */
typedef struct {
    int dim; /* negative: from the end */
    sp_split_mode mode;
    int64_t multiple_of, pad_scale; /* 0 means 1 */
    double pad_value;
} sp_split;

/* A rank stores the `size` positions from `offset` on, and then `padding` more. */
typedef struct {
    int64_t offset, size, padding;
} sp_span;

sp_status sp_split_span(sp_split split, int64_t length, int ranks, int rank, sp_span *span);

/* The padding of all ranks together. */
sp_status sp_split_padding(sp_split split, int64_t length, int ranks, int64_t *padding);

#ifdef __cplusplus
}
#endif

#endif
