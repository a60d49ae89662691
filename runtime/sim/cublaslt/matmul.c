/* Tiles are copied out, padded with zeros, and given to the warp's product. */
#include "cublaslt/matmul.h"

#include "host/capture.h"
#include "host/guard.h"
#include "kernel/multiply.h"

#include <spgen/sim/numbers.h>
#include <string.h>

enum { TILE = 128, STEPS = 8, DEPTH = 16 * STEPS };

typedef struct {
    work base;
    matmul problem;
} matmul_work;

static uint16_t a_tile[TILE][DEPTH], b_tile[TILE][DEPTH];
static float sums[WARP_SIZE][(TILE / 16) * (TILE / 8)][4];

static size_t at_most(size_t count, size_t limit) {
    return count < limit ? count : limit;
}

static void describe_tiles(product *p, sp_sim_format format) {
    static const int offsets[STEPS] = {0, 32, 64, 96, 128, 160, 192, 224};
    *p = (product){.format = format, .a_offsets = offsets, .b_offsets = offsets};
    for (int lane = 0; lane < WARP_SIZE; lane++)
        p->acc[lane] = sums[lane];
    for (int i = 0; i < TILE; i++)
        for (int half = 0; half < 2; half++) {
            p->a[i / 16][sim_a_lane(i % 16, half)] = (unsigned char *)&a_tile[i][8 * half];
            p->b[i / 16][sim_b_lane(i % 16, half)] = (unsigned char *)&b_tile[i][8 * half];
        }
}

static void copy_tile(uint16_t to[TILE][DEPTH], operand from, size_t first, size_t count, size_t k,
                      size_t depth) {
    memset(to, 0, sizeof(uint16_t[TILE][DEPTH]));
    for (size_t i = 0; i < count; i++) {
        const uint16_t *row = from.data + (first + i) * from.outer + k * from.inner;
        for (size_t j = 0; j < depth; j++)
            to[i][j] = row[j * from.inner];
    }
}

static float load(const matmul *problem, const void *from, size_t index) {
    if (problem->wide)
        return ((const float *)from)[index];
    const uint16_t bits = ((const uint16_t *)from)[index];
    return problem->format == SP_SIM_F16 ? sp_sim_widen_f16(bits) : sp_sim_widen_bf16(bits);
}

static void store(const matmul *problem, size_t row, size_t column, float sum) {
    const size_t index = column * problem->d_pitch + row;
    float value = problem->alpha * sum;
    if (problem->beta != 0)
        value += problem->beta * load(problem, problem->c, column * problem->c_pitch + row);
    if (problem->bias)
        value += load(problem, problem->bias, row);
    if (problem->wide)
        ((float *)problem->d)[index] = value;
    else if (problem->format == SP_SIM_F16)
        ((uint16_t *)problem->d)[index] = sp_sim_narrow_f16(value);
    else
        ((uint16_t *)problem->d)[index] = sp_sim_narrow_bf16(value);
}

static void compute_tile(const matmul *problem, product *p, size_t row, size_t column) {
    const size_t rows = at_most(problem->m - row, TILE),
                 columns = at_most(problem->n - column, TILE);
    p->m = (int)(rows + 15) / 16;
    p->n = (int)(columns + 15) / 16 * 2;
    memset(sums, 0, sizeof sums);
    for (size_t k = 0; k < problem->k; k += DEPTH) {
        const size_t depth = at_most(problem->k - k, DEPTH);
        copy_tile(a_tile, problem->a, row, rows, k, depth);
        copy_tile(b_tile, problem->b, column, columns, k, depth);
        p->steps = (int)(depth + 15) / 16;
        sim_multiply(p);
    }
    for (size_t j = 0; j < columns; j++)
        for (size_t i = 0; i < rows; i++)
            store(problem, row + i, column + j, *sim_sum(p, (int)i, (int)j));
}

static progress run_matmul(work *base) {
    static product p;
    const matmul *problem = &((matmul_work *)base)->problem;
    /* The library may use all of it, which shows if something else lives there. */
    if (problem->workspace_bytes)
        memset(problem->workspace, SIM_NAN_BYTE, problem->workspace_bytes);
    describe_tiles(&p, problem->format);
    for (size_t column = 0; column < problem->n; column += TILE)
        for (size_t row = 0; row < problem->m; row += TILE)
            compute_tile(problem, &p, row, column);
    return WORK_DONE;
}

cudaError_t sim_submit_matmul(const matmul *problem, cudaStream_t stream) {
    ENTER();
    matmul_work *fresh = sim_work_new(sizeof *fresh, run_matmul);
    if (!fresh)
        return OUT_OF_MEMORY();
    fresh->problem = *problem;
    return sim_submit(stream, &fresh->base);
}
