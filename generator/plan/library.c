/* Large linear layers in 16 bits, which cuBLASLt computes.
 *
 * Whole shapes decide which tasks are kept plain: nothing but a bias fused, and the weight a
 * matrix. So values are rounded at the same points on every mesh. Once buffers are laid out, a
 * plain task goes to the library if its rows lie evenly in memory. If not, it is a contraction like
 * any other.
 */
#include "plan/passes.h"

/* Below these, what the library gains would go on the pass that an epilogue spares. */
enum { MIN_ROWS = 256, MIN_CHANNELS = 512 };

enum { MIB = 1 << 20 };

static bool is_wide(int64_t channels) {
    return channels >= MIN_CHANNELS && channels % LANES == 0;
}

void choose_plain_products(Plan *plan) {
    if (plan->options.generated_gemm || dtype_bytes(plan->graph.dtype) != 2)
        return;
    FOR_EACH (task, plan->tasks) {
        const Node *node = &(*task)->node;
        if (!node->linear)
            continue;
        Shape shape = node_shape(node);
        int64_t columns = node->vars[(*task)->lane].size;
        (*task)->plain = shape_elements(&shape) / columns >= MIN_ROWS && is_wide(columns) &&
                         is_wide(node->vars[node->var_count - 1].size);
    }
}

/* Its sums are f32 only while they await their bias. It may also write straight to a port. */
bool stays_plain_with(const Plan *plan, const Task *producer, const Task *map) {
    const Buffer *result = task_result(plan, producer);
    const Store *store = &map->node.stores[0];
    return result->tensor->dtype == DTYPE_F32 ||
           (store->value->kind == EXPR_LOAD && result->readers == 1 &&
            access_pattern(store->access, map->lane) == LANES_CONTIGUOUS);
}

/* Whether an index is a constant, plus one variable at most. */
static bool take_index(const Index *index, Matrix *matrix, int axis) {
    bool linear = index->kind == INDEX_LINEAR;
    matrix->offset[axis] = linear ? index->value : 0;
    if (linear && !index->term_count)
        return true;
    const Index *term = linear ? index->terms[0].index : index;
    matrix->var[axis] = (int)term->value;
    return term->kind == INDEX_VAR &&
           (!linear || (index->term_count == 1 && index->terms[0].scale == 1));
}

/* Channels may span several axes, as heads do, if those lie end to end. */
static bool find_matrix(const Plan *plan, const Access *access, int channel, Matrix *matrix) {
    const Buffer *buffer = buffer_of(plan, access->tensor);
    const Index *run = index_const(plan->cx, 0);
    int axes = access->tensor->shape.rank;
    uint32_t seen = 0;
    matrix->buffer = buffer;
    for (int axis = 0; axis < axes; axis++) {
        const Index *index = access->index[axis];
        bool along_run = index_uses(index, channel);
        matrix->var[axis] = -1;
        if (buffer->period[axis] || (axis == buffer->stream_axis && buffer->kept_from))
            return false;
        if (along_run ? !buffer->stride[axis]
                      : seen & index->vars || !take_index(index, matrix, axis))
            return false;
        if (along_run)
            run = index_combine(plan->cx, 1, run, buffer->stride[axis], index);
        seen |= index->vars;
    }
    int innermost = buffer->order[axes - 1];
    return index_uses(access->index[innermost], channel) && take_index(run, matrix, innermost) &&
           matrix->var[innermost] == channel && matrix->offset[innermost] % LANES == 0;
}

/* The place of a variable's axis in memory, counted from the outermost; -1 if it has none. */
static int depth_of(const Matrix *matrix, int var) {
    int depth = matrix->buffer->tensor->shape.rank - 1;
    while (depth >= 0 && matrix->var[matrix->buffer->order[depth]] != var)
        depth--;
    return depth;
}

/* Whether each rank that has any of these positions works on all that its buffer has room for. */
static bool fills_axis(const Plan *plan, const Cut *work, const Buffer *buffer, int axis) {
    const Cut *stored = buffer->stored.along[axis];
    for (int rank = 0; rank < plan->ranks; rank++) {
        Coordinates at = plan_coordinates(plan, rank);
        int64_t length = span_length(cut_hull_at(work, at));
        int64_t room = tensor_is_port(buffer->tensor) ? span_length(cut_hull_at(stored, at))
                                                      : cut_longest(stored);
        if (length && length != room)
            return false;
    }
    return true;
}

