/* Strided views, and what one rank can do with them alone. */
#ifndef SPGEN_RUNTIME_VIEW_H
#define SPGEN_RUNTIME_VIEW_H

#include "transport.h"
#include <spgen/collectives.h>

sp_status sp_view_check(const sp_view *view);
sp_status sp_view_check_summable(const sp_view *view);
sp_status sp_view_check_filler(const sp_view *view, double value);

/* Fails if two of its elements lie in one place, as far as that is plain from its strides. */
sp_status sp_view_check_writable(const sp_view *view);

/* Whether the bytes from the first to the last of one meet those of the other. */
bool sp_views_may_overlap(const sp_view *a, const sp_view *b);

int64_t sp_view_elements(const sp_view *view);
size_t sp_view_bytes(const sp_view *view);
bool sp_view_is_dense(const sp_view *view);

/* `size` positions of `dim`, from `first` on. */
sp_view sp_view_slice(const sp_view *view, int dim, int64_t first, int64_t size);

/* A dense view of the same type and shape, at `data`. */
sp_view sp_view_packed(const sp_view *view, void *data);

/* Both have one type and shape. */
sp_copy sp_copy_between(const sp_view *from, const sp_view *to);
sp_status sp_view_copy(const sp_view *from, const sp_view *to, cudaStream_t stream);
sp_status sp_view_fill(const sp_view *view, double value, cudaStream_t stream);

#endif
