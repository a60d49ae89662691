/* What generated kernels share: their arguments, and a few helpers with no PTX of their own. */
#ifndef SPGEN_KERNEL_H
#define SPGEN_KERNEL_H

#include <spgen/arguments.h>
#include <spgen/device.h>
#include <spgen/random.h>

SP_DEVICE int sp_least(int a, int b) {
    return a < b ? a : b;
}

SP_DEVICE int sp_most(int a, int b) {
    return a > b ? a : b;
}

SP_DEVICE int sp_abs(int a) {
    return a < 0 ? -a : a;
}

SP_DEVICE int sp_floor_mod(int a, int b) {
    return a % b + (a % b < 0 ? b : 0);
}

SP_DEVICE int sp_floor_div(int a, int b) {
    return a / b - (a % b < 0);
}

/* x / divisor for x >= 0, in two instructions. */
SP_DEVICE unsigned sp_quotient(unsigned x, sp_divisor divisor) {
    return (unsigned)((uint64_t)x * divisor.multiplier >> divisor.shift);
}

SP_DEVICE unsigned sp_remainder(unsigned x, sp_divisor divisor) {
    return x - sp_quotient(x, divisor) * divisor.value;
}

/* These two round down, for x of either sign. */
SP_DEVICE int sp_floor_quotient(int x, sp_divisor divisor) {
    const int sign = x < 0 ? -1 : 0;
    return (int)sp_quotient((unsigned)(x ^ sign), divisor) ^ sign;
}

SP_DEVICE int sp_floor_remainder(int x, sp_divisor divisor) {
    return x - sp_floor_quotient(x, divisor) * (int)divisor.value;
}

SP_DEVICE int sp_length(sp_loop loop) {
    return loop.hi - loop.lo;
}

SP_DEVICE int sp_wheel_slot(int position, sp_wheel wheel) {
    return (int)sp_remainder((unsigned)position + (unsigned)wheel.turn, wheel.period);
}

/* Blocks and points are numbers whose digits are loop variables. The next five functions each take
 * the fastest digit off such a number. */
SP_DEVICE int sp_next_digit(unsigned *number, sp_divisor base) {
    const unsigned digit = sp_remainder(*number, base);
    *number = sp_quotient(*number, base);
    return (int)digit;
}

SP_DEVICE int sp_next_fixed_digit(unsigned *number, unsigned base) {
    const int digit = (int)(*number % base);
    *number /= base;
    return digit;
}

SP_DEVICE int sp_next_wide_digit(uint64_t *number, unsigned base) {
    const int digit = (int)(*number % base);
    *number /= base;
    return digit;
}

/* Returns where the block's tile starts. */
SP_DEVICE int sp_next_tile(unsigned *block, sp_loop loop, int tile) {
    const int start = loop.lo + sp_next_digit(block, loop.count) * tile;
    return start < loop.hole_lo ? start : start + loop.hole_length;
}

/* The same in [0, size), where the size is a constant. */
SP_DEVICE int sp_fixed_tile(unsigned *block, unsigned size, unsigned tile) {
    const unsigned tiles = (size + tile - 1) / tile;
    const unsigned start = *block % tiles * tile;
    *block /= tiles;
    return (int)start;
}

/* count * part / parts, with no wide division: where a part of a long sum starts. */
SP_DEVICE int sp_part_start(int count, int part, sp_divisor parts) {
    const unsigned left_over = sp_remainder((unsigned)count, parts) * (unsigned)part;
    return (int)sp_quotient((unsigned)count, parts) * part + (int)sp_quotient(left_over, parts);
}

SP_DEVICE void sp_fill8(float v[8], float value) {
    SP_UNROLL
    for (int i = 0; i < 8; i++)
        v[i] = value;
}

/* Integers are read and written as f32. One that does not fit saturates, and NaN becomes 0; a check
 * has failed for either. */
typedef int32_t sp_i32;
typedef int64_t sp_i64;
typedef uint8_t sp_bool;

