/* Floats hold whole numbers exactly up to some size, and what they have rounded stays at least that
 * large. So a number needs no check until a step could make it small again, or it becomes an
 * integer. A first sweep bounds each value. A second goes backwards from the steps that need exact
 * operands, and checks those that the bounds leave in doubt. */
#include "spec/exact.h"

#include <math.h>

#include "graph/roles.h"

/* A step is of the least kind of its arguments. */
typedef enum {
    REAL,
    AS_FLOAT, /* whole, but a layer has made it a float: it counts only on the way to an integer */
    SCALED,   /* a product with a huge constant, as masks are, which a sum may round */
    WHOLE
} Kind;

typedef struct {
    Kind kind;
    double bound;       /* of its size */
    double exact_below; /* from this size on, it may have been rounded */
    bool wanted;        /* exactly */
} Number;

/* A node's subexpressions, each after its arguments. */
typedef struct {
    Graph *graph;
    Node *node;
    Number *tensors; /* by id */
    ExprList parts;
    Number *numbers; /* by part */
} Survey;

static Number number_like(Kind kind, double bound) {
    return (Number){kind, isnan(bound) ? INFINITY : bound, MAX_EXACT_INTEGER, false};
}

static Kind least(Kind a, Kind b) {
    return a < b ? a : b;
}

static Number either(Number a, Number b) {
    return (Number){least(a.kind, b.kind), fmax(a.bound, b.bound),
                    fmin(a.exact_below, b.exact_below), false};
}

static bool is_in_doubt(Number number) {
    return number.kind != REAL && number.bound > number.exact_below;
}

/* Once it has passed a check. */
static double checked_bound(Number number) {
    return fmin(number.bound, number.exact_below);
}

static Number *number_of(const Survey *survey, const Expr *expr) {
    return &survey->numbers[FIND(survey->parts, expr)];
}

static Number of_constant(double value) {
    return number_like(value == floor(value) ? WHOLE : REAL, fabs(value));
}

static Number of_position(const Node *node, const Index *index) {
    Span vars[MAX_VARS];
    node_ranges(node, vars);
    Span range = index_range(index, vars);
    return number_like(WHOLE, fmax((double)-range.lo, (double)range.hi));
}

static Number of_raw(const Survey *survey, int raw) {
    const Node *node = survey->node;
    if (raw >= node->term_count || node->fold == FOLD_MOMENTS)
        return number_like(REAL, INFINITY);
    Number term = *number_of(survey, node->terms[raw]);
    if (node->fold != FOLD_SUM)
        return term;
    return number_like(term.kind, checked_bound(term) * count_points(node, summed_vars(node)));
}

static Number of_leaf(const Survey *survey, const Expr *leaf) {
    switch (leaf->kind) {
    case EXPR_LOAD:
        return either(survey->tensors[leaf->access->tensor->id], of_constant(leaf->value));
    case EXPR_INDEX: return of_position(survey->node, leaf->index);
    case EXPR_RAW: return of_raw(survey, leaf->raw);
    default: return of_constant(leaf->value);
    }
}

static bool is_huge_constant(const Expr *expr) {
    return expr->kind == EXPR_CONST && fabs(expr->value) >= MAX_EXACT_INTEGER;
}

/* Constants pass no check. */
static double operand_bound(const Survey *survey, const Expr *expr, int arg) {
    Number number = *number_of(survey, expr->args[arg]);
    return expr->args[arg]->kind == EXPR_CONST ? number.bound : checked_bound(number);
}

static Number of_pair(const Survey *survey, const Expr *expr, Number x, Number y) {
    Number both = either(x, y);
    double left = operand_bound(survey, expr, 0);
    double right = operand_bound(survey, expr, 1);
    bool never_zero = expr->args[1]->kind == EXPR_CONST && expr->args[1]->value != 0;
    switch (expr->kind) {
    case EXPR_MIN:
    case EXPR_MAX: return both;
    case EXPR_LESS:
    case EXPR_EQUAL: return number_like(WHOLE, 1);
    case EXPR_ADD:
    case EXPR_SUB: return number_like(both.kind, left + right);
    case EXPR_MUL:
        if (is_huge_constant(expr->args[0]) || is_huge_constant(expr->args[1]))
            both.kind = least(both.kind, SCALED);
        both.bound = x.bound != 0 && y.bound != 0 ? x.bound * y.bound : 0;
        return both;
    case EXPR_DIV: return number_like(least(both.kind, AS_FLOAT), never_zero ? left : INFINITY);
    case EXPR_FMOD: return number_like(both.kind, never_zero ? fmin(left, right) : INFINITY);
    case EXPR_POW: return number_like(both.kind, pow(fmax(left, 1), right));
    case EXPR_CHECK_INDEX: return x;
    default: return number_like(REAL, INFINITY);
    }
}

