/* One pipeline, into which each fault is planted in turn. Every seed must catch it. */
#include "device/tensor_map.h"
#include "harness.h"

#include <spgen/sim.h>

enum { SEEDS = 8, THREADS = 256, STEPS = 6, STAGES = 2 };
enum { A_BYTES = 64 * 32, B_BYTES = 16 * 32, STAGE_BYTES = A_BYTES + B_BYTES };
enum { SHARED_BYTES = STAGES * STAGE_BYTES + 16 * STAGES };

typedef enum {
    NONE,
    NO_INIT,
    NO_INIT_FENCE,
    LOW_COUNT,
    HIGH_COUNT,
    GREEDY,
    BAD_REGISTERS,
    LONELY_SYNC,
    NO_WAIT_FOR_EMPTY,
    FEW_BYTES,
    MANY_BYTES,
    ODD_BYTES,
    LONG_SOURCE,
    NO_COPY_WAIT,
    NO_FENCE,
    EARLY_FENCE,
    PLAIN_COPY,
    EXTRA_STEP,
    NO_WAIT_FOR_FULL,
    WRONG_PARITY,
    NO_BEGIN,
    NO_COMMIT,
    EARLY_RELEASE,
    NO_RELEASE,
    NO_LAST_WAIT,
    EARLY_READ,
    WRITTEN_SUMS,
    LANES_DIFFER,
    WARPS_DIFFER,
    FAR_OPERAND,
    OVERFLOWN_START,
    BAD_SWIZZLE
} fault;

typedef struct {
    const sp_bf16 *ones; /* A_BYTES of them */
    float *out;
    fault fault;
} arguments;

typedef struct {
    unsigned char *shared;
    uint32_t stages, full, empty;
} layout;

SP_DEVICE void copy_a(arguments args, layout at, uint32_t stage) {
    const uint32_t row = stage + 16 * threadIdx.x;
    if (args.fault == PLAIN_COPY)
        sp_copy_async(at.shared + (row - at.stages), args.ones, 16);
    else
        sp_copy_operand(row, args.ones, 16);
    sp_copy_commit();
    if (args.fault == EARLY_FENCE)
        sp_publish_shared();
    if (args.fault != NO_COPY_WAIT)
        sp_copy_wait(0);
    if (args.fault != NO_FENCE && args.fault != EARLY_FENCE)
        sp_publish_shared();
}

SP_DEVICE void produce(arguments args, layout at) {
    const int surplus = args.fault == FEW_BYTES ? -16 : args.fault == MANY_BYTES ? 16 : 0;
    for (uint32_t n = 0; n < STEPS + (args.fault == EXTRA_STEP ? 1U : 0U); n++) {
        const uint32_t stage = at.stages + n % STAGES * STAGE_BYTES,
                       full = at.full + n % STAGES * 8;
        if (args.fault != NO_WAIT_FOR_EMPTY)
            sp_barrier_wait(at.empty + n % STAGES * 8, n / STAGES % 2 ^ 1);
        if (threadIdx.x == 0) {
            sp_barrier_arrive_expecting(full, B_BYTES + surplus);
            sp_copy_bulk(stage + A_BYTES,
                         args.ones + (args.fault == LONG_SOURCE ? A_BYTES / 2 - 8 : 0),
                         B_BYTES - (args.fault == ODD_BYTES ? 8 : 0), full);
        }
        copy_a(args, at, stage);
        sp_barrier_arrive(full);
    }
}

SP_DEVICE uint64_t damaged(uint64_t descriptor, fault planted) {
    switch (planted) {
    case LANES_DIFFER: return descriptor - threadIdx.x % 2;
    case WARPS_DIFFER: return descriptor - threadIdx.x / 32 % 2;
    case FAR_OPERAND: return descriptor + SHARED_BYTES / 16;
    case OVERFLOWN_START: return descriptor + 0x4000;
    case BAD_SWIZZLE: return descriptor | (uint64_t)SP_SWIZZLE_128 << 62;
    default: return descriptor;
    }
}

SP_DEVICE void multiply(float sums[8], uint32_t stage, fault planted) {
    const uint64_t a = sp_descriptor(stage, A_BYTES / 2, 128, SP_SWIZZLE_NONE);
    const uint64_t b = sp_descriptor(stage + A_BYTES, B_BYTES / 2, 128, SP_SWIZZLE_NONE);
    if (planted != NO_BEGIN)
        sp_wgmma_begin();
    sp_wgmma(bf16, 16, sums, a, damaged(b, planted), true, SP_TRANSPOSE_NONE);
    if (planted != NO_COMMIT)
        sp_wgmma_commit();
    if (planted == WRITTEN_SUMS)
        sums[0] += 1;
}