/* Whether each step of `outer` goes on where `inner` ends. */
static bool continues(const Plan *plan, const Task *task, const Matrix *matrix, int outer,
                      int inner) {
    const Buffer *buffer = matrix->buffer;
    int first = depth_of(matrix, outer) + 1;
    int last = depth_of(matrix, inner);
    for (int depth = first; depth <= last; depth++) {
        int axis = buffer->order[depth];
        if (axis == buffer->stream_axis ||
            (depth < last ? cut_longest(buffer->stored.along[axis]) > 1
                          : !fills_axis(plan, task->work.along[inner], buffer, axis)))
            return false;
    }
    return first <= last;
}

/* Variables that together step evenly through both the input and the result. */
typedef struct {
    uint32_t vars;
    int inner, outer;
    int64_t extent;
} Run;

/* The positions must form two runs at most: the longer gives the rows, and the other the batch. */
static bool find_runs(const Plan *plan, const Task *task, Gemm *gemm) {
    const Matrix *input = &gemm->matrices[MATRIX_INPUT];
    const Matrix *result = &gemm->matrices[MATRIX_RESULT];
    Run runs[2] = {{0, -1, -1, 1}, {0, -1, -1, 1}};
    Run *run = runs;
    for (int depth = result->buffer->tensor->shape.rank - 1; depth >= 0; depth--) {
        int var = result->var[result->buffer->order[depth]];
        if (var < 0 || var == task->lane || task_extent(plan, task, var) == 1)
            continue;
        if (depth_of(input, var) < 0)
            return false;
        if (run->vars && !(continues(plan, task, input, var, run->outer) &&
                           continues(plan, task, result, var, run->outer)))
            run++;
        if (run == runs + COUNT_OF(runs))
            return false;
        *run = (Run){run->vars | 1U << var, run->vars ? run->inner : var, var,
                     run->extent * task_extent(plan, task, var)};
    }
    bool swapped = runs[1].extent > runs[0].extent;
    gemm->row_vars = runs[swapped].vars;
    gemm->row_var = runs[swapped].inner;
    gemm->batch_var = runs[!swapped].inner;
    return true;
}

/* The store must be the sums, or those plus a vector of the result's dtype. */
static bool find_bias(const Plan *plan, const Task *task, Matrix *bias) {
    const Store *store = &task->node.stores[0];
    const Expr *const *args = store->value->args;
    if (store->value->kind != EXPR_ADD)
        return store->value->kind == EXPR_CORE;
    const Access *load = args[1]->access;
    return args[0]->kind == EXPR_CORE && load && access_vars(load) == 1U << task->lane &&
           load->tensor->dtype == store->access->tensor->dtype && !tensor_is_port(load->tensor) &&
           find_matrix(plan, load, task->lane, bias);
}

/* A rank with no channels to sum must store zeros, and the library takes no empty matrix. */
static bool has_empty_part(const Cut *cut) {
    for (int part = 0; part < cut->parts; part++)
        if (span_is_empty(cut_hull(cut, part)))
            return true;
    return false;
}

static const Gemm *find_gemm(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    int k = node->var_count - 1;
    Gemm *gemm = NEW(plan->cx, Gemm);
    Matrix *matrices = gemm->matrices;
    bool fits = node->store_count == 1 && !has_empty_part(task->work.along[k]) &&
                access_pattern(node->stores[0].access, task->lane) == LANES_CONTIGUOUS &&
                find_matrix(plan, node->operands[0], k, &matrices[MATRIX_INPUT]) &&
                find_matrix(plan, node->operands[1], k, &matrices[MATRIX_WEIGHT]) &&
                find_matrix(plan, node->stores[0].access, task->lane, &matrices[MATRIX_RESULT]) &&
                find_bias(plan, task, &matrices[MATRIX_BIAS]) && find_runs(plan, task, gemm);
    return fits ? gemm : NULL;
}

void call_library(Plan *plan) {
    int plain = 0;
    int calls = 0;
    FOR_EACH (entry, plan->tasks) {
        Task *task = *entry;
        if (!task->plain || task->node.kind != NODE_CONTRACT)
            continue;
        task->library = find_gemm(plan, task);
        plain++;
        calls += task->library != NULL;
    }
    if (!calls)
        return;
    /* The sizes that cuBLAS's manual recommends. */
    plan->workspace_bytes = plan->options.arch >= 90 ? 32 * MIB : 4 * MIB;
    const char *note = format(plan->cx,
                              "cuBLASLt computes %d of %d large linear products, so their bits may "
                              "depend on the ranks and the stream's step; --gemm generated avoids "
                              "that.",
                              calls, plain);
    PUSH(plan->cx, plan->notes, note);
}
