#include "interpret.h"

#include <math.h>
#include <string.h>

#include "base/table.h"

/* One node, at one point of its loops. */
typedef struct {
    Context *cx;
    double *const *data;
    const Node *node;
    int64_t point[MAX_VARS];
    double cores[2];
    /* The row sums taken so far, and where. */
    struct {
        const Expr *expr;
        int64_t point[MAX_VARS];
        double sum;
    } rows[8];
    int row_count;
} Run;

Tensor *find_tensor(const Graph *graph, const char *name) {
    FOR_EACH (tensor, graph->tensors)
        if ((*tensor)->name && strcmp((*tensor)->name, name) == 0)
            return *tensor;
    return NULL;
}

static double noise(const Tensor *tensor, uint64_t seed, int64_t at) {
    const uint64_t key[] = {seed, hash_bytes(tensor->name, strlen(tensor->name)), (uint64_t)at};
    double uniform = (double)(hash_bytes(key, sizeof key) >> 11) * 0x1p-52 - 1;
    if (strstr(tensor->name, "running_var"))
        return 1 + uniform / 2;
    if (tensor->role != TENSOR_WEIGHT)
        return uniform;
    return uniform *
           sqrt(3 * (double)tensor->shape.size[0] / (double)shape_elements(&tensor->shape));
}

Memory memory_create(const Graph *graph, uint64_t seed) {
    Memory memory = {graph, NEW_ARRAY(graph->cx, double *, graph->tensors.count)};
    FOR_EACH (each, graph->tensors) {
        const Tensor *tensor = *each;
        int64_t count = shape_elements(&tensor->shape);
        double *data = memory.data[tensor->id] = NEW_ARRAY(graph->cx, double, count);
        for (int64_t at = 0; at < count; at++)
            data[at] = tensor->producer ? NAN
                       : tensor->values ? tensor->values[at]
                                        : noise(tensor, seed, at);
    }
    return memory;
}

/* Steps through the variables first, ..., end - 1; false once they are all 0 again. */
static bool next_point(Run *run, int first, int end) {
    for (int var = end - 1; var >= first; var--) {
        if (++run->point[var] < run->node->vars[var].size)
            return true;
        run->point[var] = 0;
    }
    return false;
}

/* NULL if a guard rejects the access. */
static double *locate(const Run *run, const Access *access) {
    const Shape *shape = &access->tensor->shape;
    int64_t offset = 0;
    bool inside = true;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t at = 0;
        if (!index_evaluate(access->index[axis], run->point, &at))
            return NULL;
        inside = inside && at >= 0 && at < shape->size[axis];
        offset = offset * shape->size[axis] + at;
    }
    ENSURE(run->cx, inside);
    return run->data[access->tensor->id] + offset;
}

static double load(const Run *run, const Access *access, double fill) {
    const double *element = locate(run, access);
    return element ? *element : fill;
}

static double value_of(Run *run, const Expr *expr);

static double row_sum(Run *run, const Expr *expr) {
    int channel = node_find_var(run->node, 'C');
    int64_t own = run->point[channel];
    int slot = 0;
    while (slot < run->row_count && run->rows[slot].expr != expr)
        slot++;
    ENSURE(run->cx, run->node->kind == NODE_MAP && slot < COUNT_OF(run->rows));
    run->point[channel] = 0;
    if (slot == run->row_count ||
        memcmp(run->rows[slot].point, run->point, sizeof run->point) != 0) {
        run->row_count += slot == run->row_count;
        run->rows[slot].expr = expr;
        run->rows[slot].sum = 0;
        memcpy(run->rows[slot].point, run->point, sizeof run->point);
        do
            run->rows[slot].sum += value_of(run, expr->args[0]);
        while (next_point(run, channel, channel + 1));
    }
    run->point[channel] = own;
    return run->rows[slot].sum;
}

static double apply(const Run *run, ExprKind kind, double x, double y, double z) {
    switch (kind) {
    case EXPR_NEG: return -x;
    case EXPR_EXP: return exp(x);
    case EXPR_ERF: return erf(x);
    case EXPR_TANH: return tanh(x);
    case EXPR_RSQRT: return 1 / sqrt(x);
    case EXPR_SIGMOID: return 1 / (1 + exp(-x));
    case EXPR_ADD: return x + y;
    case EXPR_SUB: return x - y;
    case EXPR_MUL: return x * y;
    case EXPR_DIV: return x / y;
    case EXPR_MIN: return x < y || isnan(x) ? x : y;
    case EXPR_MAX: return x > y || isnan(x) ? x : y;
    case EXPR_LESS: return x < y;
    case EXPR_EQUAL: return x == y;
    case EXPR_SELECT: return x != 0 ? y : z;
    default: fail(run->cx, "no op makes an expression of kind %d", kind);
    }
}

static double value_of(Run *run, const Expr *expr) {
    int64_t index = 0;
    double args[3] = {0};
    switch (expr->kind) {
    case EXPR_CONST: return expr->value;
    case EXPR_LOAD: return load(run, expr->access, expr->value);
    case EXPR_CORE: return run->cores[expr->core];
    case EXPR_ROW_SUM: return row_sum(run, expr);
    case EXPR_INDEX:
        ENSURE(run->cx, !expr->index->guarded && index_evaluate(expr->index, run->point, &index));
        return (double)index;
    default:
        for (int i = 0; i < 3 && expr->args[i]; i++)
            args[i] = value_of(run, expr->args[i]);
        return apply(run, expr->kind, args[0], args[1], args[2]);
    }
}