SP_DEVICE void consume(arguments args, layout at) {
    float sums[8] = {0};
    for (uint32_t n = 0; n < STEPS; n++) {
        const uint32_t full = at.full + n % STAGES * 8;
        if (args.fault != NO_WAIT_FOR_FULL)
            sp_barrier_wait(full, args.fault == WRONG_PARITY ? 0 : n / STAGES % 2);
        multiply(sums, at.stages + n % STAGES * STAGE_BYTES, args.fault);
        sp_wgmma_wait(args.fault == EARLY_RELEASE ? 2 : 1);
        if (n && threadIdx.x % 32 == 0 && args.fault != NO_RELEASE)
            sp_barrier_arrive(at.empty + (n - 1) % STAGES * 8);
    }
    const float early = sums[0];
    if (args.fault != NO_LAST_WAIT)
        sp_wgmma_wait(0);
    *args.out = args.fault == EARLY_READ ? early : sums[0];
}

SP_KERNEL(pipeline, arguments, THREADS, 2) {
    SP_SHARED_MEMORY(shared);
    const uint32_t stages = sp_shared_address(shared), full = stages + STAGES * STAGE_BYTES;
    const layout at = {shared, stages, full, full + 8 * STAGES};
    for (uint32_t i = 0; i < STAGES && threadIdx.x == THREADS - 1 && args.fault != NO_INIT; i++) {
        sp_barrier_init(at.full + 8 * i, 129 + (args.fault == HIGH_COUNT));
        sp_barrier_init(at.empty + 8 * i, args.fault == LOW_COUNT ? 1 : 4);
        if (args.fault != NO_INIT_FENCE)
            sp_publish_shared();
    }
    __syncthreads();
    if (sp_warp_index() < 4) {
        sp_give_up_registers(args.fault == BAD_REGISTERS ? 136 : 40);
        produce(args, at);
    } else {
        sp_take_registers(args.fault == GREEDY ? 224 : 216);
        sp_named_sync(3, args.fault == LONELY_SYNC ? 256 : 128);
        consume(args, at);
    }
}

static cudaError_t run_pipeline(fault planted, float *result) {
    sp_bf16 ones[A_BYTES / 2];
    for (int i = 0; i < COUNT(ones); i++)
        sp_store_bf16(&ones[i], 1);
    arguments args = {upload(ones, sizeof ones), allocate(sizeof *result), planted};
    OK(launch(SP_KERNEL_ENTRY(pipeline), 2, THREADS, &args, SHARED_BYTES));
    return cudaMemcpy(result, args.out, sizeof *result, cudaMemcpyDeviceToHost);
}

static void assert_result(fault planted, float wanted) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        float result;
        sp_sim_seed(seed);
        OK(run_pipeline(planted, &result));
        assert_true(result == wanted);
    }
}

/* Where the order decides which symptom comes first, `text` is what all have in common. */
static void assert_caught(fault planted, const char *text) {
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        float result;
        sp_sim_seed(seed);
        const cudaError_t error = run_pipeline(planted, &result);
        if (!error || !strstr(cudaGetErrorString(error), text))
            fail_msg("fault %d, seed %d: %s, expected %s", planted, (int)seed,
                     cudaGetErrorString(error), text);
        OK(cudaDeviceReset());
    }
}

TEST(products_land_only_at_their_wait) {
    assert_result(NONE, 16 * STEPS);
    assert_result(EARLY_READ, 16 * (STEPS - 1));
    assert_caught(NO_LAST_WAIT, "nothing waits for it");
    assert_caught(NO_COMMIT, "nothing waits for it");
    assert_caught(NO_BEGIN, "has no sp_wgmma_begin");
    assert_caught(WRITTEN_SUMS, "sums were written while it was in flight");
}

TEST(a_stage_is_in_use_from_its_wait_to_its_release) {
    assert_caught(EARLY_RELEASE, "released too early");
    assert_caught(WRONG_PARITY, "kernel pipeline");
    assert_caught(LOW_COUNT, "kernel pipeline");
    assert_caught(NO_WAIT_FOR_FULL, "sp_wgmma on line");
    assert_caught(NO_WAIT_FOR_EMPTY, "barrier `full`");
    assert_caught(NO_COPY_WAIT, "a copy that nothing has waited for");
}

TEST(writes_must_be_published) {
    assert_caught(NO_FENCE, "lacks a proxy fence");
    assert_caught(EARLY_FENCE, "lacks a proxy fence");
    assert_caught(NO_INIT_FENCE, "after its sp_barrier_init");
    assert_caught(PLAIN_COPY, "not written by a wrapper");
}

TEST(bytes_must_add_up) {
    assert_caught(FEW_BYTES, "expects 496 bytes, but its copies bring 512");
    assert_caught(MANY_BYTES, "barrier `full` (phase 0 has 129 of 129 arrivals, 512 of 528 bytes)");
    assert_caught(ODD_BYTES, "no positive multiple of 16");
    assert_caught(LONG_SOURCE, "reads outside an allocation");
    assert_caught(EXTRA_STEP, "copies in flight when the block ends");
}

TEST(a_deadlock_names_its_barrier) {
    assert_caught(HIGH_COUNT, "barrier `full` (phase 0 has 129 of 130 arrivals");
    assert_caught(NO_RELEASE, "barrier `at.empty + n % STAGES * 8` (phase 0 has 0 of 4 arrivals");
    assert_caught(LONELY_SYNC, "named barrier 3 (128 of 256 threads)");
    assert_caught(GREEDY, "224 registers a thread");
    assert_caught(BAD_REGISTERS, "128 registers cannot shrink to 136");
    assert_caught(NO_INIT, "is not initialised");
}

