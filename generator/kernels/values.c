/* Expressions as statements. A thread takes a vector of channels at once: tensors that lie along
 * them are loaded as vectors first, and then a loop over the elements does the arithmetic. */
#include <math.h>
#include <string.h>

#include "kernels/kernel.h"

enum { MAX_INLINE_LENGTH = 60 };

typedef struct {
    const char *text;
    int precedence; /* of its outermost operator: 0 for none, then as in C */
} Value;

typedef struct {
    Scope scope;
    ExprList shared;  /* used more than once, so given a name */
    const char *live; /* a condition on all loads */
    bool by_element;  /* its statements run for each element of a vector */
    Text loads, statements;
} Writer;

static bool is_taken(const Scope *scope, const char *name) {
    FOR_EACH (taken, scope->names)
        if (!strcmp(*taken, name))
            return true;
    return false;
}

const char *scope_fresh_name(Scope *scope, const char *noun) {
    Context *cx = scope->kernel->cx;
    const char *name = noun;
    for (int number = 2; is_taken(scope, name); number++)
        name = format(cx, "%s_%d", noun, number);
    PUSH(cx, scope->names, name);
    return name;
}

static const char *known_text(const Scope *scope, const Expr *expr) {
    FOR_EACH (known, scope->known)
        if (known->expr == expr)
            return known->text;
    return NULL;
}

bool scope_varies(const Scope *scope, const Expr *expr) {
    Context *cx = scope->kernel->cx;
    int channel = scope->kernel->task->channel;
    ExprList parts = expr_parts(cx, expr);
    bool *varies = NEW_ARRAY(cx, bool, parts.count);
    for (int i = 0; i < parts.count; i++) {
        const Expr *part = parts.items[i];
        Vars vars = part->access ? access_vars(part->access) : part->index ? part->index->vars : 0;
        varies[i] = part->kind == EXPR_RAW || has_var(vars, channel);
        for (int j = 0; j < i && !expr_folds_row(part); j++)
            for (int arg = 0; arg < COUNT_OF(part->args); arg++)
                varies[i] |= varies[j] && part->args[arg] == parts.items[j];
    }
    return varies[parts.count - 1];
}

const char *element_guard(const Kernel *kernel) {
    int channel = kernel->task->channel;
    if (channel < 0 || kernel->loops[channel].size % VECTOR_WIDTH == 0)
        return "";
    return format(kernel->cx, "C + i < %s", kernel_hi(kernel, channel));
}

Point element_point(const Kernel *kernel) {
    Point point = kernel->point;
    if (kernel->task->channel >= 0)
        point.names[kernel->task->channel] = "(C + i)";
    return point;
}

/* A load bears its operand's name. */
static const char *name_value(Writer *writer, const Expr *expr) {
    const Kernel *kernel = writer->scope.kernel;
    return scope_fresh_name(&writer->scope, expr->access
                                                ? kernel_operand(kernel, expr->access->tensor)->name
                                                : expr_noun(kernel->cx, expr->kind));
}

static const char *define(Writer *writer, Text *code, const Expr *expr, const char *text) {
    const char *name = name_value(writer, expr);
    text_printf(code, "const %s %s = %s;\n", writer->scope.wide ? "double" : "float", name, text);
    return name;
}

static const char *scalar_load(Writer *writer, Text *code, const Expr *load, Point point,
                               const char *condition) {
    Kernel *kernel = writer->scope.kernel;
    Context *cx = kernel->cx;
    Reference at = kernel_reference(kernel, load->access, &point);
    const char *text = load->access->tensor->dtype == DTYPE_F64
                           ? format(cx, "*(%s)", at.address)
                           : format(cx, "sp_load_%s(%s)", at.dtype, at.address);
    condition = both(cx, condition, at.inside);
    if (condition[0])
        text = format(cx, "%s ? %s : %s", condition, text, spell_real(cx, load->value, false));
    return define(writer, code, load, text);
}

