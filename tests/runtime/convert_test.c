#include "testing.h"
#include <spgen/dtype.h>

#include <math.h>

typedef struct {
    sp_dtype dtype;
    int fraction_bits, bias;
    unsigned infinity;
} Format;

static const Format formats[] = {{SP_F16, 10, 15, 0x7c00}, {SP_BF16, 7, 127, 0x7f80}};

/* By the definition. Infinity's bits give the power of two that would come next. */
static double value_of(Format format, unsigned bits) {
    int exponent = (int)(bits >> format.fraction_bits);
    double fraction = ldexp(bits % (1u << format.fraction_bits), -format.fraction_bits);
    return exponent ? ldexp(1 + fraction, exponent - format.bias)
                    : ldexp(fraction, 1 - format.bias);
}

static unsigned narrow(Format format, double value, sp_dtype from) {
    uint16_t bits;
    float single = (float)value;
    assert_ok(sp_convert(&bits, format.dtype, from == SP_F32 ? (void *)&single : &value, from, 1));
    return bits;
}

static void check_widening(Format format) {
    static uint16_t all[1 << 16];
    static double wide[1 << 16];
    for (int i = 0; i < COUNT(all); i++)
        all[i] = (uint16_t)i;
    assert_ok(sp_convert(wide, SP_F64, all, format.dtype, COUNT(all)));
    for (unsigned i = 0; i < COUNT(all); i++) {
        unsigned magnitude = i & 0x7fff;
        assert_int_equal(signbit(wide[i]) != 0, i >> 15);
        if (magnitude < format.infinity)
            assert_true(fabs(wide[i]) == value_of(format, magnitude));
        else
            assert_true(magnitude == format.infinity ? isinf(wide[i]) : isnan(wide[i]));
    }
}

TEST(every_16_bit_value_widens_exactly) {
    for (int f = 0; f < COUNT(formats); f++)
        check_widening(formats[f]);
}

/* An f64 just off a tie is that tie as an f32, so rounding twice would show. */
static void check_rounding(Format format, unsigned bits) {
    double tie = (value_of(format, bits) + value_of(format, bits + 1)) / 2;
    assert_int_equal(narrow(format, value_of(format, bits), SP_F32), bits);
    assert_int_equal(narrow(format, tie, SP_F32), bits + bits % 2);
    assert_int_equal(narrow(format, -tie, SP_F64), 0x8000 + bits + bits % 2);
    assert_int_equal(narrow(format, nextafterf((float)tie, 0), SP_F32), bits);
    assert_int_equal(narrow(format, nextafterf((float)tie, INFINITY), SP_F32), bits + 1);
    assert_int_equal(narrow(format, nextafter(tie, 0), SP_F64), bits);
    assert_int_equal(narrow(format, nextafter(tie, INFINITY), SP_F64), bits + 1);
}

TEST(every_tie_goes_to_even_and_its_neighbours_to_nearest) {
    for (int f = 0; f < COUNT(formats); f++)
        for (unsigned bits = 0; bits < formats[f].infinity; bits++)
            check_rounding(formats[f], bits);
}

TEST(extremes_stay_what_they_are) {
    for (int f = 0; f < COUNT(formats); f++) {
        Format format = formats[f];
        uint32_t nan_in_low_bits = 0x7f800001;
        uint16_t bits;
        assert_ok(sp_convert(&bits, format.dtype, &nan_in_low_bits, SP_F32, 1));
        assert_true((bits & 0x7fffu) > format.infinity);
        assert_true((narrow(format, NAN, SP_F64) & 0x7fff) > format.infinity);
        assert_int_equal(narrow(format, INFINITY, SP_F32), format.infinity);
        assert_int_equal(narrow(format, 1e300, SP_F64), format.infinity);
        assert_int_equal(narrow(format, -1e-300, SP_F64), 0x8000);
    }
}

TEST(arrays_need_no_alignment) {
    _Alignas(8) char from[1 + 2 * sizeof(double)], to[1 + 2 * sizeof(float)];
    memcpy(from + 1, (double[]){0.1, -3}, 2 * sizeof(double));
    assert_ok(sp_convert(to + 1, SP_F32, from + 1, SP_F64, 2));
    assert_memory_equal(to + 1, ((float[]){0.1f, -3}), 2 * sizeof(float));
}

TEST(integers_only_copy) {
    int32_t from = -5, to = 0;
    assert_ok(sp_convert(&to, SP_I32, &from, SP_I32, 1));
    assert_int_equal(to, -5);
    assert_fails(sp_convert(&to, SP_F32, &from, SP_I32, 1), SP_ERROR_ARGUMENT, "i32 to f32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_16_bit_value_widens_exactly),
        cmocka_unit_test(every_tie_goes_to_even_and_its_neighbours_to_nearest),
        cmocka_unit_test(extremes_stay_what_they_are),
        cmocka_unit_test(arrays_need_no_alignment),
        cmocka_unit_test(integers_only_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
