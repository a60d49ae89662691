#include "graph/graph.h"

#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"

/* Far above any device's memory, and far enough below 2^63 for sums of byte counts. */
#define MAX_ELEMENTS (INT64_C(1) << 44)

int dtype_bytes(DType dtype) {
    static const int bytes[] = {4, 2, 2, 8, 4, 8, 1, 1, 1, 1, 1};
    return bytes[dtype];
}

bool dtype_is_integer(DType dtype) {
    return dtype >= DTYPE_I32 && dtype <= DTYPE_BOOL;
}

bool dtype_is_fp8(DType dtype) {
    return dtype >= DTYPE_F8_E4M3;
}

double dtype_exact_limit(DType dtype) {
    return dtype == DTYPE_BF16 ? 256 : dtype == DTYPE_F16 ? 2048 : MAX_EXACT_INTEGER;
}

const char *dtype_name(DType dtype) {
    static const char *const names[] = {"f32",     "f16",          "bf16",        "f64",
                                        "i32",     "i64",          "bool",        "f8_e4m3",
                                        "f8_e5m2", "f8_e4m3_fnuz", "f8_e5m2_fnuz"};
    return names[dtype];
}

FactorType factor_type(DType dtype, bool tf32) {
    int bytes = dtype_bytes(dtype);
    return (FactorType){tf32 ? "tf32" : dtype_name(dtype), bytes, tf32 || bytes == 2};
}

FactorType node_factors(const Node *node) {
    return factor_type(node->dtype, node->tf32);
}

const Expr *expr_as_stored(Context *cx, const Expr *value, DType dtype) {
    if (dtype != DTYPE_F16 && dtype != DTYPE_BF16)
        return value;
    ExprKind rounding = dtype == DTYPE_F16 ? EXPR_ROUND_F16 : EXPR_ROUND_BF16;
    return value->kind == rounding ? value : expr_unary(cx, rounding, value);
}

int shape_find(const Shape *shape, char letter) {
    const char *found = memchr(shape->axes, letter, (size_t)shape->rank);
    return found ? (int)(found - shape->axes) : -1;
}

int64_t shape_elements(const Shape *shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (!checked_mul(count, shape->size[axis], &count))
            return INT64_MAX;
    return count;
}

void shape_append(Shape *shape, char letter, int64_t size) {
    shape->axes[shape->rank] = letter;
    shape->size[shape->rank++] = size;
    shape->axes[shape->rank] = '\0';
}

static void check_shape(const Graph *graph, const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->size[axis] < 1 || shape->size[axis] > INT32_MAX)
            fail_in(graph->cx, graph->origin,
                    "axis %c would have size %" PRId64 "; sizes run from 1 to %d",
                    shape->axes[axis], shape->size[axis], INT32_MAX);
    if (shape_elements(shape) > MAX_ELEMENTS)
        fail_in(graph->cx, graph->origin, "this tensor would have more than 2^44 elements");
}

Shape shape_without(const Shape *shape, const char *letters) {
    Shape rest = {0};
    for (int axis = 0; axis < shape->rank; axis++)
        if (!strchr(letters, shape->axes[axis]))
            shape_append(&rest, shape->axes[axis], shape->size[axis]);
    return rest;
}

Tensor *graph_add_tensor(Graph *graph, TensorRole role, DType dtype, const Shape *shape) {
    check_shape(graph, shape);
    Tensor *tensor = NEW(graph->cx, Tensor);
    *tensor = (Tensor){.id = graph->tensors.count,
                       .role = role,
                       .dtype = dtype,
                       .shape = *shape,
                       .origin = graph->origin,
                       .phase = graph->phase};
    PUSH(graph->cx, graph->tensors, tensor);
    return tensor;
}

Node *graph_add_node(Graph *graph, NodeKind kind, const Shape *shape) {
    check_shape(graph, shape);
    Node *node = NEW(graph->cx, Node);
    *node =
        (Node){.kind = kind, .phase = graph->phase, .dtype = graph->dtype, .origin = graph->origin};
    for (int axis = 0; axis < shape->rank; axis++)
        node_add_var(graph, node, shape->axes[axis], shape->size[axis]);
    node->free_count = shape->rank;
    PUSH(graph->cx, graph->nodes, node);
    return node;
}

const Expr *graph_add_check(Graph *graph, Check check, const Expr *value) {
    Context *cx = graph->cx;
    Expr like = {.kind = check.kind == SP_CHECK_INDEX ? EXPR_CHECK_INDEX : EXPR_CHECK_WHOLE,
                 .raw = graph->checks.count};
    const Expr *limit = expr_const(cx, (double)check.limit);
    PUSH(cx, graph->checks, check);
    return expr_with_args(cx, &like, (const Expr *[]){value, limit, NULL});
}