static Number of_step(const Survey *survey, const Expr *expr) {
    const Expr *first = expr->args[0];
    Number x = *number_of(survey, first);
    switch (expr->kind) {
    case EXPR_SELECT:
        return either(*number_of(survey, expr->args[1]), *number_of(survey, expr->args[2]));
    case EXPR_FLOOR:
    case EXPR_TRUNC:
    case EXPR_RINT:
        if (first->kind == EXPR_DIV)
            x.kind = least(number_of(survey, first->args[0])->kind,
                           number_of(survey, first->args[1])->kind);
        return x;
    case EXPR_NEG:
    case EXPR_ABS: return x;
    default:
        return expr->args[1] ? of_pair(survey, expr, x, *number_of(survey, expr->args[1]))
                             : number_like(REAL, INFINITY);
    }
}

static Survey survey_node(Graph *graph, Node *node, Number *tensors) {
    Survey survey = {graph, node, tensors, .parts = node_exprs(graph->cx, node)};
    survey.numbers = NEW_ARRAY(graph->cx, Number, survey.parts.count);
    for (int i = 0; i < survey.parts.count; i++) {
        const Expr *part = survey.parts.items[i];
        survey.numbers[i] = part->args[0] ? of_step(&survey, part) : of_leaf(&survey, part);
    }
    return survey;
}

/* An integer that is only moved can wait for its check. */
static bool makes_integer(const Store *store) {
    const Tensor *tensor = store->access->tensor;
    const Access *source = store->value->access;
    bool moved = source && dtype_is_integer(source->tensor->dtype) && tensor->role != TENSOR_OUTPUT;
    return dtype_is_integer(tensor->dtype) && tensor->dtype != DTYPE_BOOL && !moved;
}

static Number as_stored(Number number, const Store *store) {
    DType dtype = store->access->tensor->dtype;
    if (dtype == DTYPE_BOOL)
        return number_like(WHOLE, 1);
    if (makes_integer(store))
        return number_like(WHOLE, number.kind == REAL ? MAX_EXACT_INTEGER : checked_bound(number));
    if (!dtype_is_integer(dtype))
        number.kind = least(number.kind, AS_FLOAT);
    if (number.bound > dtype_exact_limit(dtype))
        number.exact_below = fmin(number.exact_below, dtype_exact_limit(dtype));
    return number;
}

static Kind operands_kind(const Survey *survey, const Expr *expr) {
    return least(number_of(survey, expr->args[0])->kind, number_of(survey, expr->args[1])->kind);
}

/* Rounding keeps the order of a large number and a small one. */
static bool may_confuse(const Survey *survey, const Expr *comparison) {
    Number x = *number_of(survey, comparison->args[0]);
    Number y = *number_of(survey, comparison->args[1]);
    return fmin(x.bound, y.bound) >= fmin(x.exact_below, y.exact_below);
}

/* Whether a rounded operand would give a wrong result that does not show it. */
static bool needs_exact_operands(const Survey *survey, const Expr *expr) {
    Kind counts_from = number_of(survey, expr)->wanted ? AS_FLOAT : SCALED;
    switch (expr->kind) {
    case EXPR_ADD:
    case EXPR_SUB: return operands_kind(survey, expr) >= (counts_from == SCALED ? WHOLE : AS_FLOAT);
    case EXPR_FMOD: return operands_kind(survey, expr) >= counts_from;
    case EXPR_RANDOM: return true;
    case EXPR_LESS:
    case EXPR_EQUAL: return operands_kind(survey, expr) >= counts_from && may_confuse(survey, expr);
    case EXPR_DIV:
    case EXPR_POW: return counts_from == AS_FLOAT && operands_kind(survey, expr) != REAL;
    default: return false;
    }
}

static void want(const Survey *survey, const Expr *expr) {
    Number *number = number_of(survey, expr);
    number->wanted = number->kind != REAL;
}

static bool compares(const Expr *expr) {
    return expr->kind == EXPR_LESS || expr->kind == EXPR_EQUAL;
}

static void pass_on_want(const Survey *survey, const Expr *part) {
    bool wanted = number_of(survey, part)->wanted;
    if (wanted && part->kind == EXPR_LOAD)
        survey->tensors[part->access->tensor->id].wanted = true;
    if (wanted && part->kind == EXPR_RAW)
        want(survey, survey->node->terms[part->raw]);
    if (compares(part))
        wanted = operands_kind(survey, part) >= (wanted ? AS_FLOAT : SCALED);
    for (int i = 0; i < COUNT_OF(part->args) && part->args[i]; i++)
        if (wanted || needs_exact_operands(survey, part))
            want(survey, part->args[i]);
}

static void find_wanted(const Survey *survey) {
    const Node *node = survey->node;
    for (const Store *store = node->stores; store < node->stores + node->store_count; store++)
        if (makes_integer(store) || survey->tensors[store->access->tensor->id].wanted)
            want(survey, store->value);
    if (node->fold == FOLD_PICK)
        want(survey, node->terms[1]);
    for (int i = survey->parts.count - 1; i >= 0; i--)
        pass_on_want(survey, survey->parts.items[i]);
}

