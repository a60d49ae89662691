/* Collectives on strided tensors in device memory, and their gradients.
 *
 * Unless it says otherwise, each call is collective and enqueues its work on `stream`;
 * <spgen/comm.h> says when it blocks as well. Every rank passes the same split and the same whole
 * shape; parts may be uneven or empty. Data of any type can be moved. Sums take f32, f16 or bf16,
 * and are made in f32 in rank order, so their bits do not depend on the transport. An input that
 * may overlap the output is copied first. */
#ifndef SPGEN_COLLECTIVES_H
#define SPGEN_COLLECTIVES_H

#include <spgen/comm.h>
#include <spgen/split.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void *data;
    sp_dtype dtype;
    int dims;
    int64_t shape[SP_MAX_DIMS];
    int64_t stride[SP_MAX_DIMS]; /* in elements */
} sp_view;

/* Local. A row-major view. */
sp_view sp_dense_view(void *data, sp_dtype dtype, int dims, const int64_t *shape);

/* Local. Copies this rank's part of `whole`, and fills its padding with the split's pad_value. */
sp_status sp_shard(sp_comm *comm, const sp_view *whole, const sp_view *part, sp_split split,
                   cudaStream_t stream);

/* Joins the parts on every rank. Of a padded split, `whole` may have the padded length, or the
 * unpadded one, which cuts the padding off. The two calls differ only in their gradients. */
sp_status sp_gather(sp_comm *comm, const sp_view *part, const sp_view *whole, sp_split split,
                    cudaStream_t stream);
sp_status sp_all_gather(sp_comm *comm, const sp_view *part, const sp_view *whole, sp_split split,
                        cudaStream_t stream);

/* Each rank gets its part of the sum of all ranks' `whole`. */
sp_status sp_reduce_scatter(sp_comm *comm, const sp_view *whole, const sp_view *part,
                            sp_split split, cudaStream_t stream);

/* In place. */
sp_status sp_all_reduce(sp_comm *comm, const sp_view *tensor, cudaStream_t stream);
sp_status sp_broadcast(sp_comm *comm, const sp_view *tensor, int root, cudaStream_t stream);

/* `in` is whole along scatter.dim and a part along gather.dim; `out` is the reverse. */
sp_status sp_all_to_all(sp_comm *comm, const sp_view *in, const sp_view *out, sp_split scatter,
                        sp_split gather, cudaStream_t stream);

typedef struct {
    sp_split split;
    int64_t length;        /* of the whole axis */
    int64_t before, after; /* they may span several ranks */
    bool periodic;         /* past the ends: wrap around, or else the split's pad_value */
} sp_halo;

/* `extended` gets this rank's part, with the `before` and `after` positions around it. */
sp_status sp_halo_exchange(sp_comm *comm, const sp_view *part, const sp_view *extended,
                           sp_halo halo, cudaStream_t stream);

/* Gradients. Each takes that of the forward call's output, then the place for that of its input,
 * then the forward call's other arguments. Padding gets a gradient of zero. */

/* Gathers. With `divide`, the result is divided by the rank count. */
sp_status sp_shard_backward(sp_comm *comm, const sp_view *part, const sp_view *whole,
                            sp_split split, bool divide, cudaStream_t stream);

/* Takes this rank's own part, which is local, or with `sum` its part of the sum over ranks. With
 * `multiply`, the result is multiplied by the rank count. */
sp_status sp_gather_backward(sp_comm *comm, const sp_view *whole, const sp_view *part,
                             sp_split split, bool sum, bool multiply, cudaStream_t stream);

sp_status sp_all_gather_backward(sp_comm *comm, const sp_view *whole, const sp_view *part,
                                 sp_split split, cudaStream_t stream);
sp_status sp_reduce_scatter_backward(sp_comm *comm, const sp_view *part, const sp_view *whole,
                                     sp_split split, cudaStream_t stream);

/* Local. The gradient passes through: it is copied, unless the two views are the same. */
sp_status sp_all_reduce_backward(sp_comm *comm, const sp_view *out, const sp_view *in,
                                 cudaStream_t stream);

/* The root's `in` gets the sum over ranks, and the others' zero. */
sp_status sp_broadcast_backward(sp_comm *comm, const sp_view *out, const sp_view *in, int root,
                                cudaStream_t stream);

sp_status sp_all_to_all_backward(sp_comm *comm, const sp_view *out, const sp_view *in,
                                 sp_split scatter, sp_split gather, cudaStream_t stream);

/* Each position of a halo adds back into its owner. */
sp_status sp_halo_exchange_backward(sp_comm *comm, const sp_view *extended, const sp_view *part,
                                    sp_halo halo, cudaStream_t stream);

/* Replicated parameters. They travel in name order, so ranks may list them in any order. */
typedef struct {
    const char *name;
    sp_view view;
} sp_named_view;

/* Overwrites each with that of the group's first rank. It first blocks, to check that the ranks
 * have the same names, types and shapes. */
sp_status sp_broadcast_parameters(sp_comm *comm, const sp_named_view *parameters, int count,
                                  cudaStream_t stream);

/* Replaces each by `scale` times its sum over ranks, in one message for each dtype. */
sp_status sp_all_reduce_gradients(sp_comm *comm, const sp_named_view *gradients, int count,
                                  float scale, cudaStream_t stream);

/* Starting collectives now and waiting for them later. These calls are local, and do not block.
 *
 *     sp_request_start(request, stream);
 *     sp_all_gather(comm, &part, &whole, split, sp_request_stream(request));
 *     ... work on `stream` that leaves both tensors alone ...
 *     sp_request_wait(request, stream);
 *
 * A request can be started again once it has been waited for. */
typedef struct sp_request sp_request;

sp_status sp_request_create(sp_request **request);
void sp_request_destroy(sp_request *request);
cudaStream_t sp_request_stream(const sp_request *request);

/* Orders what the request is given from now on after what `stream` holds so far. */
sp_status sp_request_start(sp_request *request, cudaStream_t stream);

/* Orders what `stream` is given from now on after what the request holds so far. */
sp_status sp_request_wait(sp_request *request, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
