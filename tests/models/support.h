/* What the tests of generated C interfaces share. Every rank runs every test. */
#ifndef SPGEN_TESTS_MODELS_SUPPORT_H
#define SPGEN_TESTS_MODELS_SUPPORT_H

#include "../runtime/testing.h"

#include <spgen/model.h>

extern sp_comm *world;
extern cudaStream_t stream;

/* The set-up and tear-down of a group of tests. */
int join_world(void **state);
int leave_world(void **state);

/* Whether `mine` holds on any rank. */
bool on_any_rank(bool mine);

/* A dense tensor's values on the host. */
typedef struct {
    sp_dtype dtype;
    int dims;
    int64_t shape[SP_MAX_DIMS];
    int64_t count;
    float *values;
} Values;

/* These, and all buffers, last until leave_world(). A slice has NaN past the end of `whole`. */
Values random_values(const sp_program *program, int port, uint64_t seed);
Values weight_values(const sp_weight *weight, uint64_t seed);
Values slice_of(Values whole, int dim, int64_t first, int64_t length);

/* Seeded weights for a program, apart from the one called `without`, which may be NULL. */
sp_tensor_file *seeded_weights(const sp_program *program, uint64_t seed, const char *without);
sp_model *seeded_model(const sp_program *program, sp_comm *comm, uint64_t seed);

typedef struct {
    Values layout;
    void *data;
} Buffer;

Buffer upload(Values values);

/* This rank's part of a port, full of NaN. */
Buffer blank_port(const sp_program *program, int port, const sp_comm *comm);
Buffer blank_like(Values values);

/* Ordered on `stream`, which it then waits for. */
Values download(Buffer buffer, sp_comm *comm);

/* One call of sp_model_forward(), for a program with one input and one output. */
Values run_whole(const sp_program *program, sp_comm *comm, Values input);

/* NaN equals nothing, and is close to nothing. */
bool same_bits(Values a, Values b);
void assert_close(Values actual, Values expected);

#endif
