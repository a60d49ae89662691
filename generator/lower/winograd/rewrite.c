/* One convolution as three tasks. With tiles of two outputs along one axis:
 *
 *     input      a b c d e f          tile 0 reads a b c d, and tile 1 reads c d e f
 *     products   . . . . | . . . .    four for each tile, each with weights of its own
 *     output       0 1 | 2 3
 *
 * Tiles are counted on whole tensors, so the boxes of the three give every halo. Along an axis that
 * stays direct, the contraction keeps its taps and its padding. */
#include "graph/algebra.h"
#include "lower/winograd/winograd.h"

enum { GROUP_LETTER = 'g' };

typedef struct {
    Plan *plan;
    Context *cx;
    const Task *layer;
    const Method *method;
    const Clock *tile_clock; /* NULL unless the stream runs along a tiled axis */
    Transforms matrices[MAX_TILED_AXES];
} Rewrite;

/* Which of the products along tiled axis number `i` a group stands for. */
static const Index *product_along(const Rewrite *rewrite, int i, const Index *group) {
    const TiledAxes *axes = &rewrite->method->axes;
    int inner = tile_inputs(axes->along[axes->count - 1]);
    return axes->count == 1 ? group : (i ? index_mod : index_div)(rewrite->cx, group, inner);
}

static void mark(const Rewrite *rewrite, Task *task, WinogradPart part) {
    task->winograd.rivals = rewrite->layer->winograd.rivals;
    task->winograd.part = part;
    task->winograd.scheme = rewrite->method->scheme;
    task->winograd.axes = rewrite->method->axes;
}

static bool is_zero_at(const Index *padded, int var, int64_t position) {
    int64_t point[MAX_VARS] = {0};
    int64_t unused = 0;
    point[var] = position;
    return padded->kind == INDEX_WITHIN && !index_evaluate(padded, point, &unused);
}

/* A tile that overhangs must find zeros wherever no output has a tap. Padding may give them. */
static const Index *tile_input(const Rewrite *rewrite, int i, const Index *tile, const Index *tap) {
    Context *cx = rewrite->cx;
    const Method *method = rewrite->method;
    TiledAxis axis = method->axes.along[i];
    const Index *padded =
        rewrite->layer->node.operands[CONTRACT_INPUT]->index[method->input_axes[i]];
    int64_t end = axis.size + FILTER_TAPS - 1;
    bool ragged = (axis.size + axis.offset) % axis.outputs;
    const Index *vars[MAX_VARS] = {0};
    vars[method->taps[i]] = index_const(cx, 0);
    vars[axis.var] = index_within(
        cx, index_affine(cx, index_combine(cx, axis.outputs, tile, 1, tap), 1, -axis.offset),
        axis.offset && !is_zero_at(padded, axis.var, -1) ? 0 : -UNBOUNDED,
        ragged && !is_zero_at(padded, axis.var, end) ? end : UNBOUNDED);
    return index_substitute(cx, padded, vars);
}

/* Its variables are the input's axes, and the group. */
static Task *add_input_transform(const Rewrite *rewrite) {
    Plan *plan = rewrite->plan;
    Context *cx = rewrite->cx;
    const Method *method = rewrite->method;
    Tensor *input = rewrite->layer->node.operands[CONTRACT_INPUT]->tensor;
    Shape shape = input->shape;
    for (int i = 0; i < method->axes.count; i++)
        shape.size[method->input_axes[i]] = tile_count(method->axes.along[i]);
    shape_append(&shape, GROUP_LETTER, tile_products(&method->axes));
    Task *task = task_new_map(plan, &shape, method->factors, expr_raw(cx, 0), rewrite->layer);
    task->node.kind = NODE_WINDOW;
    mark(rewrite, task, WINOGRAD_INPUT);
    Access reading = *access_identity(cx, input);
    const Expr *entries = NULL;
    for (int i = 0; i < method->axes.count; i++) {
        int var = task->winograd.axes.along[i].var = method->input_axes[i];
        const Index *tap = node_add_var(&plan->graph, &task->node, (char)('x' + i),
                                        tile_inputs(method->axes.along[i]));
        const Index *row = product_along(rewrite, i, index_var(cx, input->shape.rank));
        const Expr *entry = transform_entry(cx, &rewrite->matrices[i].input, row, tap);
        reading.index[var] = tile_input(rewrite, i, index_var(cx, var), tap);
        entries = entries ? times(cx, entries, entry) : entry;
    }
    task->node.terms[task->node.term_count++] =
        times(cx, expr_load(cx, access_at(cx, input, reading.index), 0), entries);
    task_refresh(plan, task);
    keep_time_with(plan, task, buffer_of(plan, input));
    if (rewrite->tile_clock) {
        task->stream.clock = rewrite->tile_clock;
        inherit_clock(plan, task);
        task_result(plan, task)->stream.endless = task_result(plan, rewrite->layer)->stream.endless;
    }
    task_result(plan, task)->tensor->noun = "transformed";
    return task;
}