static void fold_terms(Run *run) {
    const Node *node = run->node;
    run->cores[0] = run->cores[1] = node->fold == FOLD_MAX ? -INFINITY : 0;
    do {
        for (int i = 0; i < node->term_count; i++) {
            double term = value_of(run, node->terms[i]);
            run->cores[i] =
                apply(run, node->fold == FOLD_MAX ? EXPR_MAX : EXPR_ADD, run->cores[i], term, 0);
            run->cores[1] += node->fold == FOLD_MOMENTS ? term * term : 0;
        }
    } while (next_point(run, node->free_count, node->var_count));
}

/* The elements that an access meets along a variable which is a plain term of one index. */
typedef struct {
    const double *start; /* NULL if a guard rejects them */
    ptrdiff_t stride;
} Line;

static Line line_along(Run *run, const Access *access, int var) {
    int64_t own = run->point[var];
    int64_t last = run->node->vars[var].size - 1;
    run->point[var] = last;
    const double *end = locate(run, access);
    run->point[var] = 0;
    const double *start = locate(run, access);
    run->point[var] = own;
    ENSURE(run->cx, !start == !end);
    return (Line){start, start && last ? (end - start) / last : 0};
}

static void contract(Run *run) {
    const Node *node = run->node;
    int channel = node->var_count - 1;
    run->cores[0] = 0;
    do {
        Line a = line_along(run, node->operands[0], channel);
        Line b = line_along(run, node->operands[1], channel);
        for (int64_t i = 0; a.start && b.start && i < node->vars[channel].size; i++)
            run->cores[0] += a.start[i * a.stride] * b.start[i * b.stride];
    } while (next_point(run, node->free_count, channel));
}

static void correlate(Run *run) {
    const Node *node = run->node;
    run->cores[0] = 0;
    do
        run->cores[0] += load(run, node->operands[0], 0) * load(run, node->operands[1], 0);
    while (next_point(run, node->free_count, node->var_count));
}

/* Attention's operands. */
enum { Q, K, V, GRADIENT, LOG_SUM, DELTA };

static double dot(Run *run, int first, int second, int var) {
    Line a = line_along(run, run->node->operands[first], var);
    Line b = line_along(run, run->node->operands[second], var);
    double sum = 0;
    for (int64_t i = 0; a.start && b.start && i < run->node->vars[var].size; i++)
        sum += a.start[i * a.stride] * b.start[i * b.stride];
    return sum;
}

static bool is_visible(const Run *run) {
    const Node *node = run->node;
    const Attention *attention = &node->attention;
    bool of_keys = attention->pass == ATTEND_KEY_GRADIENT;
    int64_t own = 0;
    int64_t other = 0;
    for (int i = 0; i < attention->sequence_count; i++)
        own = own * node->vars[attention->sequence[i]].size + run->point[attention->sequence[i]];
    for (int var = node->free_count + of_keys; var < node->var_count - 1; var++)
        other = other * node->vars[var].size + run->point[var];
    int64_t length = attention->causal_run;
    return !length || (of_keys ? own / length <= other / length : other / length <= own / length);
}

static void attend(Run *run) {
    const Node *node = run->node;
    int within = node->var_count - 1;
    double peak = -INFINITY;
    double total = 0;
    double sum = 0;
    do {
        if (!is_visible(run))
            continue;
        double score = node->attention.scale * dot(run, Q, K, within);
        double shrink = exp(peak - fmax(peak, score));
        peak = fmax(peak, score);
        total = total * shrink + exp(score - peak);
        sum = sum * shrink + exp(score - peak) * load(run, node->operands[V], 0);
    } while (next_point(run, node->free_count, within));
    run->cores[0] = sum / total;
    run->cores[1] = peak + log(total);
}

static void attend_gradient(Run *run) {
    const Node *node = run->node;
    const Access *const *operands = node->operands;
    int within = node->var_count - 1;
    int channel = node_find_var(node, 'C');
    double scale = node->attention.scale;
    run->cores[0] = run->cores[1] = 0;
    do {
        if (!is_visible(run))
            continue;
        double share = exp(scale * dot(run, Q, K, channel) - load(run, operands[LOG_SUM], 0));
        double of_score =
            scale * share * (dot(run, GRADIENT, V, within) - load(run, operands[DELTA], 0));
        run->cores[0] +=
            of_score * load(run, operands[node->attention.pass == ATTEND_KEY_GRADIENT ? Q : K], 0);
        run->point[within] = run->point[channel];
        run->cores[1] += share * load(run, operands[GRADIENT], 0);
    } while (next_point(run, node->free_count, within));
}

static void find_cores(Run *run) {
    switch (run->node->kind) {
    case NODE_MAP: break;
    case NODE_WINDOW:
    case NODE_REDUCE: fold_terms(run); break;
    case NODE_CONTRACT: contract(run); break;
    case NODE_CORRELATE: correlate(run); break;
    case NODE_ATTEND:
        (run->node->attention.pass == ATTEND_FORWARD ? attend : attend_gradient)(run);
        break;
    }
}

void interpret(const Memory *memory, Phase last) {
    FOR_EACH (node, memory->graph->nodes) {
        Run run = {memory->graph->cx, memory->data, .node = *node};
        if (run.node->phase > last)
            break;
        do {
            find_cores(&run);
            for (int i = 0; i < run.node->store_count; i++)
                *locate(&run, run.node->stores[i].access) =
                    value_of(&run, run.node->stores[i].value);
        } while (next_point(&run, 0, run.node->free_count));
    }
}