/* Returns the array's name. */
static const char *load_vector(Writer *writer, const Expr *load) {
    Kernel *kernel = writer->scope.kernel;
    FOR_EACH (vector, writer->scope.vectors)
        if (vector->expr == load)
            return vector->text;
    Reference at = kernel_reference(kernel, load->access, &kernel->point);
    Bindings bindings = {.cx = kernel->cx};
    const char *name = name_value(writer, load);
    bind_text(&bindings, "name", name);
    bind_text(&bindings, "T", at.dtype);
    bind_text(&bindings, "address", at.address);
    bind_text(&bindings, "inside", both(kernel->cx, "true", at.inside));
    bind_text(&bindings, "fill", spell_real(kernel->cx, load->value, false));
    text_add(&writer->loads, render_part("common/epilogue.cu.in", "load", &bindings));
    PUSH(kernel->cx, writer->scope.vectors, (Known){load, name});
    return name;
}

static const char *vector_element(Writer *writer, const Expr *load, const char *element) {
    return format(writer->scope.kernel->cx, writer->scope.wide ? "(double)%s[%s]" : "%s[%s]",
                  load_vector(writer, load), element);
}

/* The loop over the elements is unrolled, so a swizzle only picks another register. */
static const char *scattered_load(Writer *writer, const Expr *load) {
    Kernel *kernel = writer->scope.kernel;
    Swizzle swizzle = find_swizzle(kernel->cx, load->access, kernel->task->channel);
    if (!swizzle.straight)
        return scalar_load(writer, &writer->statements, load, element_point(kernel),
                           element_guard(kernel));
    Point in_vector = kernel->point;
    in_vector.names[kernel->task->channel] = "i";
    return vector_element(writer, expr_load(kernel->cx, swizzle.straight, load->value),
                          kernel_index(kernel, swizzle.order, &in_vector));
}

VectorPattern load_pattern(Kernel *kernel, const Access *access) {
    int channel = kernel->task->channel;
    VectorPattern pattern = access_pattern(access, channel);
    const int64_t *strides = kernel_operand(kernel, access->tensor)->buffer->layout.stride;
    bool flat = pattern == VECTOR_SCATTERED && !element_guard(kernel)[0] &&
                flattens_weight(kernel->cx, access, strides, channel);
    return flat ? VECTOR_CONTIGUOUS : pattern;
}

static const char *write_load(Writer *writer, const Expr *load) {
    Kernel *kernel = writer->scope.kernel;
    switch (load_pattern(kernel, load->access)) {
    case VECTOR_UNIFORM:
        return scalar_load(writer, &writer->loads, load, kernel->point, writer->live);
    case VECTOR_CONTIGUOUS: return vector_element(writer, load, "i");
    default: return scattered_load(writer, load);
    }
}

static const char *write_entry(Writer *writer, const Expr *entry, const Point *point) {
    Kernel *kernel = writer->scope.kernel;
    const char *name = scope_fresh_name(&writer->scope, "entries");
    Text entries = {.cx = kernel->cx};
    for (int i = 0; i < entry->raw; i++)
        text_join(&entries, ", ", spell_real(kernel->cx, entry->entries[i], false));
    text_printf(&writer->loads, "static const float %s[] = {%s};\n", name, text_string(&entries));
    return format(kernel->cx, "%s[%s]", name, kernel_index(kernel, entry->index, point));
}

/* A mean's 1.0f / 384 says more than 0.0026041667f. */
static Value write_number(Context *cx, double value, bool wide) {
    const char *digits = spell_real(cx, value, wide);
    float count = rintf(1 / (float)value);
    if (!wide && strlen(digits) > 8 && count > 1 && count < 1e5F && 1 / count == (float)value)
        return (Value){format(cx, "(1.0f / %d)", (int)count), 0};
    return (Value){digits, value < 0};
}

