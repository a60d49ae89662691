/* The graph: what is computed, on whole tensors, in a handful of primitives.
 *
 * A node is a loop nest. Its free variables span its results, and its summed variables are folded
 * by its primitive into a raw result, of which its stores take any function. Ops add small nodes,
 * one step each; the planner fuses them, and derives every halo and exchange from their accesses
 * alone. */
#ifndef SPGEN_GRAPH_GRAPH_H
#define SPGEN_GRAPH_GRAPH_H

#include <spgen/program.h>

#include "base/diagnostic.h"
#include "base/list.h"
#include "graph/expr.h"

enum { MAX_MESH_AXES = 3, MAX_MAIN_OPERANDS = 10, MAX_TERMS = 6, MAX_STORES = 4 };

/* Integers and booleans are only ways to store: an expression sees them as f32. So are the four
 * kinds of fp8, which only weights have. */
typedef enum {
    DTYPE_F32,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F64,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_BOOL,
    DTYPE_F8_E4M3,
    DTYPE_F8_E5M2,
    DTYPE_F8_E4M3_FNUZ,
    DTYPE_F8_E5M2_FNUZ
} DType;

/* What a product's factors are to the instruction that multiplies them. TF32 is not a way to store:
 * its numbers are floats, of which the tensor cores read 11 significant bits. */
typedef struct {
    const char *name; /* as PTX has it */
    int bytes;
    bool on_tensor_cores;
} FactorType;

enum { MAX_EXACT_INTEGER = 1 << 24 };

/* Spec axes are capitals; axes that ops add are lower case ('h' heads, 'g' groups, ...). Kernels
 * take the axis C eight elements at a time, and the planner stores it innermost. */
typedef struct {
    int rank;
    char axes[MAX_AXES + 1];
    int64_t size[MAX_AXES]; /* each from 1 to 2^31 - 1 */
} Shape;

typedef enum {
    TENSOR_VALUE,    /* computed, and laid out as the planner likes */
    TENSOR_INPUT,    /* the caller's, dense in the order of its axes */
    TENSOR_OUTPUT,   /* likewise; one node stores it, and none reads it */
    TENSOR_WEIGHT,   /* from the checkpoint, in its layout; `name` is the key */
    TENSOR_CONSTANT, /* from `values` */
} TensorRole;

/* Setup prepares weights: when a model loads them, or, if it borrows them, as a stream starts. */
typedef enum { PHASE_SETUP, PHASE_FORWARD, PHASE_BACKWARD, PHASE_COUNT } Phase;

typedef struct Node Node;

struct Tensor {
    int id; /* its place in Graph.tensors */
    TensorRole role;
    DType dtype;
    Shape shape;
    const char *name; /* of an input, output or weight; a gradient's is "grad.NAME" */
    const char *noun; /* what kernels call it, if its op has a word: "mean" */
    const Origin *origin;
    Node *producer;
    char vector_axis; /* not 0: it has no C, and is a view of a tensor that has C for this axis */
    Phase phase;      /* of an input or output: the call that takes it */
    bool sharded;     /* an input, output or weight of which each rank holds a part */
    bool any_shape;   /* a weight that matches any stored shape with as many elements */
    bool untrained;   /* it gets no gradient: running statistics, or a detached value */
    const double *values;    /* of a constant */
    const char **other_keys; /* of a weight: NULL, or its key in each other naming and then NULL */
    Tensor *gradient_of;     /* of an input or output of PHASE_BACKWARD */

    struct {         /* how a weight lies in memory */
        DType dtype; /* if it is not the tensor's, values are converted shortly before their use */
        Shape scale; /* an f32 factor for each block of values; of rank 0 if there is none */
    } stored;

    /* The planner gives a weight that stays so a second tensor, and its scale a third. */
    const Tensor *stands_for;
    bool is_scale, borrowed;
};

