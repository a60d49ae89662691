/* The matrices are Cook and Toom's: the filter and the outputs are polynomials, which are evaluated
 * at a few points and at infinity. */
#include "plan/winograd.h"

#include <math.h>

#include "base/text.h"

/* Those for four outputs round less than the usual 1 and 2 do. */
static const double POINTS_FOR_TWO[] = {0, 1, -1};
static const double POINTS_FOR_FOUR[] = {0, 1.5, -1.5, 0.625, -0.625};

const char *scheme_name(Context *cx, Scheme scheme) {
    Text name = {.cx = cx};
    for (int i = 0; i < scheme.count; i++)
        text_join(&name, "x", format(cx, "%d", scheme.outputs[i]));
    return text_string(&name);
}

Scheme scheme_named(const char *name) {
    Scheme scheme = {0};
    for (; scheme.count < MAX_SCHEME_AXES && (*name == '1' || *name == '2' || *name == '4');
         name += 2) {
        scheme.outputs[scheme.count++] = *name - '0';
        if (name[1] != 'x')
            return name[1] || scheme.count < 2 ? (Scheme){0} : scheme;
    }
    return (Scheme){0};
}

int tile_products(const TiledAxes *axes) {
    int products = 1;
    for (int i = 0; i < axes->count; i++)
        products *= tile_inputs(axes->along[i]);
    return products;
}

int tile_positions(const TiledAxes *axes) {
    int positions = 1;
    for (int i = 0; i < axes->count; i++)
        positions *= axes->along[i].outputs;
    return positions;
}

const TiledAxis *tiled_along(const TiledAxes *axes, int var) {
    for (int i = 0; i < axes->count; i++)
        if (axes->along[i].var == var)
            return &axes->along[i];
    return NULL;
}

static double *row_of(TransformMatrix *matrix, int row) {
    return &matrix->entries[(ptrdiff_t)row * matrix->columns];
}

/* The coefficients of the polynomial whose roots are all points but one, and its value there. */
static double vanish_elsewhere(const double *points, int count, int spared, double *coefficients) {
    double value = 1;
    coefficients[0] = 1;
    for (int root = 0; root < count; root++) {
        if (root == spared)
            continue;
        for (int power = count; power >= 0; power--)
            coefficients[power] =
                (power ? coefficients[power - 1] : 0) - points[root] * coefficients[power];
        value *= spared < count ? points[spared] - points[root] : 1;
    }
    return value;
}

/* At infinity, a polynomial's value is its highest coefficient. */
static double power_at(const double *points, int count, int point, int power, int terms) {
    return point < count ? pow(points[point], power) : power == terms - 1;
}

/* The p-norm of a row, for p = 1 or 2. */
static double length_of(const double *row, int count, double p) {
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += pow(fabs(row[i]), p);
    return pow(sum, 1 / p);
}

static void shrink(double *row, int count, double divisor) {
    for (int i = 0; i < count; i++)
        row[i] /= divisor;
}

Transforms transforms_for(int outputs) {
    const double *points = outputs == 2 ? POINTS_FOR_TWO : POINTS_FOR_FOUR;
    int products = outputs + FILTER_TAPS - 1;
    int finite = products - 1;
    Transforms all = {.input = {products, products, {0}},
                      .filter = {products, FILTER_TAPS, {0}},
                      .output = {outputs, products, {0}}};
    for (int point = 0; point < products; point++) {
        double *input = row_of(&all.input, point);
        double *filter = row_of(&all.filter, point);
        double factor = 1 / vanish_elsewhere(points, finite, point, input);
        double sum = length_of(input, products, 1);
        double largest = 0;
        for (int tap = 0; tap < FILTER_TAPS; tap++) {
            filter[tap] = power_at(points, finite, point, tap, FILTER_TAPS);
            largest = fmax(largest, fabs(filter[tap]));
        }
        shrink(input, products, sum);
        shrink(filter, FILTER_TAPS, largest);
        factor *= sum * largest;
        for (int i = 0; i < outputs; i++)
            row_of(&all.output, i)[point] = factor * power_at(points, finite, point, i, outputs);
    }
    return all;
}

/* An input is the output of a filter that has only one tap. */
TransformMatrix input_recovery(int outputs) {
    Transforms all = transforms_for(outputs);
    TransformMatrix inverse = {all.input.rows, all.input.rows, {0}};
    for (int input = 0; input < inverse.rows; input++) {
        int output = (int)min64(input, outputs - 1);
        for (int point = 0; point < inverse.columns; point++)
            row_of(&inverse, input)[point] =
                row_of(&all.output, output)[point] * row_of(&all.filter, point)[input - output];
    }
    return inverse;
}

double longest_row(TransformMatrix matrix, double p) {
    double most = 0;
    for (int row = 0; row < matrix.rows; row++)
        most = fmax(most, length_of(row_of(&matrix, row), matrix.columns, p));
    return most;
}

const Expr *transform_entry(Context *cx, const TransformMatrix *matrix, const Index *row,
                            const Index *column) {
    return expr_entry(cx, matrix->entries, matrix->rows * matrix->columns,
                      index_combine(cx, matrix->columns, row, 1, column));
}
