/* Running a check on groups of 4, 3, 2 and 1 ranks, over both transports. */
#ifndef SPGEN_TESTS_RUNTIME_GROUPS_H
#define SPGEN_TESTS_RUNTIME_GROUPS_H

#include "arrays.h"

#include <mpi.h>

typedef struct {
    sp_comm *comm;
    MPI_Comm mpi; /* the same ranks, for the test's own use */
    int rank, ranks;
    cudaStream_t stream;
    Array whole;
    sp_split split;
    sp_dtype dtype;
    bool strided_in, strided_out;
} Case;

typedef void Check(const Case *c);

/* Each group meets each split. The dtypes and the strides take turns. */
void check_cases(Check *check, const sp_dtype *dtypes, int dtype_count);

/* Each group once, in f32. */
void check_groups(Check *check);

sp_span span_of(const Case *c, const Array *whole, sp_split split);
Array part_of(const Case *c, const Array *whole, sp_split split);

/* Waits for the stream, then downloads. */
Array result_of(const Case *c, const sp_view *view);
void assert_result(const Case *c, const sp_view *view, const Array *expected);

/* What `rank` contributes to a sum: terms so unlike in size that their order shows. */
Array term_of(const Case *c, int rank);

/* Their sum in f32, in rank order, times `scale`, rounded once. */
Array sum_of_terms(const Case *c, float scale);

int run_collectives_tests(void);
int run_gradients_tests(void);
int run_replicated_tests(void);

#endif
