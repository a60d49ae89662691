/* Running a generated model without naming its tensors in C.
 *
 * NAME.h wraps these calls in typed ones; tools and language bindings use them directly, on
 * NAME_program(). Tensors are passed as an array of device pointers with one entry for each port;
 * a call reads only the entries of its own ports. Each is dense and aligned to 16 bytes. An input
 * that overlaps an output is copied first; outputs must not overlap.
 *
 * A model's calls run in the order in which they were made, whatever their CUDA streams. On one
 * rank those that take a CUDA stream return without waiting for it. On several they wait when they
 * are 256 steps ahead of the GPU, and as <spgen/comm.h> says.
 *
 * Kernels check indexes, whole numbers that they might round, and values that they scale to f16. If
 * a check fails on any rank, the results of that call are NaN on all, and so are its gradients and
 * the rest of its stream. Every rank then gets SP_ERROR_INDEX, SP_ERROR_VALUE or SP_ERROR_DIGITS
 * once: from sp_comm_synchronize(), or else from the model's next call, which is enqueued all the
 * same. On several ranks, a model with checks therefore waits for its last call before it enqueues
 * the next. A capture does neither. */
#ifndef SPGEN_MODEL_H
#define SPGEN_MODEL_H

#include <spgen/allocator.h>
#include <spgen/comm.h>
#include <spgen/interface.h>
#include <spgen/sharing.h>
#include <spgen/signature.h>
#include <spgen/tensor_file.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sp_model sp_model;

/* A rank's part of a port. Its buffer has the shape `stored`, and starts with the `size` elements
 * that lie at `offset` in the whole tensor; any others are padding. */
typedef struct {
    int64_t offset[SP_MAX_DIMS], size[SP_MAX_DIMS], stored[SP_MAX_DIMS];
} sp_part;

/* Counted at the real calls, since creation. */
typedef struct {
    int64_t bytes_sent, exchanges, launches, flops, memory_bytes;
} sp_stats;

/* One step of the schedule, summed over the calls of a pass. */
typedef struct {
    const char *label;
    double milliseconds;
    int64_t flops, bytes;
} sp_timing;

const sp_signature *sp_program_signature(const sp_program *program);
sp_part sp_program_part(const sp_program *program, int port, int rank);

/* What a rank holds of a weight. Of a borrowed one that is all; but if it is `sharded`, the rank's
 * chunk of its first dim, as torch.chunk() cuts that over the ranks. Late ranks may get none. */
sp_part sp_program_weight_part(const sp_program *program, int weight, int rank);

/* Checks keys and shapes as creating a model does, and says what is suspect about weights that
 * pass, unless `warnings` is NULL. It needs no GPU, and is not collective. */
sp_status sp_program_check_weights(const sp_program *program, const sp_tensor_file *weights,
                                   sp_tensor_warnings *warnings);

/* Collective; blocks. Allocates everything, loads the weights and connects the peers. It fails on
 * every rank if it fails on one. `comm` may be NULL for one rank, and must outlive the model;
 * `weights` need not, may lie in host or device memory, and may be NULL if the model has none
 * or borrows them. */
sp_status sp_model_create(sp_model **model, const sp_program *program, sp_comm *comm,
                          const sp_tensor_file *weights);

/* The same for a model that shares memory with others; see <spgen/sharing.h>. It allocates only
 * the weights that the pool lacks, and with a NULL `workspace` one of its own. A model that
 * borrows its weights needs no pool. */
sp_status sp_model_create_shared(sp_model **model, const sp_program *program, sp_comm *comm,
                                 sp_weight_pool *weights, sp_workspace *workspace);
int64_t sp_program_workspace_bytes(const sp_program *program);

/* 0 if no data can make a call fail. */
int sp_program_check_count(const sp_program *program);

/* Blocks until its calls have run. NULL does nothing. */
void sp_model_destroy(sp_model *model);

/* Collective; enqueues one pass over the declared shapes; it resets a stream. */
sp_status sp_model_forward(sp_model *model, void *const *ports, cudaStream_t stream);

/* Collective; enqueues the next chunk of a stream: each streamed port has
 * sp_model_next_length() positions along its stream dim, which for an output may be none. */
sp_status sp_model_step(sp_model *model, void *const *ports, cudaStream_t stream);
int64_t sp_model_next_length(const sp_model *model, int port);
void sp_model_reset(sp_model *model);

/* Collective; ends a stream after any step, and resets it. If the model looks ahead, it enqueues
 * the rest of the outputs: each streamed port has sp_model_rest_length() positions, which for an
 * input is none. Otherwise there is no rest, and it uses no port. */
sp_status sp_model_finish(sp_model *model, void *const *ports, cudaStream_t stream);
int64_t sp_model_rest_length(const sp_model *model, int port);

/* Collective; enqueues the gradients of the latest sp_model_forward(), once. */
sp_status sp_model_backward(sp_model *model, void *const *ports, bool accumulate,
                            cudaStream_t stream);

/* Local. Says that the workspace has been lent what an earlier forward pass of this model left,
 * untouched since. The next backward pass is then that one's, so several can be pending. */
void sp_model_resume(sp_model *model);

/* Enqueues the replacing of a weight by a whole one in device memory, of the weight's dtype. Call
 * it between passes: a stream that is under way must then be reset. With `broadcast` it is
 * collective, and `values` is first overwritten by that of the first rank. */
sp_status sp_model_set_weight(sp_model *model, const char *key, void *values, bool broadcast,
                              cudaStream_t stream);

/* For a program that borrows its weights: the calls that follow read them from these device
 * pointers, one for each weight of its signature. Each is this rank's part, dense, in that dtype,
 * and aligned to 16 bytes. This is local, only copies the array, and enqueues nothing. With NULL,
 * or after a failure, the model has no weights, and its calls are refused.
 *
 * A call reads them on its CUDA stream, and keeps nothing of them, so they may change or move
 * between calls. Their values must stay the same only during a stream, and from a forward pass to
 * its backward pass. Nothing checks that, or that the ranks' values agree. */
sp_status sp_model_lend_weights(sp_model *model, const void *const *weights);

/* Refuses a model of another program, on behalf of the call that was to follow. */
sp_status sp_model_expect(const sp_model *model, const sp_program *program, bool collective);

sp_stats sp_model_stats(const sp_model *model);

/* Collective; blocks. Runs one pass (with backward, if it has one), timing each step by events
 * with no overlap. `timings` has sp_program_step_count() entries. */
int sp_program_step_count(const sp_program *program);
sp_status sp_model_profile(sp_model *model, void *const *ports, sp_timing *timings,
                           cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
