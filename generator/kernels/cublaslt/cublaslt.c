/* Large linear layers in 16 bits, which cuBLASLt computes.
 *
 * Whole shapes decide which tasks are offered to it. Those get nothing but a bias fused, and their
 * weight as a matrix, so values are rounded at the same points on every mesh. Once buffers are laid
 * out, the library takes a task if its rows lie evenly in memory. If not, the task falls to a
 * kernel of ours. */
#include "kernels/kernel.h"

/* Below these, what the library gains would go on the pass that an epilogue spares. */
enum { MIN_ROWS = 256, MIN_CHANNELS = 512 };

enum { MIB = 1 << 20 };

/* The index along each axis of a buffer is a variable (or -1 for none) plus an offset. */
typedef struct {
    Buffer *buffer; /* NULL: there is no such operand */
    int var[MAX_AXES];
    int64_t offset[MAX_AXES];
} Matrix;

static bool is_wide(int64_t channels) {
    return channels >= MIN_CHANNELS && channels % VECTOR_WIDTH == 0;
}

static bool applies(const Plan *plan, const Task *task) {
    const Node *node = &task->node;
    if (!node->linear || node->kind != NODE_CONTRACT || plan->options.generated_gemm ||
        dtype_bytes(task->node.dtype) != 2)
        return false;
    Shape shape = node_shape(node);
    int64_t columns = node->vars[task->channel].size;
    return shape_elements(&shape) / columns >= MIN_ROWS && is_wide(columns) &&
           is_wide(node->vars[depth_var(node)].size);
}

/* Its sums are f32 only while they await their bias. It may also write straight to a port. */
static bool takes_epilogue(const Plan *plan, const Task *producer, const Task *map) {
    const Buffer *result = task_result(plan, producer);
    const Store *store = &map->node.stores[0];
    if (task_has_row_sum(plan->cx, map))
        return false;
    return result->tensor->dtype == DTYPE_F32 ||
           (store->value->kind == EXPR_LOAD && result->readers == 1 &&
            store->access->tensor->dtype == result->tensor->dtype &&
            access_pattern(store->access, map->channel) == VECTOR_CONTIGUOUS);
}

/* [output channels, input channels] */
static Packing pack(const Plan *plan, const Task *task) {
    const int vars[] = {task->channel, depth_var(&task->node)};
    Packing packing = {0};
    for (int axis = 0; axis < COUNT_OF(vars); axis++) {
        packing.reading[axis] = index_var(plan->cx, vars[axis]);
        packing.vars[vars[axis]] = index_var(plan->cx, axis);
        shape_append(&packing.shape, axis ? 'C' : 'o', task->node.vars[vars[axis]].size);
    }
    return packing;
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
    Buffer *buffer = buffer_of(plan, access->tensor);
    const Index *run = index_const(plan->cx, 0);
    int axes = access->tensor->shape.rank;
    Vars seen = 0;
    matrix->buffer = buffer;
    for (int axis = 0; axis < axes; axis++) {
        const Index *index = access->index[axis];
        bool along_run = index_uses(index, channel);
        matrix->var[axis] = -1;
        if (buffer->layout.period[axis] || (axis == buffer->stream.axis && buffer->held.kept_from))
            return false;
        if (along_run ? !buffer->layout.stride[axis]
                      : seen & index->vars || !take_index(index, matrix, axis))
            return false;
        if (along_run)
            run = index_combine(plan->cx, 1, run, buffer->layout.stride[axis], index);
        seen |= index->vars;
    }
    int innermost = buffer->layout.order[axes - 1];
    return index_uses(access->index[innermost], channel) && take_index(run, matrix, innermost) &&
           matrix->var[innermost] == channel && matrix->offset[innermost] % VECTOR_WIDTH == 0;
}

/* The place of a variable's axis in memory, counted from the outermost; -1 if it has none. */
static int depth_of(const Matrix *matrix, int var) {
    int depth = matrix->buffer->tensor->shape.rank - 1;
    while (depth >= 0 && matrix->var[matrix->buffer->layout.order[depth]] != var)
        depth--;
    return depth;
}

/* Whether each rank that has any of these positions works on all that its buffer has room for. */
static bool fills_axis(const Plan *plan, const Cut *work, const Buffer *buffer, int axis) {
    const Cut *stored = buffer->held.stored.along[axis];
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
        int axis = buffer->layout.order[depth];
        if (axis == buffer->stream.axis ||
            (depth < last ? cut_longest(buffer->held.stored.along[axis]) > 1
                          : !fills_axis(plan, task->place.work.along[inner], buffer, axis)))
            return false;
    }
    return first <= last;
}