static Value write_leaf(Writer *writer, const Expr *expr) {
    Kernel *kernel = writer->scope.kernel;
    Context *cx = kernel->cx;
    bool wide = writer->scope.wide;
    Point point = element_point(kernel);
    switch (expr->kind) {
    case EXPR_CONST: return write_number(cx, expr->value, wide);
    case EXPR_SIZE:
        return (Value){format(cx, "%s%s", !wide && task_is_f64(kernel->task) ? "(float)" : "",
                              kernel_find_size(kernel, expr, 0)),
                       0};
    case EXPR_RAW: return (Value){format(cx, "%s[i]", ordinal(cx, expr->raw, "raw")), 0};
    case EXPR_ENTRY: return (Value){write_entry(writer, expr, &point), 0};
    case EXPR_INDEX:
        return (Value){format(cx, "(%s)(%s)", wide ? "double" : "float",
                              kernel_index(kernel, expr->index, &point)),
                       0};
    default: return (Value){write_load(writer, expr), 0};
    }
}

/* `x`, `y` and `z` stand for the arguments, and a capital for one that may need brackets. */
typedef struct {
    const char *in_f32, *in_f64;
    int precedence;
} Form;

static Form form_of(const Scope *scope, ExprKind kind) {
    static const Form forms[] = {
        [EXPR_NEG] = {"-$X", NULL, 1},
        [EXPR_ROUND_F16] = {"sp_round_f16($x)", NULL, 0},
        [EXPR_ROUND_BF16] = {"sp_round_bf16($x)", NULL, 0},
        [EXPR_ROUND_TF32] = {"sp_round_tf32($x)", NULL, 0},
        [EXPR_ABS] = {"fabsf($x)", "fabs($x)", 0},
        [EXPR_FLOOR] = {"floorf($x)", "floor($x)", 0},
        [EXPR_TRUNC] = {"truncf($x)", "trunc($x)", 0},
        [EXPR_RINT] = {"rintf($x)", "rint($x)", 0},
        [EXPR_SQRT] = {"sqrtf($x)", "sqrt($x)", 0},
        [EXPR_EXPM1] = {"expm1f($x)", "expm1($x)", 0},
        [EXPR_LOG1P] = {"log1pf($x)", "log1p($x)", 0},
        [EXPR_LOG2] = {"log2f($x)", "log2($x)", 0},
        [EXPR_LOG10] = {"log10f($x)", "log10($x)", 0},
        [EXPR_SIN] = {"sinf($x)", "sin($x)", 0},
        [EXPR_COS] = {"cosf($x)", "cos($x)", 0},
        [EXPR_ERFC] = {"erfcf($x)", "erfc($x)", 0},
        [EXPR_FMOD] = {"fmodf($x, $y)", "fmod($x, $y)", 0},
        [EXPR_POW] = {"powf($x, $y)", "pow($x, $y)", 0},
        [EXPR_ATAN2] = {"atan2f($x, $y)", "atan2($x, $y)", 0},
        [EXPR_EXP] = {"expf($x)", "exp($x)", 0},
        [EXPR_LOG] = {"logf($x)", "log($x)", 0},
        [EXPR_ERF] = {"erff($x)", "erf($x)", 0},
        [EXPR_TANH] = {"tanhf($x)", "tanh($x)", 0},
        [EXPR_RSQRT] = {"sp_rsqrt($x)", "(1.0 / sqrt($x))", 0},
        [EXPR_SIGMOID] = {"sp_sigmoid($x)", "(1.0 / (1.0 + exp(-($x))))", 0},
        [EXPR_FITTING_POWER] = {"sp_fitting_power($x)", NULL, 0},
        [EXPR_ADD] = {"$X + $Y", NULL, 3},
        [EXPR_SUB] = {"$X - $Y", NULL, 3},
        [EXPR_MUL] = {"$X * $Y", NULL, 2},
        [EXPR_DIV] = {"$X / $Y", NULL, 2},
        [EXPR_MIN] = {"sp_min_nan($x, $y)", "sp_min_f64($x, $y)", 0},
        [EXPR_MAX] = {"sp_max_nan($x, $y)", "sp_max_f64($x, $y)", 0},
        [EXPR_KEEP_FROM_ZERO] = {"sp_keep_from_zero($x, $y)", NULL, 0},
        [EXPR_LESS] = {"(float)($x < $y)", "(double)($x < $y)", 0},
        [EXPR_EQUAL] = {"(float)($x == $y)", "(double)($x == $y)", 0},
        [EXPR_SELECT] = {"($x ? $y : $z)", NULL, 0},
    };
    /* The fast one's error is far below the rounding of any type that tensor cores take. */
    if (kind == EXPR_SIGMOID && node_factors(&scope->kernel->task->node).on_tensor_cores)
        return (Form){"sp_fast_sigmoid($x)", forms[kind].in_f64, 0};
    ENSURE(scope->kernel->cx, forms[kind].in_f32 != NULL);
    return forms[kind];
}

