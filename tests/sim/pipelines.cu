/* A convolution, its weight gradient and attention. Their descriptors, layouts and barriers are
 * those of larger kernels that gave right results on an H100. */
#include "hopper_kernels.h"

enum {
    PATCH_W = CONV_TILE_W + 2,
    SLOTS = (CONV_TILE_H + 2) * PATCH_W,
    PLANE_BYTES = (SLOTS | 1) * 16
};

SP_DEVICE void init_stages(uint32_t full, int writers, uint32_t empty, int readers,
                           uint32_t stages) {
    for (uint32_t i = 0; i < stages; i++) {
        sp_barrier_init(full + 8 * i, writers);
        sp_barrier_init(empty + 8 * i, readers);
    }
}

SP_DEVICE int tiles_w(const conv_args *args) {
    return (args->width + CONV_TILE_W - 1) / CONV_TILE_W;
}

SP_DEVICE int tile_count(const conv_args *args) {
    return (args->height + CONV_TILE_H - 1) / CONV_TILE_H * tiles_w(args);
}

/* The position of (h, w) of a tile, or -1 outside the image. */
SP_DEVICE int position_of(const conv_args *args, int tile, int h, int w) {
    h += tile / tiles_w(args) * CONV_TILE_H;
    w += tile % tiles_w(args) * CONV_TILE_W;
    return h >= 0 && h < args->height && w >= 0 && w < args->width ? h * args->width + w : -1;
}

SP_DEVICE void copy_channels(uint32_t to, const sp_bf16 *from, int position, int pitch) {
    sp_copy_operand(to, from + (position < 0 ? 0 : position * pitch), position < 0 ? 0 : 16);
}

/* The convolution is persistent: a producer warpgroup, and two consumers. */

enum { STAGES = 4, STEPS = CHANNELS / 16, WEIGHT_BYTES = 9 * 2 * FILTERS * 16 };
enum { STAGE_BYTES = 2 * PLANE_BYTES + WEIGHT_BYTES, FULL = STAGES * STAGE_BYTES };
enum { EMPTY = FULL + 8 * STAGES, TURN = EMPTY + 8 * STAGES };

SP_DEVICE int tile_of(int own) {
    return (int)blockIdx.x + own * (int)gridDim.x;
}

/* Each warp fills one stage, so it can wait for its own copies and then publish them. */
SP_DEVICE void produce_patches(const conv_args *args, uint32_t base, int warp) {
    const int lane = (int)threadIdx.x % 32;
    const uint32_t stage = base + (uint32_t)warp * STAGE_BYTES, slot = base + 8 * (uint32_t)warp;
    for (int n = warp; tile_of(n / STEPS) < tile_count(args); n += STAGES) {
        sp_barrier_wait(slot + EMPTY, n / STAGES % 2 ^ 1);
        if (lane == 0) {
            sp_barrier_arrive_expecting(slot + FULL, WEIGHT_BYTES);
            sp_copy_bulk(stage + 2 * PLANE_BYTES, args->y + n % STEPS * WEIGHT_BYTES / 2,
                         WEIGHT_BYTES, slot + FULL);
        }
        for (int i = lane / 2; i < SLOTS; i += 16)
            copy_channels(stage + (uint32_t)(lane % 2 * PLANE_BYTES + i * 16),
                          args->x + n % STEPS * 16 + lane % 2 * 8,
                          position_of(args, tile_of(n / STEPS), i / PATCH_W - 1, i % PATCH_W - 1),
                          CHANNELS);
        sp_copy_commit();
        sp_copy_wait(0);
        sp_publish_shared();
        sp_barrier_arrive(slot + FULL);
    }
}

/* A product covers 8 x 8 positions, and a tap only moves its start. */
SP_DEVICE void multiply_taps(float (*sums)[FILTERS / 2], int first, int products, uint32_t stage) {
    const uint64_t a =
        sp_descriptor(stage + (uint32_t)first * 128, PLANE_BYTES, PATCH_W * 16, SP_SWIZZLE_NONE);
    const uint64_t b = sp_descriptor(stage + 2 * PLANE_BYTES, FILTERS * 16, 128, SP_SWIZZLE_NONE);
    sp_wgmma_begin();
    SP_UNROLL
    for (unsigned tap = 0; tap < 9; tap++) {
        SP_UNROLL
        for (int i = 0; i < products; i++)
            sp_wgmma(bf16, 64, sums[i], a + 8 * (unsigned)i + tap / 3 * PATCH_W + tap % 3,
                     b + tap * 2 * FILTERS, true, SP_TRANSPOSE_NONE);
    }
    sp_wgmma_commit();
}