SP_DEVICE float sp_load_i32(const sp_i32 *from) {
    return (float)*from;
}

SP_DEVICE float sp_load_i64(const sp_i64 *from) {
    return (float)*from;
}

SP_DEVICE float sp_load_bool(const sp_bool *from) {
    return *from ? 1.0F : 0.0F;
}

SP_DEVICE void sp_store_i32(sp_i32 *to, float value) {
    const sp_i32 most = 0x7fffffff;
    *to = fabsf(value) < 2147483648.0F ? (sp_i32)value
          : value > 0                  ? most
          : value < 0                  ? -most - 1
                                       : 0;
}

SP_DEVICE void sp_store_i64(sp_i64 *to, float value) {
    const sp_i64 most = 0x7fffffffffffffff;
    *to = fabsf(value) < (float)most ? (sp_i64)value : value > 0 ? most : value < 0 ? -most - 1 : 0;
}

SP_DEVICE void sp_store_bool(sp_bool *to, float value) {
    *to = value != 0;
}

/* Weights may be stored in fp8. Put into the low bits of a float's exponent and the high ones of
 * its fraction, a value lacks only a power of two, also if it is subnormal. */
SP_DEVICE float sp_finite_f8(uint32_t bits, int fraction_bits, uint32_t bias) {
    const uint32_t small = (bits & 0x80) << 24 | (bits & 0x7f) << (23 - fraction_bits);
    return __uint_as_float(small) * __uint_as_float((254 - bias) << 23);
}

SP_DEVICE float sp_widen_f8_e4m3(uint32_t bits) {
    return (bits & 0x7f) == 0x7f ? __uint_as_float(0x7fc00000) : sp_finite_f8(bits, 3, 7);
}

SP_DEVICE float sp_widen_f8_e5m2(uint32_t bits) {
    const uint32_t not_finite = (bits & 0x80) << 24 | 0x7f800000 | (bits & 3) << 21;
    return (bits & 0x7c) == 0x7c ? __uint_as_float(not_finite) : sp_finite_f8(bits, 2, 15);
}

SP_DEVICE float sp_widen_f8_e4m3_fnuz(uint32_t bits) {
    return bits == 0x80 ? __uint_as_float(0x7fc00000) : sp_finite_f8(bits, 3, 8);
}

SP_DEVICE float sp_widen_f8_e5m2_fnuz(uint32_t bits) {
    return bits == 0x80 ? __uint_as_float(0x7fc00000) : sp_finite_f8(bits, 2, 16);
}

#define SP_DEFINE_F8(T)                                                                            \
    typedef uint8_t sp_##T;                                                                        \
    SP_DEVICE float sp_load_##T(const sp_##T *from) {                                              \
        return sp_widen_##T(*from);                                                                \
    }                                                                                              \
    SP_DEVICE void sp_load8_##T(float v[8], const sp_##T *from) {                                  \
        const uint64_t all = *(const uint64_t *)from;                                              \
        SP_UNROLL                                                                                  \
        for (int i = 0; i < 8; i++)                                                                \
            v[i] = sp_widen_##T((uint32_t)(all >> 8 * i) & 0xff);                                  \
    }
SP_DEFINE_F8(f8_e4m3)
SP_DEFINE_F8(f8_e5m2)
SP_DEFINE_F8(f8_e4m3_fnuz)
SP_DEFINE_F8(f8_e5m2_fnuz)
#undef SP_DEFINE_F8

/* The position on an axis of this size that a value names; -1 if it names none. */
SP_DEVICE int sp_position(float value, int size) {
    return value >= 0 && value < (float)size && value == floorf(value) ? (int)value : -1;
}

/* Threads that race here each write a whole word, and any of them will do. */
SP_DEVICE void sp_raise_alarm(sp_alarm_word alarm, int check, float value) {
    if (!*alarm)
        *alarm = (uint64_t)(check + 1) << 32 | __float_as_uint(value);
}