/* A rounded constant is harmless once no exact number is large enough to cancel it. */
static bool needs_check(const Survey *survey, const Expr *expr) {
    if (expr->kind == EXPR_CONST)
        return fabs(expr->value) < 2.0 * MAX_EXACT_INTEGER && (float)expr->value != expr->value;
    return is_in_doubt(*number_of(survey, expr));
}

/* The parts with their checks inside, and for each its check outside once it has one. */
typedef struct {
    const Survey *survey;
    const Expr **plain, **checked;
} Rebuilt;

static const Expr *rebuilt_part(const Rebuilt *rebuilt, const Expr *part, bool check) {
    const Survey *survey = rebuilt->survey;
    int at = FIND(survey->parts, part);
    if (check && !rebuilt->checked[at])
        rebuilt->checked[at] = graph_add_check(
            survey->graph,
            (Check){survey->node->origin, SP_CHECK_WHOLE, (int64_t)survey->numbers[at].exact_below},
            rebuilt->plain[at]);
    return check ? rebuilt->checked[at] : rebuilt->plain[at];
}

static bool is_whole_power(const Survey *survey, const Expr *expr) {
    return expr->kind == EXPR_POW && number_of(survey, expr)->wanted &&
           operands_kind(survey, expr) >= SCALED;
}

/* A GPU's power is off by a few units in the last place, which in f64 is far less than a half. */
static const Expr *exact_power(const Survey *survey, const Expr *power) {
    Context *cx = survey->graph->cx;
    survey->node->wide = true;
    return expr_select(cx, expr_binary(cx, EXPR_LESS, power->args[1], expr_const(cx, 0)), power,
                       expr_unary(cx, EXPR_RINT, power));
}

static Rebuilt rebuild_parts(const Survey *survey) {
    Context *cx = survey->graph->cx;
    Rebuilt rebuilt = {survey, NEW_ARRAY(cx, const Expr *, survey->parts.count),
                       NEW_ARRAY(cx, const Expr *, survey->parts.count)};
    for (int at = 0; at < survey->parts.count; at++) {
        const Expr *part = survey->parts.items[at];
        const Expr *args[COUNT_OF(part->args)] = {0};
        for (int i = 0; i < COUNT_OF(args) && part->args[i]; i++)
            args[i] = rebuilt_part(&rebuilt, part->args[i],
                                   needs_exact_operands(survey, part) &&
                                       needs_check(survey, part->args[i]));
        rebuilt.plain[at] = expr_with_args(cx, part, args);
        if (is_whole_power(survey, part))
            rebuilt.plain[at] = exact_power(survey, rebuilt.plain[at]);
    }
    return rebuilt;
}

/* A rounded index is past the end of any table, unless 16 bits have rounded it. */
static bool term_needs_check(const Survey *survey, int term) {
    const Node *node = survey->node;
    Number number = *number_of(survey, node->terms[term]);
    if (node->fold == FOLD_PICK)
        return term == 1 && is_in_doubt(number) && number.exact_below < MAX_EXACT_INTEGER;
    return node->fold == FOLD_SUM && number.wanted && is_in_doubt(number);
}

static void add_checks(const Survey *survey) {
    Node *node = survey->node;
    Rebuilt rebuilt = rebuild_parts(survey);
    for (int i = 0; i < survey->parts.count; i++) /* a sum may be small again by its end */
        node->wide |= survey->parts.items[i]->kind == EXPR_RAW && node->fold == FOLD_SUM &&
                      survey->numbers[i].wanted && is_in_doubt(survey->numbers[i]);
    for (int i = 0; i < node->term_count; i++)
        node->terms[i] = rebuilt_part(&rebuilt, node->terms[i], term_needs_check(survey, i));
    for (Store *store = node->stores; store < node->stores + node->store_count; store++) {
        Number number = *number_of(survey, store->value);
        bool unsure = number.kind == REAL || is_in_doubt(number);
        store->value = rebuilt_part(&rebuilt, store->value, makes_integer(store) && unsure);
    }
}

void check_whole_numbers(Graph *graph) {
    Number *tensors = NEW_ARRAY(graph->cx, Number, graph->tensors.count);
    Survey *surveys = NEW_ARRAY(graph->cx, Survey, graph->nodes.count);
    FOR_EACH (tensor, graph->tensors)
        tensors[(*tensor)->id] = number_like(dtype_is_integer((*tensor)->dtype) ? WHOLE : REAL,
                                             (*tensor)->dtype == DTYPE_BOOL ? 1 : INFINITY);
    for (int i = 0; i < graph->nodes.count; i++) {
        Node *node = graph->nodes.items[i];
        surveys[i] = survey_node(graph, node, tensors);
        for (const Store *store = node->stores; store < node->stores + node->store_count; store++)
            tensors[store->access->tensor->id] =
                as_stored(*number_of(&surveys[i], store->value), store);
    }
    for (int i = graph->nodes.count - 1; i >= 0; i--)
        find_wanted(&surveys[i]);
    for (int i = 0; i < graph->nodes.count; i++)
        add_checks(&surveys[i]);
}