SP_DEVICE void store_product(const conv_args *args, int tile, int product, const float *sums) {
    const int thread = sp_thread_here() % WARPGROUP;
    SP_UNROLL
    for (int i = 0; i < FILTERS / 4; i++) {
        const int at =
            position_of(args, tile, thread / 32 * 2 + i % 2, product * 8 + thread % 32 / 4);
        if (at >= 0)
            sp_store2_f32(args->out + at * FILTERS + i / 2 * 8 + thread % 4 * 2, sums + 2 * i);
    }
}

SP_DEVICE void consume_patches(const conv_args *args, uint32_t base, int consumer, bool turns) {
    const int products = turns ? 2 : 1, first = turns ? 0 : consumer;
    for (int own = turns ? consumer : 0; tile_of(own) < tile_count(args); own += products) {
        float sums[2][FILTERS / 2] = {{0}};
        sp_pin(sums[0], FILTERS / 2);
        sp_pin(sums[1], FILTERS / 2);
        if (turns)
            sp_barrier_wait(base + TURN + 8 * (uint32_t)consumer, (own / 2 + consumer + 1) % 2);
        uint32_t n = (uint32_t)own * STEPS;
        SP_NO_UNROLL
        for (int step = 0; step < STEPS; step++, n++) {
            sp_barrier_wait(base + FULL + n % STAGES * 8, n / STAGES % 2);
            multiply_taps(sums, first, products, base + n % STAGES * STAGE_BYTES);
            sp_wgmma_wait(1);
            if (step)
                sp_warp_arrive(base + EMPTY + (n - 1) % STAGES * 8);
        }
        if (turns)
            sp_warp_arrive(base + TURN + 8 * (uint32_t)(consumer ^ 1));
        sp_wgmma_wait(0);
        sp_warp_arrive(base + EMPTY + (n - 1) % STAGES * 8);
        SP_UNROLL
        for (int i = 0; i < products; i++) {
            sp_pin(sums[i], FILTERS / 2);
            store_product(args, tile_of(own), first + i, sums[i]);
        }
    }
}

SP_DEVICE void convolve(const conv_args *args, bool turns) {
    SP_SHARED_MEMORY(shared);
    const uint32_t base = sp_shared_address(shared);
    const int warp = sp_warp_index();
    if (threadIdx.x == 0) {
        init_stages(base + FULL, 32 + 1, base + EMPTY, turns ? 4 : 8, STAGES);
        init_stages(base + TURN, 4, base + TURN + 8, 4, 1);
        sp_publish_shared();
    }
    __syncthreads();
    if (warp < 4) {
        sp_give_up_registers(40);
        produce_patches(args, base, warp);
    } else {
        sp_take_registers(232);
        consume_patches(args, base, warp / 4 - 1, turns);
    }
}

SP_KERNEL(convolve_sharing, conv_args, PIPELINE_THREADS, 1) {
    convolve(&args, false);
}

SP_KERNEL(convolve_in_turns, conv_args, PIPELINE_THREADS, 1) {
    convolve(&args, true);
}

/* The weight gradient reads both operands transposed. Each warpgroup has one row of taps. */

enum { POSITIONS = CONV_TILE_H * CONV_TILE_W, GRADIENT_PITCH = (POSITIONS + 1) * 16 };
enum {
    GRADIENT_BYTES = 8 * GRADIENT_PITCH,
    PAIR_BYTES = GRADIENT_BYTES + CHANNELS / 8 * PLANE_BYTES
};

SP_DEVICE void copy_pair(const conv_args *args, uint32_t base, int tile) {
    const uint32_t stage = base + (uint32_t)tile % STAGES * PAIR_BYTES;
    const int plane = (int)threadIdx.x % 8;
    for (int i = (int)threadIdx.x / 8; i < SLOTS && tile < tile_count(args);
         i += PIPELINE_THREADS / 8) {
        if (i < POSITIONS)
            copy_channels(stage + (uint32_t)(plane * GRADIENT_PITCH + i * 16), args->y + plane * 8,
                          position_of(args, tile, i / CONV_TILE_W, i % CONV_TILE_W), FILTERS);
        if (plane < CHANNELS / 8)
            copy_channels(stage + (uint32_t)(GRADIENT_BYTES + plane * PLANE_BYTES + i * 16),
                          args->x + plane * 8,
                          position_of(args, tile, i / PATCH_W - 1, i % PATCH_W - 1), CHANNELS);
    }
    sp_copy_commit();
}

