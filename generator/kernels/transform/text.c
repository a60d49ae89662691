/* The signature of a transform's kernel, and what its template needs. */
#include "kernels/transform/transform.h"

static const char FILE_NAME[] = "transform/transform.cu.in";

static bool is_between(const Task *task) {
    return task->winograd.part == WINOGRAD_BETWEEN;
}

static const TransformTiles *tiles_of(const Kernel *kernel) {
    return kernel->task->tiling.detail;
}

/* The products that it reads, and the transformed inputs that it stores. */
static const Access *products_of(const Task *task) {
    return task->reads.items[0];
}

static int transformed_store(const Task *task) {
    return element_stores(task) - 1;
}

static const Access *window_of(const Task *task) {
    return is_between(task) ? task->winograd.window : task->reads.items[0];
}

/* The variable that runs over a tile's inputs along tiled axis number `i`. */
static int tap_var(const Task *task, int i) {
    return transform_group_var(task) + 1 + i;
}

static int64_t group_pitch(const Plan *plan, const Access *access) {
    return buffer_of(plan, access->tensor)->layout.stride[access->tensor->shape.rank - 1];
}

/* Along tiled axis number `i`. The index may not show which that is, if it wraps within a tile. */
static Reference window_position(Kernel *kernel, int i, const Point *point) {
    const Task *task = kernel->task;
    int axis = task->winograd.halves[1]->winograd.axes.along[i].var;
    return kernel_position(kernel, window_of(task)->index[axis], point,
                           task->node.vars[task->winograd.axes.along[i].var].letter);
}

void describe_transform(Kernel *kernel, const Plan *plan) {
    const Task *task = kernel->task;
    const TiledAxes *axes = &task->winograd.axes;
    kernel->steady &= ~var_set(tiles_of(kernel)->var);
    kernel_trait(kernel, "gathers", gathers(task));
    kernel_trait(kernel, "has_rows", has_rows(task));
    kernel_trait(kernel, "spreads", task->winograd.part != WINOGRAD_OUTPUT);
    kernel_trait(kernel, "at_once", tiles_of(kernel)->at_once);
    kernel_trait(kernel, "margin", tiles_of(kernel)->margin);
    kernel_trait(kernel, "keeps_frames", task->winograd.keeps_frames);
    if (gathers(task))
        kernel_trait(kernel, "product_pitch", group_pitch(plan, products_of(task)));
    if (task->winograd.part != WINOGRAD_OUTPUT) {
        kernel_trait(kernel, "transformed_pitch",
                     group_pitch(plan, task->node.stores[transformed_store(task)].access));
        kernel_fact(kernel, "of %s", dtype_name(window_of(task)->tensor->dtype));
    }
    for (int i = 0; i < axes->count; i++) {
        const TiledAxis *axis = &axes->along[i];
        Reference at =
            is_between(task) ? window_position(kernel, i, &kernel->point) : (Reference){"", "", ""};
        kernel_fact(kernel, "%d outputs along %d from -%d, reading %s %s", axis->outputs, axis->var,
                    axis->offset, at.address, at.inside);
    }
}

static const char *first_name(const Kernel *kernel, int var) {
    return format(kernel->cx, "first_%s", kernel->loops[var].name);
}

/* Where the tile starts that has the block's first position. */
static const char *tile_start(const Kernel *kernel, int var) {
    const TiledAxis *axis = tiled_along(&kernel->task->winograd.axes, var);
    const char *origin = kernel->origins.names[var];
    return axis && axis->offset ? format(kernel->cx, "(%s + %d) / %d * %d - %d", origin,
                                         axis->offset, axis->outputs, axis->outputs, axis->offset)
                                : origin;
}

const char *spell_matrix(Context *cx, const TransformMatrix *matrix) {
    Text rows = {.cx = cx};
    for (int i = 0; i < matrix->rows * matrix->columns; i++)
        text_join(&rows, i % matrix->columns ? ", " : ",\n",
                  spell_real(cx, matrix->entries[i], false));
    return text_string(&rows);
}

/* The list `axes`, innermost first, as they are transformed. Before and after each step, the values
 * are [lines][along the axis][pitch], with two channels innermost. */
static void bind_axes(Kernel *kernel) {
    Context *cx = kernel->cx;
    const TiledAxes *axes = &kernel->task->winograd.axes;
    Items items = {0};
    for (int i = axes->count - 1; i >= 0; i--) {
        TiledAxis axis = axes->along[i];
        Transforms matrices = transforms_for(axis.outputs);
        bool outer = i < axes->count - 1;
        Bindings *item = add_item(cx, &items);
        bind_text(item, "axis", kernel->loops[axis.var].name);
        bind_text(item, "before",
                  outer ? format(cx, "after_%s", kernel->loops[axes->along[i + 1].var].name)
                        : "given");
        bind_number(item, "inputs", tile_inputs(axis));
        bind_number(item, "outputs", axis.outputs);
        bind_number(item, "lines", i ? tile_inputs(axes->along[0]) : 1);
        bind_number(item, "inner_inputs", outer ? tile_inputs(axes->along[i + 1]) : 1);
        bind_number(item, "inner_outputs", outer ? axes->along[i + 1].outputs : 1);
        bind_text(item, "input_matrix", spell_matrix(cx, &matrices.input));
        bind_text(item, "output_matrix", spell_matrix(cx, &matrices.output));
    }
    bind_items(&kernel->bindings, "axes", items);
    bind_text(&kernel->bindings, "last_axis", kernel->loops[axes->along[0].var].name);
    bind_number(&kernel->bindings, "products", tile_products(axes));
    bind_number(&kernel->bindings, "positions", tile_positions(axes));
}