typedef enum {
    /* Only stores: a pointwise expression over re-indexed tensors. */
    NODE_MAP,
    /* Raw result i folds terms[i] over a few summed variables, in one thread: pooling, depthwise.
     */
    NODE_WINDOW,
    /* Raw result i sums terms[i] over whole axes, in parallel and perhaps across ranks. Each summed
     * variable is by itself the index of an axis. */
    NODE_REDUCE,
    /* Its raw result sums operands[0] * operands[1]: convolutions and linear layers. The free
     * variable C is the output channel, and the last summed variable the input channel. Each other
     * summed variable is a tap: it appears in operands[0] only as stride * v + dilation * tap +
     * offset for one free variable v, under any padding. operands[1] is repacked for it, at load if
     * it is a weight. It may vary along other free variables: groups, or a batch. */
    NODE_CONTRACT,
    /* Its raw result sums operands[0] * operands[1] over positions: the gradient of a contraction's
     * weight. The free variable 'o' indexes the channels of operands[0], and C those of
     * operands[1]. Each summed variable is by itself an index of operands[0]. */
    NODE_CORRELATE,
    /* See Attention. */
    NODE_ATTEND,
} NodeKind;

typedef enum {
    FOLD_SUM,
    FOLD_MAX,
    /* Windows with one summed variable only: the raw result is terms[0] where that variable equals
     * terms[1], which depends neither on it nor on C; and 0 if it never does. */
    FOLD_PICK,
    /* Windows in f64, with one summed variable and no C: along it terms[0] never falls, and
     * terms[1] never rises. The raw result is the greatest value of the lesser of them. */
    FOLD_PEAK,
    /* Windows whose summed variables are a place in a list, and a member. The raw result sums the
     * load terms[0] where the member is terms[1], over the places from terms[2] up to terms[3].
     * Only those two depend on the free variable 'e', only terms[1] on the place, and only terms[0]
     * on the member or on C. */
    FOLD_LISTED,
    FOLD_MOMENTS /* reductions only: raw results 0 and 1 sum terms[0] and its square, to f64
                    accuracy */
} Fold;

typedef enum { STRATEGY_AUTO, STRATEGY_GATHER, STRATEGY_ULYSSES, STRATEGY_RING } Strategy;
typedef enum { ATTEND_FORWARD, ATTEND_QUERY_GRADIENT, ATTEND_KEY_GRADIENT } AttendPass;

/* Query i sees key j if -before <= j / run - i / run <= after. */
typedef struct {
    int64_t run; /* 0: no window */
    int64_t before, after;
} Reach;

/* Operands that attention may have after its others, in this order. */
typedef enum {
    EXTRA_BIAS,     /* added to the scaled scores */
    EXTRA_KEY_MASK, /* 0 at a key that no query sees; that key and its value must be finite */
    EXTRA_FROM,     /* for each of the node's own tokens, the first that it meets of the others, */
    EXTRA_TO,       /* and the one after the last. Neither falls along the sequence. */
    EXTRA_COUNT
} AttendExtra;

/* Forward: operands are q, k and v. The free variables are the batch axes, the query's sequence
 * axes, the head 'h', and C within a head of v. The summed ones are the key's sequence axes,
 * slowest first, and last the place within a head of q. stores[0] takes raw result 0, the result;
 * an optional stores[1], which lacks C, takes raw result 1, the scaled scores' natural log-sum-exp.
 * With a bias, that may be so large that rounding swallows the logarithm of the sum. So an optional
 * stores[2] takes raw result 2, the sum of exp(score - log-sum-exp as stored), or 1 for no keys.
 *
 * Gradients: operands are q, k, v, the result's gradient dO, the log-sum-exp, and delta, the sum of
 * dO * result over a head. All heads have one width, which is the size of both C and the last
 * summed variable: C indexes the heads of q and k, and the last summed variable those of v and dO.
 * With P = exp(scale * q.k + bias - log-sum-exp) and dS = scale * P * (dO.v - delta):
 * - ATTEND_QUERY_GRADIENT has the forward's variables. Its raw result is dq, the sum of dS * k.
 *   An optional stores[1] takes dS / scale for every score, and so has the keys' variables too.
 * - ATTEND_KEY_GRADIENT: the free variables are the batch axes, the key's sequence axes (which
 *   `sequence` lists), the kv head 'h', and C. The summed ones are the query's head within the
 *   group (also if there is only one), the query's sequence axes, and the place within a head.
 *   stores[0] takes raw result 0, dk, the sum of dS * q; stores[1] takes raw result 1, dv, that of
 * P * dO.
 *
 * A query that sees no key has the result 0, a log-sum-exp of -infinity, and P = 0. */
