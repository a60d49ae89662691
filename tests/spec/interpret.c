#include "interpret.h"

#include <math.h>
#include <string.h>

#include "graph/roles.h"
#include "support/hash.h"

/* One node, at one point of its loops. */
typedef struct {
    Context *cx;
    const Elements *elements;
    const Node *node;
    const Span *box;
    int64_t point[MAX_VARS];
    double raws[MAX_TERMS];
    /* The row sums taken so far, and where. */
    struct {
        const Expr *expr;
        int64_t point[MAX_VARS];
        double sum;
    } rows[32];
    int row_count;
    /* Subexpressions, by their address, with the number of the evaluation that found them. */
    struct {
        const Expr *expr;
        int64_t evaluation;
        double value;
    } known[127];
    int64_t evaluations;
} Run;

Tensor *find_tensor(const Graph *graph, const char *name) {
    FOR_EACH (tensor, graph->tensors)
        if ((*tensor)->name && strcmp((*tensor)->name, name) == 0)
            return *tensor;
    return NULL;
}

static double noise(const Tensor *tensor, uint64_t seed, int64_t at) {
    const uint64_t key[] = {seed, sp_hash(tensor->name, strlen(tensor->name)), (uint64_t)at};
    double uniform = (double)(sp_hash(key, sizeof key) >> 11) * 0x1p-52 - 1;
    if (strstr(tensor->name, "running_var"))
        return 1 + uniform / 2;
    if (dtype_is_integer(tensor->dtype))
        return tensor->dtype == DTYPE_BOOL ? uniform > 0 : floor(3 + 4 * uniform);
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

/* Steps through the variables first, ..., end - 1; false once they are back at the start. */
static bool next_point(Run *run, int first, int end) {
    for (int var = end - 1; var >= first; var--) {
        if (++run->point[var] < run->box[var].hi)
            return true;
        run->point[var] = run->box[var].lo;
    }
    return false;
}

static bool has_points(const Run *run, int first, int end) {
    for (int var = first; var < end; var++)
        if (span_is_empty(run->box[var]))
            return false;
    return true;
}

/* False if a guard rejects the access. */
static bool locate(const Run *run, const Access *access, int64_t *at) {
    for (int axis = 0; axis < access->tensor->shape.rank; axis++) {
        const Index *index = access->index[axis];
        if (index->kind == INDEX_VAR)
            at[axis] = run->point[index->value];
        else if (!index_evaluate(index, run->point, &at[axis]))
            return false;
    }
    return true;
}

static double load(const Run *run, const Access *access, double fill) {
    int64_t at[MAX_AXES];
    const Elements *elements = run->elements;
    return locate(run, access, at) ? *elements->source(elements->data, access->tensor, at) : fill;
}

static void find_raws(Run *run);
static double value_of(Run *run, const Expr *expr);
static double apply(const Run *run, ExprKind kind, double x, double y, double z);

static double row_sum(Run *run, const Expr *expr) {
    int channel = node_find_var(run->node, 'C');
    int64_t own = run->point[channel];
    int slot = 0;
    while (slot < run->row_count && run->rows[slot].expr != expr)
        slot++;
    ENSURE(run->cx, !run->box[channel].lo && slot < COUNT_OF(run->rows));
    run->point[channel] = 0;
    if (slot == run->row_count ||
        memcmp(run->rows[slot].point, run->point, sizeof run->point) != 0) {
        run->row_count += slot == run->row_count;
        run->rows[slot].expr = expr;
        bool maximum = expr->kind == EXPR_ROW_MAX;
        run->rows[slot].sum = maximum ? -INFINITY : 0;
        memcpy(run->rows[slot].point, run->point, sizeof run->point);
        const double raws[] = {run->raws[0], run->raws[1]};
        do {
            find_raws(run);
            double term = value_of(run, expr->args[0]);
            run->rows[slot].sum =
                apply(run, maximum ? EXPR_MAX : EXPR_ADD, run->rows[slot].sum, term, 0);
        } while (next_point(run, channel, channel + 1));
        memcpy(run->raws, raws, sizeof raws);
    }
    run->point[channel] = own;
    return run->rows[slot].sum;
}

static double apply(const Run *run, ExprKind kind, double x, double y, double z) {
    switch (kind) {
    case EXPR_NEG: return -x;
    case EXPR_ROUND_F16:
    case EXPR_ROUND_BF16:
    case EXPR_CHECK_WHOLE:
    case EXPR_CHECK_INDEX:
    case EXPR_ROUND_TF32: return x;
    case EXPR_ABS: return fabs(x);
    case EXPR_FLOOR: return floor(x);
    case EXPR_TRUNC: return trunc(x);
    case EXPR_RINT: return rint(x);
    case EXPR_SQRT: return sqrt(x);
    case EXPR_EXPM1: return expm1(x);
    case EXPR_LOG1P: return log1p(x);
    case EXPR_LOG2: return log2(x);
    case EXPR_LOG10: return log10(x);
    case EXPR_SIN: return sin(x);
    case EXPR_COS: return cos(x);
    case EXPR_ERFC: return erfc(x);
    case EXPR_FMOD: return fmod(x, y);
    case EXPR_POW: return pow(x, y);
    case EXPR_ATAN2: return atan2(x, y);
    case EXPR_EXP: return exp(x);
    case EXPR_LOG: return log(x);
    case EXPR_ERF: return erf(x);
    case EXPR_TANH: return tanh(x);
    case EXPR_RSQRT: return 1 / sqrt(x);
    case EXPR_SIGMOID: return 1 / (1 + exp(-x));
    case EXPR_KEEP_FROM_ZERO: return x; /* in f64 it would be the only rounding */
    case EXPR_FITTING_POWER: return exp2(-fmin(fmax(ceil(log2(fabs(x))), -126), 126));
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

/* Philox4x32-10, of whose eight halves of words the column picks one. */
static double random_at(Run *run, const Expr *random) {
    uint64_t keys[2];
    uint64_t at[3];
    for (int i = 0; i < 2; i++)
        keys[i] = (uint64_t)(int64_t)value_of(run, random->args[i]);
    for (int i = 0; i < 3; i++)
        at[i] = (uint64_t)value_of(run, random->args[2]->args[i]);
    uint64_t low = at[2] / 8 | at[1] << 32;
    uint64_t high = at[0] | (uint64_t)random->raw << 32;
    for (uint64_t round = 0; round < 10; round++) {
        uint64_t of_low = (low & UINT32_MAX) * 0xd2511f53;
        uint64_t of_high = (high & UINT32_MAX) * 0xcd9e8d57;
        low = of_high << 32 | (uint32_t)((of_high ^ low) >> 32 ^ (keys[0] + round * 0x9e3779b9));
        high = of_low << 32 | (uint32_t)((of_low ^ high) >> 32 ^ (keys[1] + round * 0xbb67ae85));
    }
    return (uint16_t)((at[2] & 4 ? high : low) >> at[2] % 4 * 16);
}

static double evaluate_once(Run *run, const Expr *expr, int64_t evaluation);

static double evaluate_part(Run *run, const Expr *expr, int64_t evaluation) {
    int64_t index = 0;
    double args[3] = {0};
    switch (expr->kind) {
    case EXPR_CONST:
    case EXPR_SIZE: return expr->value;
    case EXPR_LOAD: return load(run, expr->access, expr->value);
    case EXPR_RAW: return run->raws[expr->raw];
    case EXPR_RANDOM: return random_at(run, expr);
    case EXPR_ROW_MAX:
    case EXPR_ROW_SUM: return row_sum(run, expr);
    case EXPR_ENTRY:
        ENSURE(run->cx, index_evaluate(expr->index, run->point, &index) && index < expr->raw);
        return expr->entries[index];
    case EXPR_INDEX:
        ENSURE(run->cx, !expr->index->guarded && index_evaluate(expr->index, run->point, &index));
        return (double)index;
    default:
        for (int i = 0; i < 3 && expr->args[i]; i++)
            args[i] = evaluate_once(run, expr->args[i], evaluation);
        return apply(run, expr->kind, args[0], args[1], args[2]);
    }
}

static double evaluate_once(Run *run, const Expr *expr, int64_t evaluation) {
    size_t slot = (uintptr_t)expr % COUNT_OF(run->known);
    if (run->known[slot].expr != expr || run->known[slot].evaluation != evaluation) {
        run->known[slot].value = evaluate_part(run, expr, evaluation);
        run->known[slot].expr = expr;
        run->known[slot].evaluation = evaluation;
    }
    return run->known[slot].value;
}

static double value_of(Run *run, const Expr *expr) {
    return evaluate_part(run, expr, ++run->evaluations);
}

static void pick(Run *run) {
    const Node *node = run->node;
    do
        if (value_of(run, node->terms[1]) == (double)run->point[node->free_count])
            run->raws[0] = value_of(run, node->terms[0]);
    while (next_point(run, node->free_count, node->var_count));
}

/* It tries every place, and so does not rely on the order that kernels need. */
static void find_peak(Run *run) {
    const Node *node = run->node;
    run->raws[0] = -INFINITY;
    do
        run->raws[0] =
            fmax(run->raws[0], fmin(value_of(run, node->terms[0]), value_of(run, node->terms[1])));
    while (next_point(run, node->free_count, node->var_count));
}

static void sum_list(Run *run) {
    const Expr *const *terms = run->node->terms;
    int64_t *place = &run->point[run->node->free_count];
    double from = value_of(run, terms[LISTED_FROM]);
    double to = value_of(run, terms[LISTED_TO]);
    ENSURE(run->cx, from >= 0 && from <= to);
    for (*place = (int64_t)from; *place < (int64_t)to; ++*place) {
        double member = value_of(run, terms[LISTED_MEMBER]);
        ENSURE(run->cx, member >= 0);
        run->point[depth_var(run->node)] = (int64_t)member;
        run->raws[0] += value_of(run, terms[LISTED_VALUE]);
    }
}

static void fold_terms(Run *run) {
    const Node *node = run->node;
    run->raws[0] = run->raws[1] = node->fold == FOLD_MAX ? -INFINITY : 0;
    do {
        for (int i = 0; i < node->term_count; i++) {
            double term = value_of(run, node->terms[i]);
            run->raws[i] =
                apply(run, node->fold == FOLD_MAX ? EXPR_MAX : EXPR_ADD, run->raws[i], term, 0);
            run->raws[1] += node->fold == FOLD_MOMENTS ? term * term : 0;
        }
    } while (next_point(run, node->free_count, node->var_count));
}

/* Sums over the variables first, ..., end - 1, and leaves them as they were. */
static double dot(Run *run, int left, int right, int first, int end) {
    const Access *const *operands = run->node->operands;
    int64_t own = run->point[first];
    double sum = 0;
    run->point[first] = run->box[first].lo;
    do
        sum += load(run, operands[left], 0) * load(run, operands[right], 0);
    while (next_point(run, first, end));
    run->point[first] = own;
    return sum;
}

/* Attention's operands. */
enum { Q, K, V, GRADIENT, LOG_SUM, DELTA };

static double load_extra(const Run *run, AttendExtra extra, double absent) {
    const Access *access = attend_extra(run->node, extra);
    return access ? load(run, access, 0) : absent;
}

static bool is_visible(const Run *run) {
    const Node *node = run->node;
    const Attention *attention = &node->attention;
    bool of_keys = attention->pass == ATTEND_KEY_GRADIENT;
    int64_t own = 0;
    int64_t other = 0;
    for (int i = 0; i < attention->sequence_count; i++)
        own = own * node->vars[attention->sequence[i]].size + run->point[attention->sequence[i]];
    for (int var = node->free_count + of_keys; var < depth_var(node); var++)
        other = other * node->vars[var].size + run->point[var];
    int64_t query = of_keys ? other : own;
    int64_t key = of_keys ? own : other;
    int64_t length = attention->causal_run;
    Reach window = attention->window;
    int64_t distance = window.run ? key / window.run - query / window.run : 0;
    return (!length || key / length <= query / length) && distance >= -window.before &&
           distance <= window.after && load_extra(run, EXTRA_KEY_MASK, 1) != 0 &&
           (double)other >= load_extra(run, EXTRA_FROM, 0) &&
           (double)other < load_extra(run, EXTRA_TO, INFINITY);
}

/* It sums over the variable `along`, and is -infinity if the query does not see the key. */
static double score_of(Run *run, int along) {
    if (!is_visible(run))
        return -INFINITY;
    return run->node->attention.scale * dot(run, Q, K, along, along + 1) +
           load_extra(run, EXTRA_BIAS, 0);
}

static void attend(Run *run) {
    const Node *node = run->node;
    int within = depth_var(node);
    double peak = -INFINITY;
    double total = 0;
    double sum = 0;
    do {
        double score = score_of(run, within);
        if (score == -INFINITY)
            continue;
        double shrink = exp(peak - fmax(peak, score));
        peak = fmax(peak, score);
        total = total * shrink + exp(score - peak);
        sum = sum * shrink + exp(score - peak) * load(run, node->operands[V], 0);
    } while (next_point(run, node->free_count, within));
    run->raws[0] = total == 0 ? 0 : sum / total;
    run->raws[1] = peak + log(total);
    run->raws[2] = total == 0 ? 1 : total * exp(peak - run->raws[1]);
}

static void put(const Run *run, const Access *access, double value) {
    int64_t at[MAX_AXES];
    ENSURE(run->cx, locate(run, access, at));
    *run->elements->target(run->elements->data, access->tensor, at) = value;
}

static void attend_gradient(Run *run) {
    const Node *node = run->node;
    const Access *const *operands = node->operands;
    int within = depth_var(node);
    int channel = node_find_var(node, 'C');
    double scale = node->attention.scale;
    do {
        double score = score_of(run, channel);
        double share = score == -INFINITY ? 0 : exp(score - load(run, operands[LOG_SUM], 0));
        double of_score =
            share * (dot(run, GRADIENT, V, within, within + 1) - load(run, operands[DELTA], 0));
        if (stores_scores(node))
            put(run, node->stores[1].access, of_score);
        run->raws[0] += scale * of_score *
                        load(run, operands[node->attention.pass == ATTEND_KEY_GRADIENT ? Q : K], 0);
        run->point[within] = run->point[channel];
        run->raws[1] += share * load(run, operands[GRADIENT], 0);
    } while (next_point(run, node->free_count, within));
}

static void find_raws(Run *run) {
    const Node *node = run->node;
    bool attends = node->kind == NODE_ATTEND && node->attention.pass == ATTEND_FORWARD;
    run->raws[0] = node->fold == FOLD_MAX ? -INFINITY : 0;
    run->raws[1] = attends ? -INFINITY : 0;
    run->raws[2] = 1;
    if (node->kind == NODE_MAP || !has_points(run, node->free_count, node->var_count))
        return;
    if (node->kind == NODE_ATTEND)
        (attends ? attend : attend_gradient)(run);
    else if (node->operand_count)
        run->raws[0] = dot(run, 0, 1, node->free_count, node->var_count);
    else if (node->fold == FOLD_PEAK)
        find_peak(run);
    else if (node->fold == FOLD_LISTED)
        sum_list(run);
    else
        (node->fold == FOLD_PICK ? pick : fold_terms)(run);
}

void interpret_box(Context *cx, const Elements *elements, const Node *node, const Span *box) {
    Run run = {cx, elements, node, .box = box};
    for (int var = 0; var < node->var_count; var++)
        run.point[var] = box[var].lo;
    for (bool more = has_points(&run, 0, node->free_count); more;
         more = next_point(&run, 0, node->free_count)) {
        find_raws(&run);
        for (int i = 0; i < node->store_count - stores_scores(node); i++)
            put(&run, node->stores[i].access, value_of(&run, node->stores[i].value));
    }
}

double *memory_element(void *data, const Tensor *tensor, const int64_t *at) {
    const Memory *memory = data;
    int64_t offset = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        ENSURE(memory->graph->cx, at[axis] >= 0 && at[axis] < tensor->shape.size[axis]);
        offset = offset * tensor->shape.size[axis] + at[axis];
    }
    return memory->data[tensor->id] + offset;
}

void interpret(const Memory *memory, Phase last) {
    const Elements elements = {memory_element, memory_element, (void *)memory};
    FOR_EACH (node, memory->graph->nodes) {
        Span box[MAX_VARS] = {0};
        for (int var = 0; var < (*node)->var_count; var++)
            box[var].hi = (*node)->vars[var].size;
        if ((*node)->phase <= last)
            interpret_box(memory->graph->cx, &elements, *node, box);
    }
}