/* Variables that together step evenly through both the input and the result. */
typedef struct {
    Vars vars;
    int inner, outer;
    int64_t extent;
} Run;

/* The positions must form two runs at most: the longer gives the rows, and the other the batch. */
static bool find_runs(const Plan *plan, const Task *task, const Matrix *matrices, sp_gemm *gemm) {
    const Matrix *input = &matrices[SP_GEMM_INPUT];
    const Matrix *result = &matrices[SP_GEMM_RESULT];
    Run runs[2] = {{0, -1, -1, 1}, {0, -1, -1, 1}};
    Run *run = runs;
    for (int depth = result->buffer->tensor->shape.rank - 1; depth >= 0; depth--) {
        int var = result->var[result->buffer->layout.order[depth]];
        if (var < 0 || var == task->channel || task_extent(plan, task, var) == 1)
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
        return store->value->kind == EXPR_RAW;
    const Access *load = args[1]->access;
    return args[0]->kind == EXPR_RAW && load && access_vars(load) == 1U << task->channel &&
           load->tensor->dtype == store->access->tensor->dtype && !tensor_is_port(load->tensor) &&
           find_matrix(plan, load, task->channel, bias);
}

/* A rank with no channels to sum must store zeros, and the library takes no empty matrix. */
static bool has_empty_part(const Cut *cut) {
    for (int part = 0; part < cut->parts; part++)
        if (span_is_empty(cut_hull(cut, part)))
            return true;
    return false;
}

static void add_operand(Context *cx, LibraryCall *call, const Matrix *matrix) {
    sp_matrix *table = &call->gemm.matrices[call->operands.count];
    for (int axis = 0; axis < matrix->buffer->tensor->shape.rank; axis++) {
        table->var[axis] = matrix->var[axis];
        table->offset[axis] = (int)matrix->offset[axis];
    }
    PUSH(cx, call->operands, matrix->buffer);
}

static bool tile(Plan *plan, Task *task) {
    const Node *node = &task->node;
    int k = depth_var(node);
    LibraryCall *call = NEW(plan->cx, LibraryCall);
    Matrix matrices[SP_GEMM_OPERANDS] = {0};
    call->gemm = (sp_gemm){.var_count = node->var_count, .column_var = task->channel};
    DType stored = node->stores[0].access->tensor->dtype;
    bool fits =
        node->store_count == 1 && (stored == node->dtype || stored == DTYPE_F32) &&
        !has_empty_part(task->place.work.along[k]) &&
        access_pattern(node->stores[0].access, task->channel) == VECTOR_CONTIGUOUS &&
        find_matrix(plan, node->operands[CONTRACT_INPUT], k, &matrices[SP_GEMM_INPUT]) &&
        find_matrix(plan, node->operands[CONTRACT_WEIGHT], k, &matrices[SP_GEMM_WEIGHT]) &&
        find_matrix(plan, node->stores[0].access, task->channel, &matrices[SP_GEMM_RESULT]) &&
        find_bias(plan, task, &matrices[SP_GEMM_BIAS]) &&
        find_runs(plan, task, matrices, &call->gemm);
    for (int i = 0; fits && i < SP_GEMM_OPERANDS && matrices[i].buffer; i++)
        add_operand(plan->cx, call, &matrices[i]);
    task->tiling = (Tiling){.detail = call};
    return fits;
}

static void conclude(Plan *plan, int offered, int taken) {
    /* The sizes that cuBLAS's manual recommends. */
    plan->workspace_bytes = plan->options.arch >= 90 ? 32 * MIB : 4 * MIB;
    const char *note = format(plan->cx,
                              "cuBLASLt computes %d of %d large linear products, so their bits may "
                              "depend on the ranks and the stream's step; --gemm generated avoids "
                              "that.",
                              taken, offered);
    PUSH(plan->cx, plan->notes, note);
}

static Assessment assess(const Plan *plan, const Task *task) {
    (void)plan, (void)task;
    return (Assessment){.tiles = "cuBLASLt"};
}

static const LibraryCall *call(const Task *task) {
    return task->tiling.detail;
}

const Family cublaslt_family = {.name = "cublaslt",
                                .applies = applies,
                                .takes_epilogue = takes_epilogue,
                                .pack = pack,
                                .tile = tile,
                                .conclude = conclude,
                                .assess = assess,
                                .call = call};