/* G applied along the tiled axes from number `i` on. `vars` has the taps of the earlier ones. */
static const Expr *transformed_weight(const Rewrite *rewrite, int i, const Index **vars) {
    Context *cx = rewrite->cx;
    if (i == rewrite->method->axes.count)
        return expr_substitute(cx, task_weight(cx, rewrite->layer), vars);
    const Index *row = product_along(rewrite, i, index_var(cx, 0));
    const Expr *sum = NULL;
    for (int tap = 0; tap < FILTER_TAPS; tap++) {
        const Index *column = vars[rewrite->method->taps[i]] = index_const(cx, tap);
        const Expr *term = times(cx, transformed_weight(rewrite, i + 1, vars),
                                 transform_entry(cx, &rewrite->matrices[i].filter, row, column));
        sum = sum ? plus(cx, sum, term) : term;
    }
    return sum;
}

static bool is_tiled_tap(const Method *method, int var) {
    for (int i = 0; i < method->axes.count; i++)
        if (method->taps[i] == var)
            return true;
    return false;
}

/* The group comes first, so that a launch has finished with one's weights before it takes the
 * next. `vars` gets the layer's variables, in the product's. */
static Task *start_product(const Rewrite *rewrite, const Index **vars) {
    Plan *plan = rewrite->plan;
    const Task *layer = rewrite->layer;
    const TiledAxes *axes = &rewrite->method->axes;
    Node node = {NODE_CONTRACT, layer->node.phase, rewrite->method->factors,
                 .origin = layer->node.origin, .free_count = layer->node.free_count + 1};
    node_add_var(&plan->graph, &node, GROUP_LETTER, tile_products(axes));
    FOR_EACH_VAR (var, all_vars(&layer->node)) {
        Var own = layer->node.vars[var];
        const TiledAxis *tiled = tiled_along(axes, var);
        if (!is_tiled_tap(rewrite->method, var))
            vars[var] = node_add_var(&plan->graph, &node, own.letter,
                                     tiled ? tile_count(*tiled) : own.size);
    }
    Task *product = task_from_node(plan, &node);
    FOR_EACH_VAR (tap, tap_vars(&layer->node)) {
        Slide slide = layer->slides[tap];
        slide.var += slide.var >= 0;
        if (vars[tap])
            product->slides[vars[tap]->value] = slide;
    }
    product->operand_channel[CONTRACT_INPUT] = depth_var(&node);
    product->operand_channel[CONTRACT_WEIGHT] = -1;
    product->stream.var = layer->stream.var + (layer->stream.var >= 0);
    product->stream.clock = rewrite->tile_clock ? rewrite->tile_clock : layer->stream.clock;
    mark(rewrite, product, WINOGRAD_PRODUCT);
    for (int i = 0; i < axes->count; i++)
        product->winograd.axes.along[i].var++;
    PUSH(plan->cx, product->layers, layer->node.origin);
    return product;
}

/* A tile's products lie together, so the group is the last axis. */
static void store_products(const Rewrite *rewrite, Task *product) {
    Context *cx = rewrite->cx;
    Node *node = &product->node;
    Shape shape = {0};
    const Index *index[MAX_AXES] = {0};
    for (int axis = 0; axis < node->free_count; axis++) {
        int var = (axis + 1) % node->free_count;
        index[axis] = index_var(cx, var);
        shape_append(&shape, node->vars[var].letter, node->vars[var].size);
    }
    Buffer *sums = plan_add_buffer(rewrite->plan, rewrite->method->products, &shape, node->origin);
    sums->tensor->noun = "products";
    sums->stream.endless = task_result(rewrite->plan, rewrite->layer)->stream.endless;
    node->stores[node->store_count++] =
        (Store){access_at(cx, sums->tensor, index),
                times(cx, expr_raw(cx, 0), expr_const(cx, 1 / SCALED_LIMIT))};
    inherit_clock(rewrite->plan, product);
}