SP_KERNEL(correlate, conv_args, PIPELINE_THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    const uint32_t base = sp_shared_address(shared);
    const int warp = sp_warp_index(), lane = (int)threadIdx.x % 32;
    float sums[3][CHANNELS / 2] = {{0}};
    SP_UNROLL
    for (int tap = 0; tap < 3; tap++)
        sp_pin(sums[tap], CHANNELS / 2);
    copy_pair(&args, base, 0);
    copy_pair(&args, base, 1);
    SP_NO_UNROLL
    for (int tile = 0; tile < tile_count(&args); tile++) {
        sp_copy_wait(1);
        sp_publish_shared();
        __syncthreads();
        const uint32_t stage = base + (uint32_t)tile % STAGES * PAIR_BYTES;
        const uint64_t a = sp_descriptor(stage, 128, GRADIENT_PITCH, SP_SWIZZLE_NONE);
        const uint64_t b = sp_descriptor(stage + GRADIENT_BYTES + (uint32_t)warp / 4 * PATCH_W * 16,
                                         128, PLANE_BYTES, SP_SWIZZLE_NONE);
        sp_wgmma_begin();
        SP_UNROLL
        for (unsigned i = 0; i < 3 * CONV_TILE_H; i++)
            sp_wgmma(bf16, 48, sums[i % 3], a + i / 3 * CONV_TILE_W, b + i / 3 * PATCH_W + i % 3,
                     true, SP_TRANSPOSE_BOTH);
        sp_wgmma_commit();
        copy_pair(&args, base, tile + 2);
        sp_wgmma_wait(1);
    }
    sp_wgmma_wait(0);
    SP_UNROLL
    for (int tap = 0; tap < 3; tap++) {
        sp_pin(sums[tap], CHANNELS / 2);
        float *const row =
            args.out + ((warp / 4 * 3 + tap) * FILTERS + warp % 4 * 16 + lane / 4) * CHANNELS;
        SP_UNROLL
        for (int i = 0; i < CHANNELS / 4; i++)
            sp_store2_f32(row + i % 2 * 8 * CHANNELS + i / 2 * 8 + lane % 4 * 2, sums[tap] + 2 * i);
    }
}

/* Attention. Tiles are swizzled panels of 64 channels, and keys and values share the stages. The
 * inputs are small, so the softmax keeps no maximum. */

enum { QUERY_BYTES = QUERIES * HEAD * 2, KEY_BYTES = KEYS * HEAD * 2 };

typedef struct {
    uint32_t queries, tiles, full, empty, queries_full;
    bool mapped;
} tile_stages;

SP_DEVICE void copy_tile(const attention_args *args, bool mapped, int tensor, int first, int rows,
                         uint32_t to, uint32_t barrier) {
    if (mapped) {
        sp_barrier_arrive_expecting(barrier, rows * HEAD * 2);
        for (int panel = 0; panel < HEAD / 64; panel++) {
            const int at[2] = {panel * 64, first};
            sp_copy_box(to + (uint32_t)(panel * rows * 128), &args->maps[tensor], 2, at, barrier);
        }
        return;
    }
    const int chunk = (int)threadIdx.x % 8, panel = (int)threadIdx.x / 8 % 2;
    SP_NO_UNROLL
    for (int row = (int)threadIdx.x / 16; row < rows; row += 8)
        copy_channels(to + (uint32_t)((panel * rows + row) * 128 + (chunk ^ row % 8) * 16),
                      args->tensors[tensor] + panel * 64 + chunk * 8,
                      first + row < args->tokens ? first + row : -1, HEAD);
    sp_copy_arrive(barrier);
}

SP_DEVICE uint32_t await_tile(tile_stages stages, uint32_t n) {
    sp_barrier_wait(stages.full + n % STAGES * 8, n / STAGES % 2);
    if (!stages.mapped)
        sp_publish_shared();
    return stages.tiles + n % STAGES * KEY_BYTES;
}

SP_DEVICE void start_scores(float *scores, uint32_t queries, uint32_t keys) {
    const uint64_t a = sp_descriptor(queries, 16, 1024, SP_SWIZZLE_128);
    const uint64_t b = sp_descriptor(keys, 16, 1024, SP_SWIZZLE_128);
    sp_wgmma_begin();
    SP_UNROLL
    for (unsigned k = 0; k < HEAD / 16; k++)
        sp_wgmma(bf16, 64, scores, a + k / 4 * QUERIES * 8 + k % 4 * 2,
                 b + k / 4 * KEYS * 8 + k % 4 * 2, k, SP_TRANSPOSE_NONE);
    sp_wgmma_commit();
}

SP_DEVICE void start_weighing(float *sums, uint32_t *weights, uint32_t values) {
    const uint64_t b = sp_descriptor(values, KEYS * 128, 1024, SP_SWIZZLE_128);
    sp_pin_pairs(weights, KEYS / 4);
    sp_wgmma_begin();
    SP_UNROLL
    for (unsigned k = 0; k < KEYS / 16; k++)
        sp_wgmma_held(bf16, 128, sums, weights + 4 * k, b + k * 128, true, SP_TRANSPOSE_B);
    sp_wgmma_commit();
}

