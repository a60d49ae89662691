/* Indexes and accesses as C expressions. */
#include <inttypes.h>
#include <string.h>

#include "base/arithmetic.h"
#include "emit/kernel.h"

typedef struct {
    const Kernel *kernel;
    const char *const *names;
    const char *inside;
} Speller;

/* Its form says whether it needs brackets as a factor. */
typedef struct {
    const char *text;
    enum { PRIMARY, PRODUCT, SUM } form;
} Spelling;

const char *both(Context *cx, const char *a, const char *b) {
    return !a[0] ? b : !b[0] ? a : format(cx, "%s && %s", a, b);
}

static const char *factor(Context *cx, Spelling spelling) {
    return spelling.form == SUM ? format(cx, "(%s)", spelling.text) : spelling.text;
}

static Spelling spell(Speller *speller, const Index *index);

static void add_term(Text *sum, int64_t scale, const char *text) {
    text_add(sum, !sum->length ? (scale < 0 ? "-" : "") : scale < 0 ? " - " : " + ");
    text_add(sum, text);
}

static Spelling spell_linear(Speller *speller, const Index *index) {
    Context *cx = speller->kernel->cx;
    Text sum = {.cx = cx};
    for (int i = 0; i < index->term_count; i++) {
        int64_t scale = index->terms[i].scale;
        int64_t size = max64(scale, -scale);
        Spelling term = spell(speller, index->terms[i].index);
        if (scale)
            add_term(&sum, scale,
                     scale == 1  ? term.text
                     : size == 1 ? factor(cx, term)
                                 : format(cx, "%s * %" PRId64, factor(cx, term), size));
    }
    bool constant = !sum.length;
    if (index->value || constant)
        add_term(&sum, index->value, format(cx, "%" PRId64, max64(index->value, -index->value)));
    bool scaled_term = index->term_count == 1 && !index->value && index->terms[0].scale > 1;
    return (Spelling){text_string(&sum), constant && index->value >= 0 ? PRIMARY
                                         : scaled_term                 ? PRODUCT
                                                                       : SUM};
}

static Spelling spell_division(Context *cx, const Index *index, Spelling x, Span range) {
    bool divide = index->kind == INDEX_DIV;
    if (range.lo < 0)
        return (Spelling){format(cx, "sp_floor_%s(%s, %" PRId64 ")", divide ? "div" : "mod", x.text,
                                 index->value),
                          PRIMARY};
    return (Spelling){format(cx, "%s %c %" PRId64, factor(cx, x), divide ? '/' : '%', index->value),
                      PRODUCT};
}

static void add_condition(Speller *speller, const char *x, const char *relation, int64_t bound) {
    Context *cx = speller->kernel->cx;
    speller->inside = both(cx, speller->inside, format(cx, "%s %s %" PRId64, x, relation, bound));
}

/* Only the bounds that the index can reach are spelt out. */
static Spelling spell_bounds(Speller *speller, const Index *index, Spelling x, Span range) {
    Context *cx = speller->kernel->cx;
    bool guard = index->kind == INDEX_WITHIN;
    if (range.lo < index->lo && guard)
        add_condition(speller, x.text, ">=", index->lo);
    else if (range.lo < index->lo)
        x = (Spelling){format(cx, "sp_most(%s, %" PRId64 ")", x.text, index->lo), PRIMARY};
    if (range.hi > index->hi && guard)
        add_condition(speller, x.text, "<", index->hi);
    else if (range.hi > index->hi)
        x = (Spelling){format(cx, "sp_least(%s, %" PRId64 ")", x.text, index->hi - 1), PRIMARY};
    return x;
}

static Spelling spell(Speller *speller, const Index *index) {
    Context *cx = speller->kernel->cx;
    if (index->kind == INDEX_VAR)
        return (Spelling){speller->names[index->value], PRIMARY};
    if (index->kind == INDEX_LINEAR)
        return spell_linear(speller, index);
    Spelling x = spell(speller, index->x);
    Span range = index_range(index->x, speller->kernel->ranges);
    if (index->kind == INDEX_ABS)
        return (Spelling){format(cx, "sp_abs(%s)", x.text), PRIMARY};
    if (index->kind == INDEX_DIV || index->kind == INDEX_MOD)
        return spell_division(cx, index, x, range);
    return spell_bounds(speller, index, x, range);
}

const char *kernel_index(const Kernel *kernel, const Index *index, const char *const *names) {
    Speller speller = {kernel, names, ""};
    return spell(&speller, index).text;
}

static const Operand *find_operand(const Kernel *kernel, const Tensor *tensor) {
    FOR_EACH (operand, kernel->operands)
        if (operand->buffer->tensor == tensor)
            return operand;
    fail(kernel->cx, "internal error: a kernel uses a tensor that it is not given");
}

static const char *axis_offset(Speller *speller, const Operand *operand, const Index *index,
                               int axis) {
    Context *cx = speller->kernel->cx;
    const Buffer *buffer = operand->buffer;
    Spelling position = spell(speller, index);
    bool only = buffer->tensor->shape.size[axis] == 1 && axis != buffer->stream_axis &&
                cut_whole_hull(buffer->stored.along[axis]).hi <= 1;
    if (only || !strcmp(position.text, "0"))
        return NULL;
    if (buffer->period[axis])
        position = (Spelling){format(cx, "sp_slot(%s, args.%s.turn[%d], %" PRId64 ")",
                                     position.text, operand->name, axis, buffer->period[axis]),
                              PRIMARY};
    if (!buffer->stride[axis])
        return format(cx, "%s * args.%s.stride[%d]", factor(cx, position), operand->name, axis);
    if (buffer->stride[axis] == 1)
        return factor(cx, position);
    return format(cx, "%s * %" PRId64 "%s", factor(cx, position), buffer->stride[axis],
                  buffer->wide ? "LL" : "");
}

Reference kernel_reference(const Kernel *kernel, const Access *access, const char *const *names) {
    Context *cx = kernel->cx;
    const Operand *operand = find_operand(kernel, access->tensor);
    const char *dtype = dtype_name(access->tensor->dtype);
    Speller speller = {kernel, names, ""};
    Text offset = {.cx = cx};
    for (int i = 0; i < access->tensor->shape.rank; i++) {
        int axis = operand->buffer->order[i];
        const char *term = axis_offset(&speller, operand, access->index[axis], axis);
        if (term)
            text_join(&offset, " + ", term);
    }
    const char *sum = text_string(&offset);
    const char *base = format(cx, "(%ssp_%s *)args.%s.data", operand->written ? "" : "const ",
                              dtype, operand->name);
    const char *address =
        !sum[0] ? base : format(cx, strchr(sum, ' ') ? "%s + (%s)" : "%s + %s", base, sum);
    return (Reference){address, speller.inside, dtype};
}