typedef struct {
    AttendPass pass;
    int sequence_count;
    int sequence[MAX_AXES]; /* the free variables that number the tokens, slowest first */
    double scale;
    int64_t causal_run; /* 0: no mask. Else query i sees key j if j / run <= i / run. */
    Reach window;
    int extras[EXTRA_COUNT]; /* their numbers among the operands; 0 where it has none */
    Strategy strategy;
    int64_t ulysses_degree; /* 0: as the strategy has it */
} Attention;

/* What the spec asks of a node's placement. A linear layer's NODE_CORRELATE has the layer's hint,
 * and the contraction for its input's gradient has the opposite one. */
typedef struct {
    enum { HINT_NONE, HINT_COLUMN, HINT_ROW, HINT_SHARD, HINT_GATHER } kind;
    int var;             /* HINT_SHARD: the free variable to split */
    int64_t multiple_of; /* HINT_COLUMN and HINT_ROW */
} Hint;

/* What a slice's accesses do not tell a stream: how it ends along free variable `var`. */
typedef struct {
    enum { CUTOFF_NONE, CUTOFF_LENGTH, CUTOFF_FROM_END } kind;
    int var;
    int64_t length; /* CUTOFF_LENGTH: its size, however long the input grows */
} Cutoff;

typedef struct {
    char letter;
    int64_t size;
} Var;

typedef struct {
    const Access *access; /* each index is a free variable, or 0 on an axis of size 1 */
    const Expr *value;
} Store;

struct Node {
    NodeKind kind;
    Phase phase;
    DType dtype; /* its layer's: the one that its operands are stored in */
    bool tf32;   /* they are f32, and are multiplied as the nearest TF32 numbers */
    const Origin *origin;
    int free_count, var_count;
    Var vars[MAX_VARS]; /* free, then summed */

    int operand_count;
    const Access *operands[MAX_MAIN_OPERANDS]; /* guards fill with 0 */
    int term_count;
    const Expr *terms[MAX_TERMS];
    Fold fold;
    Attention attention;
    double wasted;  /* the share of a contraction's products that meet zeros put in by its op */
    bool linear;    /* a product of a linear layer or of its gradients: no taps, no groups */
    bool wide;      /* it computes in f64, whatever it reads */
    bool convolves; /* a window or reduction whose terms are a depthwise convolution's products */

    struct { /* of a norm: the part of its formula that is never larger than `limit` */
        const Expr *value;
        double limit;
    } normalised;

    int store_count;
    Store stores[MAX_STORES];

    Hint hint;
    Cutoff cutoff;
};

typedef enum { SPLIT_BALANCED, SPLIT_EVEN, SPLIT_CHUNK, SPLIT_PADDED } SplitMode;

/* Whether a convolution starts on the tiles that need no halo while that is on its way. */
typedef enum { OVERLAP_AUTO, OVERLAP_ALWAYS, OVERLAP_NEVER } Overlap;

typedef struct {
    Location at;
    int count_count; /* 1, or one for each chunk dim */
    int counts[MAX_MESH_AXES];
    char chunk_dims[MAX_MESH_AXES + 1]; /* empty: the planner chooses */
    SplitMode split;
    int64_t multiple_of, pad_scale;
    double pad_value;
    bool shard_weights;
    Overlap overlap;
} Parallel;

typedef struct {
    Location at;
    char axis; /* 0: not streamed */
    int64_t first, step;
    bool endless; /* one more step expands to the same graph */
} Stream;

/* The layers in f32 whose operands may be rounded to TF32. PyTorch has a switch for each kind. */
enum { TF32_CONVOLUTIONS = 1, TF32_LINEAR = 2, TF32_ALL = TF32_CONVOLUTIONS | TF32_LINEAR };

/* What makes a call an error, and only its data can tell. */
typedef struct {
    const Origin *origin;
    sp_check_kind kind;
    int64_t limit;
} Check;

/* Why a layer is slower or larger than its author may think. A plan's note reads "'NAME' VERBs
 * REST". */