SP_DEVICE void weigh(uint32_t *weights, float totals[2], float *scores, int keys) {
    sp_pin(scores, KEYS / 2);
    SP_UNROLL
    for (int i = 0; i < KEYS / 2; i++) {
        const int key = i / 4 * 8 + (int)threadIdx.x % 4 * 2 + i % 2;
        scores[i] = key < keys ? sp_exp2(scores[i]) : 0;
        totals[i / 2 % 2] += scores[i];
    }
    SP_UNROLL
    for (int i = 0; i < KEYS / 4; i++)
        weights[i] = sp_pack_bf16(scores[2 * i], scores[2 * i + 1]);
}

/* Named barriers make the two consumers take turns at starting their scores. */
SP_DEVICE void consume_keys(const attention_args *args, tile_stages stages, int warp) {
    const int consumer = warp / 4, lane = (int)threadIdx.x % 32;
    float sums[HEAD / 2] = {0}, scores[KEYS / 2] = {0}, totals[2] = {0};
    uint32_t weights[KEYS / 4];
    sp_pin(sums, HEAD / 2);
    sp_pin(scores, KEYS / 2);
    if (consumer == 1)
        sp_named_arrive(1, 2 * WARPGROUP);
    sp_barrier_wait(stages.queries_full, 0);
    SP_NO_UNROLL
    for (uint32_t n = 0; (int)n / 2 * KEYS < args->tokens; n += 2) {
        const uint32_t keys = await_tile(stages, n);
        sp_named_sync(1 + consumer, 2 * WARPGROUP);
        start_scores(scores, stages.queries + (uint32_t)consumer * 64 * 128, keys);
        sp_named_arrive(2 - consumer, 2 * WARPGROUP);
        sp_wgmma_wait(0);
        sp_warp_arrive(stages.empty + n % STAGES * 8);
        weigh(weights, totals, scores, args->tokens - (int)n / 2 * KEYS);
        start_weighing(sums, weights, await_tile(stages, n + 1));
        sp_wgmma_wait(0);
        sp_warp_arrive(stages.empty + (n + 1) % STAGES * 8);
    }
    sp_pin(sums, HEAD / 2);
    SP_UNROLL
    for (int half = 0; half < 2; half++) {
        const int query = (int)blockIdx.x * QUERIES + warp * 16 + half * 8 + lane / 4;
        totals[half] += sp_shuffle_xor(totals[half], 1);
        totals[half] += sp_shuffle_xor(totals[half], 2);
        SP_UNROLL
        for (int i = 0; i < HEAD / 4; i++)
            if (query < args->tokens)
                args->out[query * HEAD + i / 2 * 8 + lane % 4 * 2 + i % 2] =
                    sp_fast_divide(sums[i / 2 * 4 + half * 2 + i % 2], totals[half]);
    }
}

SP_DEVICE void attend(const attention_args *args, bool mapped) {
    SP_SHARED_MEMORY(shared);
    const uint32_t queries = first_pattern(shared),
                   full = queries + QUERY_BYTES + STAGES * KEY_BYTES;
    const tile_stages stages = {queries,           queries + QUERY_BYTES, full,
                                full + 8 * STAGES, full + 16 * STAGES,    mapped};
    const int warp = sp_warp_index();
    if (threadIdx.x == 0) {
        init_stages(stages.full, mapped ? 1 : WARPGROUP, stages.empty, 8, STAGES);
        sp_barrier_init(stages.queries_full, mapped ? 1 : WARPGROUP);
        sp_publish_shared();
    }
    __syncthreads();
    if (warp < 4) {
        sp_give_up_registers(40);
        if (mapped && threadIdx.x)
            return;
        copy_tile(args, mapped, 0, (int)blockIdx.x * QUERIES, QUERIES, queries,
                  stages.queries_full);
        for (uint32_t n = 0; (int)n / 2 * KEYS < args->tokens; n++) {
            sp_barrier_wait(stages.empty + n % STAGES * 8, n / STAGES % 2 ^ 1);
            copy_tile(args, mapped, 1 + (int)n % 2, (int)n / 2 * KEYS, KEYS,
                      stages.tiles + n % STAGES * KEY_BYTES, stages.full + n % STAGES * 8);
        }
        sp_copy_commit();
        sp_copy_wait(0);
    } else {
        sp_take_registers(232);
        consume_keys(args, stages, warp - 4);
    }
}

SP_KERNEL(attend_copying, attention_args, PIPELINE_THREADS, 1) {
    attend(&args, false);
}

SP_KERNEL(attend_mapped, attention_args, PIPELINE_THREADS, 1) {
    attend(&args, true);
}

const pipeline_entries pipelines = {
    {SP_KERNEL_ENTRY(convolve_sharing), SP_KERNEL_ENTRY(convolve_in_turns)},
    SP_KERNEL_ENTRY(correlate),
    {SP_KERNEL_ENTRY(attend_copying), SP_KERNEL_ENTRY(attend_mapped)},
};