/* The variables as a tile's threads see them: each tiled one is in that tile. */
static Point tile_point(const Kernel *kernel) {
    const Task *task = kernel->task;
    Point point = kernel->origins;
    point.names[task->channel] = kernel->point.names[task->channel];
    point.names[tiles_of(kernel)->var] = kernel->point.names[tiles_of(kernel)->var];
    if (has_rows(task))
        point.names[transform_group_var(task)] = NULL;
    return point;
}

/* Digit number `i` of a number whose digits are the tiled axes. */
static const char *digit_along(const Kernel *kernel, int i, const char *number, bool of_inputs) {
    const TiledAxes *axes = &kernel->task->winograd.axes;
    TiledAxis inner = axes->along[axes->count - 1];
    return axes->count == 1 ? number
                            : format(kernel->cx, "%s %c %d", number, i ? '%' : '/',
                                     of_inputs ? tile_inputs(inner) : inner.outputs);
}

/* Declares the variables of `row`, and returns whether that lies in the launch's range. */
static const char *declare_row(const Kernel *kernel, Text *starts, Text *code) {
    Context *cx = kernel->cx;
    const TiledAxes *axes = &kernel->task->winograd.axes;
    int run = tiles_of(kernel)->var;
    const char *live = "";
    FOR_EACH_VAR (var, task_row_vars(kernel->task) & ~kernel->steady) {
        const TiledAxis *axis = tiled_along(axes, var);
        const char *name = kernel->loops[var].name;
        if (var != run)
            text_printf(starts, "const int %s = %s;\n", first_name(kernel, var),
                        tile_start(kernel, var));
        text_printf(code, "const int %s = %s", name, first_name(kernel, var));
        if (var == run)
            text_printf(code, " + row / POSITIONS * %d", axis ? axis->outputs : 1);
        if (axis)
            text_printf(code, " + %s",
                        digit_along(kernel, (int)(axis - axes->along), "row % POSITIONS", false));
        text_add(code, ";\n");
        if ((axis && axis->offset) || (var == run && tiles_of(kernel)->margin))
            live = both(cx, live, format(cx, "%s >= 0", name));
        live = both(cx, live,
                    format(cx, "%s < %s", name, var == run ? "end" : kernel_hi(kernel, var)));
    }
    return live;
}

/* In the ring of activations. `frame` is a position along the stream, if that is tiled. */
static const char *ring_address(const Kernel *kernel, const char *frame, const char *position) {
    const Task *task = kernel->task;
    const char *slot = format(kernel->cx, "%s %% RING", position);
    if (task->winograd.keeps_frames)
        slot = format(kernel->cx, "(%s - %s) * RING + %s", frame,
                      first_name(kernel, task->stream.var), slot);
    return format(kernel->cx, "ring + (%s) * COLUMNS + (C - C0)", slot);
}

/* In the tensor of kept frames, the one that lies `frame` into the pair that `access` names. */
static const char *kept_address(Kernel *kernel, const Access *access, Point point,
                                const char *frame) {
    point.names[depth_var(&kernel->task->node)] = frame;
    return kernel_reference(kernel, access, &point).address;
}

/* A margin's results are another block's to store. */
static const char *store_between(Kernel *kernel, int store, const char *result, const char *code) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "plain_store", code);
    if (store != transformed_store(task))
        return render_part(FILE_NAME, "own_store", bindings);
    const char *frame = task->winograd.keeps_frames ? kernel->loops[task->stream.var].name : "";
    bind_text(bindings, "result", result);
    bind_text(bindings, "in_ring",
              ring_address(kernel, frame, kernel->loops[tiles_of(kernel)->var].name));
    if (task->winograd.keeps_frames)
        bind_text(
            bindings, "kept",
            kept_address(kernel, task->node.stores[store + 1].access, kernel->point, "kept_frame"));
    return render_part(FILE_NAME, "activation_store", bindings);
}

static void bind_gather(Kernel *kernel) {
    Point point = tile_point(kernel);
    Reference products = kernel_reference(kernel, products_of(kernel->task), &point);
    bind_text(&kernel->bindings, "product_dtype", products.dtype);
    bind_text(&kernel->bindings, "first_product", products.address);
}

static void bind_rows(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    Text starts = {.cx = kernel->cx};
    Text row_vars = {.cx = kernel->cx};
    bind_text(bindings, "live", declare_row(kernel, &starts, &row_vars));
    bind_text(bindings, "starts", text_string(&starts));
    bind_text(bindings, "row_vars", text_string(&row_vars));
    bind_text(bindings, "run_start", tile_start(kernel, tiles_of(kernel)->var));
    kernel->redirect_store = is_between(task) ? store_between : NULL;
    const char *raw = gathers(task) ? render_part(FILE_NAME, "raw", bindings) : "";
    bind_text(bindings, "epilogue", kernel_epilogue(kernel, raw));
}