void graph_add_caveat(Graph *graph, const Origin *origin, const char *verb, const char *rest) {
    PUSH(graph->cx, graph->caveats, (Caveat){origin, verb, rest});
}

bool graph_uses_tf32(const Graph *graph) {
    FOR_EACH (node, graph->nodes)
        if ((*node)->tf32)
            return true;
    return false;
}

int64_t graph_input_length(const Graph *graph, char letter) {
    int64_t length = 1;
    FOR_EACH (tensor, graph->tensors) {
        int axis = shape_find(&(*tensor)->shape, letter);
        if ((*tensor)->role == TENSOR_INPUT && (*tensor)->phase == PHASE_FORWARD && axis >= 0)
            length = max64(length, (*tensor)->shape.size[axis]);
    }
    return length;
}

const Index *node_add_var(Graph *graph, Node *node, char letter, int64_t size) {
    const Index *index = index_var(graph->cx, node->var_count);
    node->vars[node->var_count++] = (Var){letter, size};
    return index;
}

static int find_var(const Node *node, int count, char letter) {
    for (int var = 0; var < count; var++)
        if (node->vars[var].letter == letter)
            return var;
    return -1;
}

int node_find_var(const Node *node, char letter) {
    return find_var(node, node->free_count, letter);
}

Shape node_shape(const Node *node) {
    Shape shape = {0};
    for (int var = 0; var < node->free_count; var++)
        shape_append(&shape, node->vars[var].letter, node->vars[var].size);
    return shape;
}

void node_ranges(const Node *node, Span *vars) {
    for (int var = 0; var < node->var_count; var++)
        vars[var] = (Span){0, node->vars[var].size};
}

int node_find_store(const Node *node, const Tensor *tensor) {
    for (int i = 0; i < node->store_count; i++)
        if (node->stores[i].access->tensor == tensor)
            return i;
    return -1;
}

void node_rewrite(Context *cx, Node *node, LeafRewriter *replace, const void *data) {
    for (int i = 0; i < node->term_count; i++)
        node->terms[i] = expr_rewrite(cx, node->terms[i], replace, data);
    for (int i = 0; i < node->store_count; i++)
        node->stores[i].value = expr_rewrite(cx, node->stores[i].value, replace, data);
}

const Access *node_access(Graph *graph, const Node *node, Tensor *tensor) {
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        int var = find_var(node, node->var_count, tensor->shape.axes[axis]);
        bool meets = var >= 0 && node->vars[var].size == tensor->shape.size[axis];
        ENSURE(graph->cx, meets || tensor->shape.size[axis] == 1);
        index[axis] = meets ? index_var(graph->cx, var) : index_const(graph->cx, 0);
    }
    return access_at(graph->cx, tensor, index);
}

void node_store_into(Graph *graph, Node *node, Tensor *tensor, const Expr *value) {
    ENSURE(graph->cx, node->store_count < MAX_STORES);
    node->stores[node->store_count++] = (Store){node_access(graph, node, tensor), value};
    tensor->producer = node;
}

Tensor *node_store(Graph *graph, Node *node, DType dtype, const Expr *value) {
    Shape shape = node_shape(node);
    Tensor *tensor = graph_add_tensor(graph, TENSOR_VALUE, dtype, &shape);
    node_store_into(graph, node, tensor, value);
    return tensor;
}

bool tensor_is_port(const Tensor *tensor) {
    return tensor->role == TENSOR_INPUT || tensor->role == TENSOR_OUTPUT || tensor->borrowed;
}

const char *scale_key(Context *cx, const Tensor *weight) {
    return format(cx, "%s_scale", weight->name);
}

bool tensor_accumulates(const Tensor *tensor) {
    return tensor->gradient_of && tensor->gradient_of->role == TENSOR_WEIGHT;
}

const char *primitive_name(NodeKind kind) {
    static const char *const names[] = {"map",      "window",    "reduce",
                                        "contract", "correlate", "attend"};
    return names[kind];
}

ExprList node_exprs(Context *cx, const Node *node) {
    ExprList exprs = {0};
    for (int i = 0; i < node->term_count; i++)
        expr_collect(cx, node->terms[i], &exprs);
    for (int i = 0; i < node->store_count; i++)
        expr_collect(cx, node->stores[i].value, &exprs);
    return exprs;
}