/* Floating point does not associate, so a right operand keeps its brackets among equals. */
static Value fill_in(const Scope *scope, Form form, const Value *args) {
    Text text = {.cx = scope->kernel->cx};
    for (const char *c = scope->wide && form.in_f64 ? form.in_f64 : form.in_f32; *c; c++) {
        if (*c != '$') {
            text_append(&text, c, 1);
            continue;
        }
        bool operand = *++c < 'x';
        Value arg = args[*c - (operand ? 'X' : 'x')];
        bool leads = *c == 'X' && form.precedence > 1;
        bool brackets = operand && arg.precedence >= form.precedence + leads;
        text_printf(&text, brackets ? "(%s)" : "%s", arg.text);
    }
    return (Value){text_string(&text), form.precedence};
}

/* Threads without a row, and the elements past a row's end, compute with whatever they find. */
static Value write_check(Writer *writer, const Expr *check, const Value *args) {
    const Kernel *kernel = writer->scope.kernel;
    Context *cx = kernel->cx;
    const char *name = define(writer, &writer->statements, check, args[0].text);
    const char *fails = check->kind == EXPR_CHECK_INDEX
                            ? format(cx, "sp_position(%s, (int)%s) < 0", name, args[1].text)
                            : format(cx, "!(fabsf(%s) < %s)", name, args[1].text);
    text_printf(&writer->statements, "if (%s)\n    sp_raise_alarm(args.alarm, %s, %s);\n",
                both(cx, writer->by_element ? element_guard(kernel) : writer->live, fails),
                kernel_find_size(kernel, check, 0), name);
    PUSH(cx, writer->scope.known, (Known){check, name});
    return (Value){name, 0};
}

/* One run of the generator serves a vector, if that lies along the columns. */
static bool draws_vectors(const Kernel *kernel, const Expr *position) {
    int channel = kernel->task->channel;
    return index_pattern(position->args[0]->index, channel) == VECTOR_UNIFORM &&
           index_pattern(position->args[1]->index, channel) == VECTOR_UNIFORM &&
           index_pattern(position->args[2]->index, channel) == VECTOR_CONTIGUOUS;
}

static Value write_random(Writer *writer, const Expr *random, const Value *seed) {
    Kernel *kernel = writer->scope.kernel;
    Context *cx = kernel->cx;
    const Expr *position = random->args[2];
    bool vector = draws_vectors(kernel, position);
    Point point = vector ? kernel->point : element_point(kernel);
    const char *name = name_value(writer, random);
    const char *arguments = format(
        cx, "%s, %s", fill_in(&writer->scope, (Form){"(int)$X, (int)$Y", NULL, 1}, seed).text,
        kernel_find_size(kernel, random, 0));
    for (int i = 0; i < COUNT_OF(position->args); i++)
        arguments =
            format(cx, "%s, %s", arguments, kernel_index(kernel, position->args[i]->index, &point));
    if (vector) {
        text_printf(&writer->loads, "float %s[8];\n", name);
        text_printf(&writer->statements, "if (i == 0)\n    sp_random8(%s, %s);\n", name, arguments);
        name = format(cx, "%s[i]", name);
    } else {
        text_printf(&writer->statements, "const float %s = sp_random(%s);\n", name, arguments);
    }
    PUSH(cx, writer->scope.known, (Known){random, name});
    return (Value){name, 0};
}

static Value write_expr(Writer *writer, const Expr *expr);