SP_DEVICE float sp_sigmoid(float x) {
    return 1.0F / (1.0F + expf(-x));
}

SP_DEVICE float sp_fast_sigmoid(float x) {
    return sp_fast_divide(1.0F, 1.0F + sp_fast_exp(-x));
}

/* The largest power of two p with p |x| <= 1, from 2^-126 to 2^126. */
SP_DEVICE float sp_fitting_power(float x) {
    const int exponent = (int)(((__float_as_uint(x) & 0x7fffffffU) + 0x7fffffU) >> 23);
    return __uint_as_float((uint32_t)(254 - sp_most(sp_least(exponent, 253), 1)) << 23);
}

/* So that f16 does not round a small value to 0, which an audit could not tell from a true 0. */
SP_DEVICE float sp_keep_from_zero(float x, float least) {
    return x != 0 && fabsf(x) < least ? copysignf(least, x) : x;
}

/* The largest size among some rows of values, which lie `pitch` apart. It passes over NaN. */
SP_DEVICE float sp_window_peak(const float *values, int rows, int columns, int pitch) {
    float peak = 0;
    SP_UNROLL
    for (int i = 0; i < rows * columns; i++)
        peak = fmaxf(peak, fabsf(values[i / columns * pitch + i % columns]));
    return peak;
}

/* Applies a matrix along the middle axis of from[lines][columns][pitch], which gives
 * to[lines][rows][pitch]. All but the values are constants, so the zeros cost nothing. */
SP_DEVICE void sp_transform(float *to, const float *from, const float *matrix, int rows,
                            int columns, int lines, int pitch) {
    SP_UNROLL
    for (int row = 0; row < lines * rows; row++) {
        const float *const entries = matrix + row % rows * columns;
        const float *const line = from + row / rows * columns * pitch;
        SP_UNROLL
        for (int i = 0; i < pitch; i++) {
            float sum = 0;
            SP_UNROLL
            for (int column = 0; column < columns; column++)
                if (entries[column] != 0)
                    sum = fmaf(entries[column], line[column * pitch + i], sum);
            to[row * pitch + i] = sum;
        }
    }
}

/* Like their f32 twins, these pass NaN on. */
SP_DEVICE double sp_max_f64(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

SP_DEVICE double sp_min_f64(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

/* Over each aligned group of `threads` lanes. All of them get the same bits. */
SP_DEVICE float sp_group_sum(float value, int threads) {
    SP_UNROLL
    for (int mask = threads / 2; mask > 0; mask /= 2)
        value += sp_shuffle_xor(value, mask);
    return value;
}

SP_DEVICE float sp_group_max(float value, int threads) {
    SP_UNROLL
    for (int mask = threads / 2; mask > 0; mask /= 2)
        value = sp_max_nan(value, sp_shuffle_xor(value, mask));
    return value;
}

/* The same over aligned groups of several warps. All of the block's threads make the call, and
 * `slots` is shared memory that nothing else uses, with a float for each warp. */
#define SP_DEFINE_FOLD_OVER_WARPS(fold)                                                            \
    SP_DEVICE float sp_##fold##_over_warps(float value, int threads, float *slots) {               \
        const int warp = (int)threadIdx.x / 32, lane = (int)threadIdx.x % 32,                      \
                  warps = threads / 32;                                                            \
        value = sp_group_##fold(value, 32);                                                        \
        if (lane == 0)                                                                             \
            slots[warp] = value;                                                                   \
        __syncthreads();                                                                           \
        return sp_group_##fold(slots[warp / warps * warps + lane % warps], warps);                 \
    }
SP_DEFINE_FOLD_OVER_WARPS(sum)
SP_DEFINE_FOLD_OVER_WARPS(max)
#undef SP_DEFINE_FOLD_OVER_WARPS

SP_DEVICE bool sp_any_in_block(bool holds, int threads, float *slots) {
    return sp_max_over_warps(holds ? 1.0F : 0.0F, threads, slots) > 0;
}

/* With weights that are packed for wgmma, a lane has channels 8 (lane % 4) + c of a row, for the c
 * whose c % 32 is below 8. This is where such a channel lies among the row's sums. */
SP_DEVICE int sp_sum_index(int c) {
    return c / 32 * 16 + c % 8 / 2 * 4 + c % 2;
}

/* Adds up the vectors of the eight lanes with one lane % 4. Each gets element lane / 4 of the sum:
 * in each round it keeps half of its elements, and hands its partner the others. */
#define SP_DEFINE_SUM_COLUMNS(T, shuffle)                                                          \
    SP_DEVICE sp_##T sp_sum_columns_##T(sp_##T v[8], int lane) {                                   \
        SP_UNROLL                                                                                  \
        for (int round = 0; round < 3; round++) {                                                  \
            const int half = 4 >> round;                                                           \
            const bool upper = lane & 4 * half;                                                    \
            SP_UNROLL                                                                              \
            for (int i = 0; i < half; i++) {                                                       \
                const sp_##T low = v[i], high = v[i + half];                                       \
                v[i] = (upper ? high : low) + shuffle(upper ? low : high, 4 * half);               \
            }                                                                                      \
        }                                                                                          \
        return v[0];                                                                               \
    }