/* Where each input of a tile lies: in the ring, or in a frame that an earlier call has kept. */
static void bind_ring_loads(Kernel *kernel, const Point *point) {
    const Task *task = kernel->task;
    Context *cx = kernel->cx;
    const TiledAxes *axes = &task->winograd.axes;
    int run = tiles_of(kernel)->var;
    Text code = {.cx = cx};
    const char *inside = "";
    for (int i = 0; i < axes->count; i++) {
        int var = axes->along[i].var;
        Reference at = window_position(kernel, i, point);
        text_printf(&code, "const int %s = %s;\n", var == run ? "position" : "frame", at.address);
        inside = both(cx, inside, at.inside);
        if (var != run)
            bind_text(&kernel->bindings, "frame_tap", kernel->loops[tap_var(task, i)].name);
    }
    bind_text(&kernel->bindings, "window_vars", text_string(&code));
    bind_text(&kernel->bindings, "inside", both(cx, "true", inside));
    bind_text(&kernel->bindings, "input",
              ring_address(kernel, "frame",
                           tiles_of(kernel)->margin ? "position" : kernel->loops[run].name));
    if (!task->winograd.keeps_frames)
        return;
    Point own = *point;
    own.names[run] = tiles_of(kernel)->margin ? "position" : own.names[run];
    const Access *earlier = task->node.terms[task->node.term_count - 1]->access;
    bind_text(&kernel->bindings, "kept_input", kept_address(kernel, earlier, own, "kept_frame"));
}

static void bind_spread(Kernel *kernel) {
    const Task *task = kernel->task;
    Bindings *bindings = &kernel->bindings;
    Point point = tile_point(kernel);
    Reference transformed =
        kernel_reference(kernel, task->node.stores[transformed_store(task)].access, &point);
    Text taps = {.cx = kernel->cx};
    for (int i = 0; i < task->winograd.axes.count; i++)
        text_printf(&taps, "const int %s = %s;\n", kernel->loops[tap_var(task, i)].name,
                    digit_along(kernel, i, "i", true));
    bind_text(bindings, "taps", text_string(&taps));
    bind_text(bindings, "transformed_dtype", transformed.dtype);
    bind_text(bindings, "first_transformed", transformed.address);
    if (is_between(task)) {
        bind_ring_loads(kernel, &point);
        return;
    }
    Reference input = kernel_reference(kernel, window_of(task), &point);
    bind_text(bindings, "inside", both(kernel->cx, "true", input.inside));
    bind_text(bindings, "input", input.address);
}

static const char *about(const Kernel *kernel) {
    const Task *task = kernel->task;
    const TransformTiles *tiles = tiles_of(kernel);
    const char *deed = !gathers(task) ? "transforms the inputs"
                       : is_between(task)
                           ? "turns into the next layer's transformed inputs the products"
                           : "turns into outputs the products";
    return format(kernel->cx, "A block %s of %d tiles along %s, by %d channels.", deed,
                  task->tiling.tile[tiles->var] / tiles->step, kernel->loops[tiles->var].name,
                  task->tiling.tile[task->channel]);
}

/* Like other kernels, it takes a row's last vector whole. */
static const char *end_of_vectors(const Kernel *kernel) {
    Loop channels = kernel->loops[kernel->task->channel];
    bool whole = channels.fixed && channels.size % VECTOR_WIDTH == 0;
    return format(kernel->cx, whole ? "%s" : "(%s + 7) / 8 * 8",
                  kernel_hi(kernel, kernel->task->channel));
}

const char *write_transform(Kernel *kernel) {
    const Task *task = kernel->task;
    const TransformTiles *tiles = tiles_of(kernel);
    Bindings *bindings = &kernel->bindings;
    bind_text(bindings, "about", about(kernel));
    bind_text(bindings, "run", kernel->loops[tiles->var].name);
    bind_text(bindings, "run_end", kernel_hi(kernel, tiles->var));
    bind_text(bindings, "run_length", kernel_tile(kernel, tiles->var));
    bind_number(bindings, "step", tiles->step);
    bind_number(bindings, "columns", task->tiling.tile[task->channel]);
    bind_text(bindings, "channel_end", end_of_vectors(kernel));
    bind_axes(kernel);
    if (task->winograd.part != WINOGRAD_OUTPUT)
        bind_text(bindings, "input_dtype", dtype_name(window_of(task)->tensor->dtype));
    if (task->winograd.keeps_frames) {
        bind_text(bindings, "frame", kernel->loops[task->stream.var].name);
        bind_number(bindings, "frames", task->tiling.tile[task->stream.var]);
    }
    if (gathers(task))
        bind_gather(kernel);
    if (has_rows(task))
        bind_rows(kernel);
    if (task->winograd.part != WINOGRAD_OUTPUT)
        bind_spread(kernel);
    return render(FILE_NAME, bindings);
}
