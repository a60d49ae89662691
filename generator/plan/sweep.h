/* The loop that all three passes of attention share.
 *
 * A block owns some rows of one side and sweeps over the other side, a tile of tokens at a time.
 * For each tile it multiplies the two sides along the head into scores, turns those into weights,
 * and adds the weighted tokens to its results:
 *
 *   pass             rows      scores           results
 *   forward          queries   q k              P v
 *   query gradient   queries   q k, dO v        dS k
 *   key gradient     keys      k q, v dO        dS q, P dO
 *
 * Tiles pass through a ring of stages in slabs, which are runs of a head's channels, so a head may
 * have any width. Warps share out the rows. If the results are too wide for one warp's registers,
 * several warps take the same rows: each has part of the tile's scores and of the results'
 * channels, and they exchange the weights through shared memory. So no score is computed twice.
 *
 * All of shared memory lies in planes of 16 bytes a row, as a contraction's patch does. */
#ifndef SPGEN_PLAN_SWEEP_H
#define SPGEN_PLAN_SWEEP_H

#include "plan/plan.h"

enum { MAX_PRODUCTS = 4 };

typedef struct {
    int operand;     /* of the other side */
    int own;         /* the operand that it is scored against; -1 if it is weighted instead */
    int number;      /* among the scores, or the results */
    int head_size;   /* of the operand */
    int slab, slabs; /* channels in a step, and steps in a tile */
    int first_step;
    bool copied;        /* false if it reads what an earlier product's stage still holds */
    int offset;         /* of its slab in a stage */
    int64_t own_offset; /* of the own rows: in shared memory if resident, else in a stage */
} Product;

typedef struct {
    int score_count, result_count;
    Product products[MAX_PRODUCTS]; /* the scores, then the results */
    int steps;                      /* stages that a tile takes */
    bool exchanges;                 /* weights reach the results through shared memory */

    /* In bytes. Notes are a few floats for each row or token. */
    int64_t stages_offset, stage_bytes, weights_offset, weights_bytes, notes_offset, bytes;
} Sweep;

Sweep sweep_of(const Task *task, const Tiling *tiling);

int sweep_result_count(const Node *node);

/* The variables that number the block's own tokens, and the other side's. */
uint32_t sweep_row_vars(const Node *node);
uint32_t sweep_token_vars(const Node *node);

/* The rows from one plane to the next, for copies and for weights: each meets no bank conflict. */
enum { COPY_PADDING = 1, WEIGHT_PADDING = 4 };

#endif
