/* A family is one way to compute a primitive: all that the planner knows of a kind of kernel.
 *
 * Each has a folder here and one under templates/, and a line in family.c. The passes ask it the
 * questions below, in their order. An answer that is optional may be NULL. */
#ifndef SPGEN_KERNELS_FAMILY_H
#define SPGEN_KERNELS_FAMILY_H

#include <spgen/program.h>

#include "plan/plan.h"

typedef struct Kernel Kernel;

/* A contraction's weight, laid out anew. */
typedef struct {
    Shape shape;
    const Index *reading[MAX_AXES]; /* the packed tensor's indexes, in the task's variables */
    const Index *vars[MAX_VARS];    /* the task's variables, in the packed tensor's axes */
    Vars patch_taps;
    bool whole_rows; /* the kernel copies all of the last axis, its padding too */
} Packing;

typedef struct {
    const char *tiles;     /* such as "256 x 96 tile, 3 stages"; may be empty */
    double flops_per_byte; /* for each byte that a full tile copies to shared memory, or 0 */
    double seconds;        /* that the largest launch takes on an H100, or 0 if that is not known */
    double memory_share;   /* of the memory's speed that its kernel reaches, or 0 likewise */
} Assessment;

/* A way to tile a task. Costs only rank the offers of one family. */
typedef struct {
    Tiling tiling;
    double cost;
} Offer;

typedef LIST(Offer) Offers;

/* A product that the runtime hands to a library. */
typedef struct {
    sp_gemm gemm;
    BufferList operands;
} LibraryCall;

struct Family {
    const char *name;
    const char *header; /* optional: that its kernels need, such as "spgen/hopper.h" */

    /* Optional: the plainer family, on mma.sync if it multiplies, that can take any task of this
     * one, and that its kernels are tested against; and whether both sum in the same order. */
    const Family *reference;
    bool sums_as_reference;

    /* On whole shapes, before fusion. The first family that applies gets the task. */
    bool (*applies)(const Plan *plan, const Task *task);
    NodeKind primitive; /* without `applies`: it takes all of these */

    /* Optional, and asked of a task that a later family has got: why this one has not, as a clause
     * for the user. NULL if the task is not of its kind. */
    const char *(*obstacle)(const Plan *plan, const Task *task);

    /* Optional: whether a map of its results can join its stores. */
    bool (*takes_epilogue)(const Plan *plan, const Task *task, const Task *map);

    /* Optional, and asked only of contractions. This fixes the order of its sum. */
    Packing (*pack)(const Plan *plan, const Task *task);

    int channel_grain;     /* not 0: ranks split its output channels only at multiples of this */
    bool takes_moments;    /* of each tile of its results, for a group norm */
    bool takes_holes;      /* so that its core can run while a halo is on its way */
    bool loops_over_tiles; /* with one block on each multiprocessor */

    /* Optional: among how many blocks each of its sums is shared. */
    int64_t (*count_parts)(const Plan *plan, const Task *task);

    /* Sets the task's tiling. False passes the task on to the next family that applies, which must
     * then be able to read the weights as they were packed. */
    bool (*tile)(Plan *plan, Task *task);

    /* Optional, and asked of a tiled contraction whose weight has been put back in place of the
     * packed one: whether it can read that. If not, it leaves the task as it is. */
    bool (*reads_unpacked)(Plan *plan, Task *task);

    /* Optional: the best tiling of each size that a tiled task could have, for `spgen tune`. They
     * must all sum in one order. */
    Offers (*offer)(const Plan *plan, const Task *task);

    /* Optional: a note for the user, after all tasks are tiled and it has taken some of them. */
    const char *(*remark)(const Plan *plan, int offered, int taken);

    /* Optional: the bytes of scratch memory that its launches share. */
    int64_t (*workspace)(const Target *target);

    /* Optional: its cost, for reports. */
    Assessment (*assess)(const Plan *plan, const Task *task);

    /* A family has either a library call, or a signature and a text: see kernel.h. */
    const LibraryCall *(*call)(const Task *task);
    void (*describe)(Kernel *kernel, const Plan *plan);
    const char *(*write)(Kernel *kernel);
};

/* All that the planner asks of a table from `spgen tune`; tuning/ has the answers. */
struct Tuning {
    const char *(*method)(const Plan *plan, const Task *task); /* of a convolution, or NULL */
    const Family *(*family)(const Plan *plan, const Task *task, const Family *planned);
    void (*retile)(Plan *plan, Task *task);
    void (*review)(Plan *plan); /* sets the plan's warning if it does not follow all of the table */

    /* If a layer has come to a kernel that the table may have rejected: a table that holds it back,
     * with which to plan again. Else NULL. */
    const Tuning *(*stricter)(const Plan *plan);
};

/* Gives the task a family, unless it has one. The first choice stands until tiling. */
const Family *choose_family(Plan *plan, Task *task);

/* For a task that has changed its shape. It keeps the name that tuning tables know it by. */
void reconsider_family(Plan *plan, Task *task);

void tile_task(Plan *plan, Task *task);
void tile_tasks(Plan *plan);

/* What a launch of a tiled task needs. */
typedef struct {
    const char *signature; /* all that the kernel's text depends on */
    BufferList operands;
    LIST(double) sizes;
    Kernel *kernel;
} Launch;

Launch describe_launch(const Plan *plan, const Task *task);

/* How the runtime starts the kernel; it lacks only its entry. */
sp_kernel kernel_table(const Kernel *kernel);

/* A sentence on its design, which may be empty; and its definition under a name. */
typedef struct {
    const char *about, *code;
} KernelText;

KernelText kernel_text(Kernel *kernel, const char *name);

#endif