/* What a choice tests. A comparison that nothing else uses need not become a number first. */
static Value write_condition(Writer *writer, const Expr *expr) {
    bool compares = expr->kind == EXPR_LESS || expr->kind == EXPR_EQUAL;
    bool direct = compares && !CONTAINS(writer->shared, expr) && !known_text(&writer->scope, expr);
    Value sides[] = {write_expr(writer, direct ? expr->args[0] : expr), {"0", 0}};
    if (direct)
        sides[1] = write_expr(writer, expr->args[1]);
    const char *sign = !direct ? "!=" : expr->kind == EXPR_LESS ? "<" : "==";
    return (Value){format(writer->scope.kernel->cx, "%s %s %s", sides[0].text, sign, sides[1].text),
                   0};
}

static Value write_expr(Writer *writer, const Expr *expr) {
    Context *cx = writer->scope.kernel->cx;
    const char *name = known_text(&writer->scope, expr);
    if (name)
        return (Value){name, 0};
    ENSURE(cx, !expr_folds_row(expr));
    if (expr->kind == EXPR_POSITION) /* write_random() spells it in ints */
        return (Value){0};
    Value args[COUNT_OF(expr->args)] = {0};
    for (int i = 0; i < COUNT_OF(args) && expr->args[i]; i++)
        args[i] =
            (expr->kind == EXPR_SELECT && !i ? write_condition : write_expr)(writer, expr->args[i]);
    if (expr_is_check(expr))
        return write_check(writer, expr, args);
    if (expr->kind == EXPR_RANDOM)
        return write_random(writer, expr, args);
    Value value = expr->args[0] ? fill_in(&writer->scope, form_of(&writer->scope, expr->kind), args)
                                : write_leaf(writer, expr);
    if (expr->args[0] && (CONTAINS(writer->shared, expr) || strlen(value.text) > MAX_INLINE_LENGTH))
        value = (Value){define(writer, &writer->statements, expr, value.text), 0};
    if (!value.precedence)
        PUSH(cx, writer->scope.known, (Known){expr, value.text});
    return value;
}

static void find_shared(Writer *writer, const Expr *expr, ExprList *seen) {
    Context *cx = writer->scope.kernel->cx;
    if (CONTAINS(*seen, expr)) {
        PUSH(cx, writer->shared, expr);
        return;
    }
    PUSH(cx, *seen, expr);
    for (int i = 0; i < COUNT_OF(expr->args) && expr->args[i] && !known_text(&writer->scope, expr);
         i++)
        find_shared(writer, expr->args[i], seen);
}

static Writer start_writer(const Scope *scope, const Expr *const *exprs, int count,
                           const char *live) {
    Context *cx = scope->kernel->cx;
    Writer writer = {.scope = *scope, .live = live, .loads.cx = cx, .statements.cx = cx};
    writer.scope.known.capacity = writer.scope.known.count; /* so that they grow into copies */
    writer.scope.vectors.capacity = writer.scope.vectors.count;
    writer.scope.names.capacity = writer.scope.names.count;
    ExprList seen = {0};
    for (int i = 0; i < count; i++)
        find_shared(&writer, exprs[i], &seen);
    return writer;
}

const char *scope_elements(const Scope *scope, const Expr *const *exprs, int count, Use *use,
                           const void *data) {
    Context *cx = scope->kernel->cx;
    Writer writer = start_writer(scope, exprs, count, "");
    writer.by_element = true;
    const char **values = NEW_ARRAY(cx, const char *, count);
    for (int i = 0; i < count; i++)
        values[i] = write_expr(&writer, exprs[i]).text;
    text_add(&writer.statements, use(scope, values, data));
    Bindings *bindings = &scope->kernel->bindings;
    bind_text(bindings, "loads", text_string(&writer.loads));
    bind_text(bindings, "statements", text_string(&writer.statements));
    return render_part("common/epilogue.cu.in", "elements", bindings);
}

const char *scope_define(Scope *scope, const Expr *expr) {
    Context *cx = scope->kernel->cx;
    if (known_text(scope, expr))
        return "";
    Writer writer = start_writer(scope, &expr, 1, scope->kernel->all_live ? "" : "live");
    PUSH(cx, writer.shared, expr);
    const char *name = write_expr(&writer, expr).text;
    PUSH(cx, scope->known, (Known){expr, name});
    scope->names = writer.scope.names;
    return format(cx, "%s%s", text_string(&writer.loads), text_string(&writer.statements));
}