typedef struct {
    const Origin *origin;
    const char *verb, *rest;
} Caveat;

enum { NOTEWORTHY = 1 << 20 }; /* scores or logits; with fewer, no way to compute them is slow */

typedef LIST(Tensor *) TensorList;
typedef LIST(Node *) NodeList;

typedef struct {
    Context *cx;
    const char *name; /* a C identifier */
    DType dtype;      /* the model's; but while a layer adds its nodes, that layer's */
    unsigned tf32;
    Parallel parallel;
    Stream stream;
    bool backward;
    bool borrows_weights;
    TensorList tensors; /* inputs and outputs stand in the order of the generated API */
    NodeList nodes;     /* producers first, and phase by phase */
    LIST(Check) checks;
    LIST(Caveat) caveats;
    int next_draw; /* the number for a layer that takes random numbers */

    /* What new nodes and tensors are stamped with. */
    const Origin *origin;
    Phase phase;
} Graph;

int dtype_bytes(DType dtype);
bool dtype_is_integer(DType dtype);    /* or boolean */
double dtype_exact_limit(DType dtype); /* it holds all whole numbers up to this size */
bool dtype_is_fp8(DType dtype);
const char *dtype_name(DType dtype);
const char *primitive_name(NodeKind kind);

FactorType factor_type(DType dtype, bool tf32);
FactorType node_factors(const Node *node);

/* One of the caller's tensors, and so dense: an input, an output or a borrowed weight. */
bool tensor_is_port(const Tensor *tensor);

const char *scale_key(Context *cx, const Tensor *weight);

/* A weight's gradient, which the caller may have added to what it holds. */
bool tensor_accumulates(const Tensor *tensor);

/* A value as a tensor of this dtype would give it back. */
const Expr *expr_as_stored(Context *cx, const Expr *value, DType dtype);

/* The axis with that letter, or -1. */
int shape_find(const Shape *shape, char letter);
int64_t shape_elements(const Shape *shape);
void shape_append(Shape *shape, char letter, int64_t size);
Shape shape_without(const Shape *shape, const char *letters);

/* Fails at graph->origin if the shape is empty or too large. */
Tensor *graph_add_tensor(Graph *graph, TensorRole role, DType dtype, const Shape *shape);

/* Appends a node whose free variables 0, 1, ... are the axes of `shape`. */
Node *graph_add_node(Graph *graph, NodeKind kind, const Shape *shape);

/* The value, for use in a map, window or reduction, which then checks it. */
const Expr *graph_add_check(Graph *graph, Check check, const Expr *value);

void graph_add_caveat(Graph *graph, const Origin *origin, const char *verb, const char *rest);

/* Whether any of its nodes multiplies in TF32. */
bool graph_uses_tf32(const Graph *graph);

/* The most positions that an input has along that axis; 1 if none has it. */
int64_t graph_input_length(const Graph *graph, char letter);

/* Adds a summed variable, and returns it as an index. */
const Index *node_add_var(Graph *graph, Node *node, char letter, int64_t size);

/* The free variable with that letter, or -1. */
int node_find_var(const Node *node, char letter);
Shape node_shape(const Node *node);

/* The values of each variable, as declared. */
void node_ranges(const Node *node, Span *vars);

/* The number of the store into that tensor, or -1. */
int node_find_store(const Node *node, const Tensor *tensor);

/* Its terms and stored values, with each subexpression once. */
ExprList node_exprs(Context *cx, const Node *node);

/* Applies expr_rewrite() to its terms and its stored values. */
void node_rewrite(Context *cx, Node *node, LeafRewriter *replace, const void *data);

/* The element whose axes meet the node's variables by letter (free ones first). An axis of size 1
 * broadcasts, unless its variable has size 1 too. */
const Access *node_access(Graph *graph, const Node *node, Tensor *tensor);

/* Stores `value` into `tensor`, at node_access(). */
void node_store_into(Graph *graph, Node *node, Tensor *tensor, const Expr *value);

/* Stores `value` into a new tensor of the node's shape. */
Tensor *node_store(Graph *graph, Node *node, DType dtype, const Expr *value);

#endif