SP_DEFINE_SUM_COLUMNS(f32, sp_shuffle_xor)
SP_DEFINE_SUM_COLUMNS(f64, sp_shuffle_xor_f64)
#undef SP_DEFINE_SUM_COLUMNS

/* The f32 twin of sp_mma_shared_T: the same accumulators, by FMA, on rows of four floats. Here a
 * thread passes the rows that it multiplies itself: a_rows[2 * i + half], and b_row for its two
 * columns of the first tile. */
SP_DEVICE void sp_fma_shared(float (*acc)[4], int m, int n, const unsigned char *const *a_rows,
                             const unsigned char *b_row, int a_offset, int b_offset) {
    float a[8][4];
    SP_UNROLL
    for (int i = 0; i < 2 * m; i++)
        sp_load4_f32(a[i], (const float *)(a_rows[i] + a_offset));
    SP_UNROLL
    for (int j = 0; j < 2 * n; j++) {
        float b[4];
        sp_load4_f32(b, (const float *)(b_row + (b_offset + (j / 2 * 8 + j % 2) * 16)));
        SP_UNROLL
        for (int i = 0; i < 2 * m; i++) {
            float *sum = &acc[i / 2 * n + j / 2][i % 2 * 2 + j % 2];
            *sum = fmaf(a[i][3], b[3],
                        fmaf(a[i][2], b[2], fmaf(a[i][1], b[1], fmaf(a[i][0], b[0], *sum))));
        }
    }
}

/* The same for operands that lie across the sum: adds one term to each accumulator. `a` and `b` are
 * the thread's first row and columns, and those of the next eight lie `pitch` bytes further on. */
SP_DEVICE void sp_fma_outer(float (*acc)[4], int m, int n, const unsigned char *a,
                            const unsigned char *b, int pitch) {
    float rows[8];
    SP_UNROLL
    for (int i = 0; i < 2 * m; i++, a += pitch)
        rows[i] = *(const float *)a;
    SP_UNROLL
    for (int j = 0; j < n; j++, b += pitch) {
        const float left = ((const float *)b)[0];
        const float right = ((const float *)b)[1];
        SP_UNROLL
        for (int i = 0; i < 2 * m; i++) {
            float *sums = &acc[i / 2 * n + j][i % 2 ? 2 : 0];
            sums[0] = fmaf(rows[i], left, sums[0]);
            sums[1] = fmaf(rows[i], right, sums[1]);
        }
    }
}

/* Eight such terms in TF32, which ldmatrix cannot transpose. They lie 16 bytes apart, and lane l
 * takes terms 2 (l % 4) and the next, of row and column l / 4: at `a` and `b`. With planes of an
 * odd number of rows, no load then meets a bank conflict. */