TEST(descriptors_are_checked) {
    assert_caught(LANES_DIFFER, "lanes differ");
    assert_caught(WARPS_DIFFER, "warps of warpgroup 1 differ");
    assert_caught(FAR_OPERAND, "is outside the");
    assert_caught(OVERFLOWN_START, "has overflowed");
    assert_caught(BAD_SWIZZLE, "a swizzled operand starts outside");
}

TEST(counters_see_products_and_bulk_copies) {
    float result;
    sp_sim_count(true);
    OK(run_pipeline(NONE, &result));
    sp_sim_count(false);
    int kernels;
    const sp_sim_counters *counted = sp_sim_counted(&kernels);
    assert_int_equal(counted->mma_flops, 2 * STEPS * 2 * 64 * 16 * 16);
    assert_int_equal(counted->wgmma_flops, counted->mma_flops);
    assert_int_equal(counted->wgmma_bytes, 2 * STEPS * STAGE_BYTES);
    assert_int_equal(counted->bulk_bytes, 2 * STEPS * B_BYTES);
    assert_int_equal(counted->copy_bytes, 2 * STEPS * A_BYTES);
}

static sp_boxed_tensor good_tensor(void) {
    return (sp_boxed_tensor){allocate(128 * 8), 2, {64, 8}, {1, 64}, {64, 8}, SP_SWIZZLE_128};
}

TEST(the_drivers_limits_on_tensor_maps_hold) {
    sp_tensor_map map;
    sp_boxed_tensor bad[10];
    for (int i = 0; i < COUNT(bad); i++) {
        bad[i] = good_tensor();
        assert_int_equal(sp_encode_tensor_map(&map, &bad[i]), SP_OK);
    }
    bad[0].data = (const char *)bad[0].data + 8;
    bad[1].dims = 6;
    bad[2].size[1] = 0;
    bad[3].size[1] = (1LL << 32) + 1;
    bad[4].stride[1] = 68;
    bad[5].stride[1] = 1LL << 39;
    bad[6].box[1] = 257;
    bad[7].box[1] = 0;
    bad[8].box[0] = 72;
    bad[9].box[0] = 4;
    for (int i = 0; i < COUNT(bad); i++) {
        assert_int_equal(sp_encode_tensor_map(&map, &bad[i]), SP_ERROR_CUDA);
        assert_non_null(strstr(sp_last_error(), "error 1 "));
    }
}

typedef struct {
    sp_tensor_map map;
    uint32_t offset;
    int dims, at[3];
} box_arguments;

SP_KERNEL(copy_box, box_arguments, 1, 1) {
    SP_SHARED_MEMORY(shared);
    const uint32_t full = sp_shared_address(shared), pattern = (full + 8 + 1023) & ~1023U;
    sp_barrier_init(full, 1);
    sp_publish_shared();
    sp_barrier_arrive_expecting(full, 1024);
    sp_copy_box(pattern + args.offset, &args.map, args.dims, args.at, full);
    sp_barrier_wait(full, 0);
}

static void check_box(box_arguments *args, bool encoded, cudaError_t error, const char *text) {
    const sp_boxed_tensor tensor = good_tensor();
    if (encoded)
        assert_int_equal(sp_encode_tensor_map(&args->map, &tensor), SP_OK);
    OK(launch(SP_KERNEL_ENTRY(copy_box), 1, 1, args, 2560));
    FAILS(cudaDeviceSynchronize(), error, text);
    OK(cudaDeviceReset());
}

TEST(tensor_copies_are_checked) {
    const cudaError_t illegal = cudaErrorIllegalInstruction;
    check_box(&(box_arguments){.dims = 2}, true, cudaSuccess, "");
    check_box(&(box_arguments){.dims = 2}, false, illegal, "needs an encoded map");
    check_box(&(box_arguments){.dims = 3}, true, illegal, "another number of dims");
    check_box(&(box_arguments){.dims = 2, .offset = 128}, true, illegal, "not aligned");
    check_box(&(box_arguments){.dims = 2, .at = {4}}, true, illegal, "does not start at");
    check_box(&(box_arguments){.dims = 2, .offset = 1024}, true, cudaErrorIllegalAddress,
              "outside");
}

TEST(the_number_of_multiprocessors_can_be_set) {
    int count;
    sp_sim_multiprocessors(3);
    OK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    assert_int_equal(count, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(products_land_only_at_their_wait),
        CASE(a_stage_is_in_use_from_its_wait_to_its_release),
        CASE(writes_must_be_published),
        CASE(bytes_must_add_up),
        CASE(a_deadlock_names_its_barrier),
        CASE(descriptors_are_checked),
        CASE(counters_see_products_and_bulk_copies),
        CASE(the_drivers_limits_on_tensor_maps_hold),
        CASE(tensor_copies_are_checked),
        CASE(the_number_of_multiprocessors_can_be_set),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
