/* How the runtime reports failure. It never exits or prints. */
#ifndef SPGEN_STATUS_H
#define SPGEN_STATUS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    SP_OK = 0,
    SP_ERROR_ARGUMENT, /* the call makes no sense as given */
    SP_ERROR_FILE,     /* a file cannot be read or written, or is malformed */
    SP_ERROR_WEIGHTS,  /* tensors are missing or misshapen */
    SP_ERROR_MEMORY,   /* on the host or the device */
    SP_ERROR_CUDA,
    SP_ERROR_COMM,     /* NCCL or MPI failed */
    SP_ERROR_MISMATCH, /* the ranks differ where they must agree */
    SP_ERROR_TIMEOUT,  /* a rank died or stalled; the communicator is now aborted */
    SP_ERROR_ABORTED,  /* the communicator was aborted earlier */
    SP_ERROR_INTERNAL, /* a fault of spgen itself */

    /* A model's kernels found these in the data of an earlier call; see <spgen/model.h>. */
    SP_ERROR_INDEX, /* an index is out of range */
    SP_ERROR_VALUE, /* a whole number is too large to be exact */
    SP_ERROR_DIGITS /* a convolution's input would lose its digits in Winograd's method */
} sp_status;

/* The message of this thread's latest failure, valid until its next one. Never NULL. */
const char *sp_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