SP_DEVICE void sp_mma_across_tf32(float (*acc)[4], int m, int n, const unsigned char *a,
                                  const unsigned char *b, int pitch) {
    uint32_t rows[SP_MAX_ROW_TILES][4], columns[SP_MAX_COLUMN_TILES / 2][4];
    SP_UNROLL
    for (int i = 0; i < 2 * m; i++, a += pitch) {
        rows[i / 2][i % 2] = __float_as_uint(((const float *)a)[0]);
        rows[i / 2][i % 2 + 2] = __float_as_uint(((const float *)a)[4]);
    }
    SP_UNROLL
    for (int j = 0; j < n; j++, b += pitch) {
        columns[j / 2][j % 2 ? 2 : 0] = __float_as_uint(((const float *)b)[0]);
        columns[j / 2][j % 2 ? 3 : 1] = __float_as_uint(((const float *)b)[4]);
    }
    sp_mma_tf32(acc, m, n, rows, columns);
}

/* Four steps of k, where b has a row for each k and planes of four columns, `b_pitch` bytes apart.
 * A thread takes every fourth plane from b_row on, and has its columns in two neighbouring tiles.
 */
SP_DEVICE void sp_fma_shared_trans(float (*acc)[4], int m, int n, const unsigned char *a_row,
                                   const unsigned char *b_row, int b_pitch) {
    float a[8][4];
    SP_UNROLL
    for (int i = 0; i < 2 * m; i++)
        sp_load4_f32(a[i], (const float *)(a_row + i * 8 * 16));
    SP_UNROLL
    for (int step = 0; step < 2 * n; step++) {
        const int j = step / 4 * 2;
        const int k = step % 4;
        float b[4];
        sp_load4_f32(b, (const float *)(b_row + (2 * j * b_pitch + k * 16)));
        SP_UNROLL
        for (int i = 0; i < 2 * m; i++) {
            float *left = &acc[i / 2 * n + j][i % 2 * 2];
            float *right = &acc[i / 2 * n + j + 1][i % 2 * 2];
            left[0] = fmaf(a[i][k], b[0], left[0]);
            left[1] = fmaf(a[i][k], b[1], left[1]);
            right[0] = fmaf(a[i][k], b[2], right[0]);
            right[1] = fmaf(a[i][k], b[3], right[1]);
        }
    }
}

/* How many points of a box come before a given one, in the order of their digits. This adds the
 * next slower digit: `before` of the faster digits' `inner` points come before it. */
SP_DEVICE int sp_points_before(int digit, int lo, int hi, int inner, int before) {
    return digit < lo ? 0 : digit < hi ? (digit - lo) * inner + before : (hi - lo) * inner;
}

/* A key mask lies in words of 16 bits, `words` for each tile of keys. These are one tile's bits. */
SP_DEVICE uint64_t sp_seen_in_tile(const uint16_t *seen, int words, int tile) {
    uint64_t bits = 0;
    SP_UNROLL
    for (int i = 0; i < words; i++)
        bits |= (uint64_t)seen[tile * words + i] << 16 * i;
    return bits;
}

/* The first tile from this one on that has a bit set; at least `tiles` if there is none. */
SP_DEVICE int sp_next_seen_tile(const uint16_t *seen, int words, int tile, int tiles) {
    SP_NO_UNROLL
    while (tile < tiles && !sp_seen_in_tile(seen, words, tile))
        tile++;
    return tile;
}

/* What masks leave of a tile of keys: nothing, something, or every score. */
enum { SP_TILE_HIDDEN, SP_TILE_MIXED, SP_TILE_CLEAR };

/* The first tile from this one on that is of another kind, or `tiles`. A whole warp searches. */
SP_DEVICE int sp_end_of_run(const uint8_t *kinds, int kind, int tile, int tiles, int lane) {
    int alike = 32;
    SP_NO_UNROLL
    for (; alike == 32; tile += alike)
        alike = sp_leading_lanes(tile + lane < tiles && kinds[tile + lane] == kind);
    return tile;
}

#endif