static Task *add_product(const Rewrite *rewrite, Tensor *transformed, const Expr *weight_scale) {
    Context *cx = rewrite->cx;
    const Method *method = rewrite->method;
    const Access *const *operands = rewrite->layer->node.operands;
    const Index *vars[MAX_VARS] = {0};
    Task *product = start_product(rewrite, vars);
    const Index *group = index_var(cx, 0);
    product->packing.weight =
        with_raw(cx, expr_substitute(cx, weight_scale, vars), transformed_weight(rewrite, 0, vars));

    Access reading = *access_substitute(cx, operands[CONTRACT_INPUT], vars);
    reading.index[transformed->shape.rank - 1] = group;
    for (int i = 0; i < method->axes.count; i++) {
        reading.index[method->input_axes[i]] = vars[method->axes.along[i].var];
        /* Until it is packed, this tells the family that the weight depends on the group. */
        vars[method->taps[i]] = index_mod(cx, group, FILTER_TAPS);
    }
    product->node.operand_count = 2;
    product->node.operands[CONTRACT_INPUT] = access_at(cx, transformed, reading.index);
    product->node.operands[CONTRACT_WEIGHT] =
        access_substitute(cx, operands[CONTRACT_WEIGHT], vars);
    store_products(rewrite, product);
    task_refresh(rewrite->plan, product);
    choose_family(rewrite->plan, product);
    return product;
}

/* It has the layer's free variables, and takes over its stores. */
static Task *add_output_transform(const Rewrite *rewrite, Tensor *products) {
    Plan *plan = rewrite->plan;
    Context *cx = rewrite->cx;
    const TiledAxes *axes = &rewrite->method->axes;
    Task *task = task_clone(plan, rewrite->layer, NODE_WINDOW);
    mark(rewrite, task, WINOGRAD_OUTPUT);
    task->node.fold = FOLD_SUM;
    task->node.var_count = task->node.free_count;
    const Index *group = node_add_var(&plan->graph, &task->node, GROUP_LETTER, tile_products(axes));
    Access reading = *access_identity(cx, products);
    const Expr *entries = NULL;
    for (int i = 0; i < axes->count; i++) {
        TiledAxis axis = axes->along[i];
        const Index *position = index_affine(cx, index_var(cx, axis.var), 1, axis.offset);
        const Expr *entry =
            transform_entry(cx, &rewrite->matrices[i].output, index_mod(cx, position, axis.outputs),
                            product_along(rewrite, i, group));
        reading.index[axis.var] = index_div(cx, position, axis.outputs);
        entries = entries ? times(cx, entries, entry) : entry;
    }
    task->node.terms[task->node.term_count++] =
        times(cx, expr_load(cx, access_at(cx, products, reading.index), 0), entries);
    task_refresh(plan, task);
    return task;
}

Task *append_transformed(Plan *plan, Task *task, const Method *method, const Expr *weight_scale) {
    Rewrite rewrite = {plan, plan->cx, task, .method = method};
    const TiledAxis *streamed = tiled_along(&method->axes, task->stream.var);
    for (int i = 0; i < method->axes.count; i++) {
        TiledAxis axis = method->axes.along[i];
        PUSH(plan->cx, plan->tiled_axes, (NamedTiles){task->node.vars[axis.var].letter, axis});
        rewrite.matrices[i] = transforms_for(axis.outputs);
    }
    if (streamed)
        rewrite.tile_clock =
            clock_in_steps(plan, task->stream.clock, streamed->outputs, streamed->offset);
    Task *input = add_input_transform(&rewrite);
    Task *product = add_product(&rewrite, task_result(plan, input)->tensor, weight_scale);
    plan_append(plan, input);
    plan_append(plan, product);
    plan_append(plan, add_output_transform(&rewrite, task_result(plan, product)->tensor));
    task_retire(plan, task);
    return product;
}
