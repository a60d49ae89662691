/* What transform_convolutions() is made of. docs/winograd.md gives the reasons.
 *
 * f16 has the digits that transformed values need, but little range. So a layer is rewritten only
 * if a norm bounds its input. Powers of two, which tasks derive from the weights, then bring each
 * input channel and each output channel into that range. An audit checks in each call that the data
 * does not lie too far below it. */
#ifndef SPGEN_LOWER_WINOGRAD_WINOGRAD_H
#define SPGEN_LOWER_WINOGRAD_WINOGRAD_H

#include "lower/lower.h"

/* ranges.c. No element of a tensor is larger than `size`, in which variable 0 is the channel. */
typedef struct {
    const Expr *size; /* it reads only weights; NULL if nothing is known */
    double slack;     /* how far below that its usual values lie */
} Limit;

Limit limit_of(Context *cx, const Tensor *tensor);

/* schemes.c. How a convolution is to be computed. */
typedef struct {
    Scheme scheme;
    TiledAxes axes; /* none: it stays direct */
    int taps[MAX_TILED_AXES];
    int input_axes[MAX_TILED_AXES];
    DType input, factors, products; /* as they are stored */
} Method;

/* False if the layer is to stay as it is. It also notes the layer's rivals. */
bool choose_method(Plan *plan, Task *task, Limit limit, Method *method);

/* costs.c. What follows a layer as it is. A transform takes in any norm of a row, but no moments.
 */
typedef enum { SEQUEL_OTHER, SEQUEL_NORM_PASS, SEQUEL_MOMENTS } Sequel;

Sequel sequel_of(const Plan *plan, const Task *task);

typedef struct {
    Sequel sequel;
    int ranks;
    bool among_its_like; /* so that it may share a pass with its neighbours */
    bool steady;         /* as if the clip had no start */
} Setting;

/* Nanoseconds of one rank for each chunk. A method of NULL is the layer as it is. */
double method_time(const Plan *plan, const Task *task, const Method *method, Setting setting);

/* scales.c. They append the tasks that they need. */
typedef struct {
    TaskMemo scales, copies;
} Scalings;

typedef struct {
    const Expr *weight; /* that the task is to be given; the raw result stands for it as it is */
    Tensor *shares;     /* for each filter and input channel, the sizes of their taps added up */

    /* For the audit. The tensors are NULL if the factors are f32. */
    Tensor *tap_strengths;
    Tensor *strengths;
    Tensor *least;     /* for each filter, least_sound_result() */
    Tensor *afloat;    /* for each filter, bias_stays_afloat(); NULL unless may_drown() */
    double least_peak; /* least_sound_peak() */
} Scaling;

/* The factor for each channel of the task's input, with variable 0 as the channel. */
const Expr *add_input_scale(Plan *plan, Scalings *known, const Task *task, Limit limit);

/* Has the task read a scaled input, and scale its raw result back. That must then be divided by
 * SCALED_LIMIT, after which it is at most that large. */
Scaling scale_operands(Plan *plan, Scalings *known, Task *task, const Expr *input_scale,
                       const Method *method, Limit limit);

/* These put `value` in the raw result's place. */
const Expr *with_raw(Context *cx, const Expr *expr, const Expr *value);
void replace_raw(Plan *plan, Task *task, const Expr *value);

/* Has a task store one more table in f32. A noun of NULL leaves it to append_scale(). */
Tensor *add_table(Plan *plan, Task *task, const char *noun, const Expr *value);

/* Appends a task that runs when the weights change, and returns a load of its first table. */
const Expr *append_scale(Plan *plan, Task *task, const char *noun);

/* strengths.c. For each input channel and tap: the `size` of its weights over all filters, beside
 * that of the other channels and taps. It is 0 only if they all are. */
Tensor *add_tap_strengths(Plan *plan, const Task *task, const Expr *size, const Expr *output_scale);

/* Its entry for one of a channel's taps, which are numbered so that the tiled ones run fastest. */
const Index *tap_entry(Context *cx, const Node *node, const Method *method, const Index *channel,
                       const Index *tap);

/* For each input channel, how much its values count toward a tile's peak, from 0 to 1. It follows
 * the weakest tap that is not 0. */
Tensor *add_channel_strengths(Plan *plan, const Task *task, Tensor *tap_strengths);

/* audit.c. In the units of scaled values: the least peak of a tile's inputs at which its sums
 * keep their digits. */
double least_sound_peak(const Task *task, const Method *method);

/* What the task adds to its raw result for each channel, or NULL. */
const Expr *bias_of(Context *cx, const Task *task);

/* A scaled value, but never so small that an audit would take it for 0, unless it is. */
const Expr *kept_from_zero(Context *cx, const Expr *value, const Method *method);

/* What an audit asks of a filter whose shares add up to `bound`; 0 if it asks nothing. */
const Expr *least_sound_result(Context *cx, const Task *task, const Method *method,
                               const Expr *bound);

/* An output is drowned if its own terms are next to 0 while others of its tile are not: it then
 * holds only their rounding errors. That matters if a norm comes later, unless most filters have a
 * bias that stands out from those errors, or "stays afloat". */
bool may_drown(const Plan *plan, const Task *task, const Method *method);
const Expr *bias_stays_afloat(Context *cx, const Task *task, Limit limit, const Expr *bound);

/* `layer` is the convolution as it was before it became the product. */
Task *new_audit(Plan *plan, const Node *layer, const Method *method, const Task *product,
                const Scaling *scaling);

/* rewrite.c. Appends the three tasks that take this one's place, and returns the product. */
Task *append_transformed(Plan *plan, Task *task, const Method *method, const Expr *weight_scale);

/* shortcuts.c */
void add_shortcuts_in_transforms(Plan *plan);

#endif
