/* Attention and its gradients on Hopper's wgmma. The three passes are those of attend/attend.h.
 *
 * A block's first warpgroup is the producer: it copies the block's own rows to shared memory once,
 * and then the other side's tokens through the stages. Each further warpgroup is a consumer of 64
 * rows. It keeps their results in registers, and also their weights, between the two products.
 *
 * Shared memory holds panels: 64 channels of some tokens, as swizzled rows of 128 bytes. A slab is
 * the panels of one operand in a stage, and has as many channels as the block's results. So a head
 * of 384 or 512 is two slabs, and two blocks each compute its scores, and half of its results. */
#ifndef SPGEN_KERNELS_ATTEND_WGMMA_H
#define SPGEN_KERNELS_ATTEND_WGMMA_H

#include "kernels/attend/attend.h"
#include "kernels/wgmma.h"

/* A way to run one pass at one head size. Of all this, only `tokens` affects the results' bits. */
typedef struct {
    AttendPass pass;
    int head_size, slab;
    int consumers, tokens, stages;
    bool turns;               /* the consumers take turns at starting their products */
    bool lazy;                /* results shrink only when a row's largest score has risen */
    double tile_microseconds; /* that a block takes for each tile of tokens, on an H100 */
} Form;

static inline int form_rows(const Form *form) {
    return PRODUCT_ROWS * form->consumers;
}

/* In bytes. */
typedef struct {
    int own, stage, all;
} Footprint;

/* forms.c. Of the forms that suit a task, it gets the quickest for its extents. */
bool has_form(const Node *node);
const Form *choose_form(const Plan *plan, const Task *task, const Extents *extents);
Offers offer_forms(const Plan *plan, const Task *task);
Footprint form_footprint(const Form *form);
Tiling form_tiling(const Task *task, const Form *form);
double form_seconds(const Plan *plan, const Task *task, const Form *form, const Extents *extents);

/* sources.c. The trait `mapped` says that tensor maps find the operands; else threads copy them. */
void describe_sources(Kernel *kernel);
void bind_sources(Kernel *kernel);

/* text.c */
void describe_wgmma_attention(Kernel *kernel, const Plan *plan);
const char *write_wgmma_attention(Kernel *kernel);

#endif
