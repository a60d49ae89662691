/* One rank of a run. It is a program of its own, so any failure simply ends it. */
#ifndef SPGEN_RUNNER_RUNNER_H
#define SPGEN_RUNNER_RUNNER_H

#include <spgen/jit.h>
#include <stdio.h>

#include "runner/protocol.h"

/* This rank's part of a port, over the declared length. */
typedef struct {
    const sp_port *info;
    int dims;
    sp_part part;
    char *host; /* of the shape part.stored */
} Port;

typedef struct {
    Job job;
    int rank;
    sp_comm *comm;
    sp_generated *generated;
    const sp_program *program;
    const sp_signature *signature;
    sp_tensor_file *weights, **weight_files; /* the second ends with NULL */
    void **lent;                             /* NULL unless the model borrows its weights */
    sp_model *model;
    cudaStream_t stream;
    Port *ports;
    void **device; /* a buffer for each port, as the model's calls take them */
} Runner;

/* support.c */
_Noreturn void die(const char *pattern, ...) __attribute__((format(printf, 1, 2)));
void must(sp_status status);
void must_cuda(cudaError_t error);
void *allocate(size_t count, size_t size);
void report_progress(const Runner *runner, const char *unit, int done, int total);
double median(double *values, int count); /* sorts them */
void write_json(json_t *value, const char *path);
bool print_record(FILE *file, const sp_member *members, const void *record);

/* ranks_mpi.c or ranks_fork.c: messages between hosts, apart from the model's own. */
sp_comm *ranks_join(const Job *job);
void ranks_leave(sp_comm *comm);
void ranks_barrier(const Runner *runner);

/* Collective. The first rank gets the bytes of rank `from`; they are ignored on any other. */
void ranks_fetch(const Runner *runner, int from, const void *mine, void *theirs, size_t bytes);

/* ports.c */
bool port_is_read(const Port *port);
void ports_create(Runner *runner);
void ports_destroy(Runner *runner);

/* A fresh device buffer for `length` positions from `start` along the stream dim, or for all of a
 * port if `length` is WHOLE_PORT. An output starts as NaN, so that what is not written shows. */
enum { WHOLE_PORT = -1 };
void port_upload(Runner *runner, int index, int64_t start, int64_t length);
void port_download(Runner *runner, int index, int64_t start, int64_t length);

/* Collective. Assembles the outputs on the first rank, which writes them. */
void ports_write(Runner *runner, const char *path);

/* weights.c */
void weights_lend(Runner *runner);
void weights_free(Runner *runner);

/* pass.c */
typedef void Enqueue(Runner *runner);
void enqueue_whole_pass(Runner *runner);
cudaGraphExec_t capture(Runner *runner, Enqueue *enqueue);

/* False, on all ranks, if the job may start again with direct convolutions, and has to. */
bool run_pass(Runner *runner);

/* bench.c */
void run_bench(Runner *runner);

/* tune.c */
void run_trials(const Job *job, sp_jit *jit, sp_generated *generated);

#endif
