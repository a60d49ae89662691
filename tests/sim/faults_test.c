/* Each kernel has a planted fault. Where a switch removes it, the kernel must then be right. */
#include "harness.h"

#include <spgen/device.h>
#include <spgen/sim.h>

enum { SEEDS = 8, THREADS = 64, ROW_BYTES = 16, SHARED_BYTES = THREADS * ROW_BYTES };

typedef struct {
    float *out;
    const float *in;
    int fault; /* 0 for none; for some kernels an offset */
} arguments;

static cudaError_t run(const void *kernel, arguments args, size_t shared_bytes) {
    OK(launch(kernel, 2, THREADS, &args, shared_bytes));
    return cudaDeviceSynchronize();
}

#define RUN(kernel, ...) run(SP_KERNEL_ENTRY(kernel), (arguments){__VA_ARGS__}, SHARED_BYTES)
#define CAUGHT(call, error, text) (FAILS(call, error, text), OK(cudaDeviceReset()))

static float *floats(size_t count) {
    return allocate(count * sizeof(float));
}

static const float *counting(void) {
    float values[2 * THREADS][4];
    for (int i = 0; i < 2 * THREADS; i++)
        values[i][0] = values[i][1] = values[i][2] = values[i][3] = (float)i;
    return upload(values, sizeof values);
}

/* The kernel should give each thread the number of thread ^ `partner`. */
static int wrong_seeds(const void *kernel, int fault, int partner) {
    int wrong = 0;
    const arguments args = {floats(THREADS), counting(), fault};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        sp_sim_seed(seed);
        OK(launch(kernel, 1, THREADS, (void *)&args, SHARED_BYTES));
        float out[THREADS];
        download(out, args.out, sizeof out);
        bool right = true;
        for (int thread = 0; thread < THREADS; thread++)
            right = right && out[thread] == (float)(thread ^ partner);
        wrong += !right;
    }
    return wrong;
}

static void assert_race(const void *kernel, int fault, int partner) {
    assert_int_equal(wrong_seeds(kernel, 0, partner), 0);
    assert_int_equal(wrong_seeds(kernel, fault, partner), SEEDS);
}

SP_KERNEL(swap_warps, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    ((float *)shared)[threadIdx.x] = (float)threadIdx.x;
    if (args.fault)
        __syncwarp();
    else
        __syncthreads();
    args.out[threadIdx.x] = ((float *)shared)[threadIdx.x ^ 32];
}

SP_KERNEL(swap_lanes, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    ((float *)shared)[threadIdx.x] = (float)threadIdx.x;
    if (!args.fault)
        __syncwarp();
    args.out[threadIdx.x] = ((float *)shared)[threadIdx.x ^ 1];
}

TEST(a_missing_barrier_gives_a_wrong_result) {
    assert_race(SP_KERNEL_ENTRY(swap_warps), 1, 32);
    assert_race(SP_KERNEL_ENTRY(swap_lanes), 1, 1);
}

enum { NO_COMMIT = 1, SHORT_WAIT, NO_BARRIER, EARLY_REUSE };

SP_KERNEL(pipeline, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    unsigned char *mine = shared + ROW_BYTES * threadIdx.x;
    sp_copy_async(mine, args.in + 4 * threadIdx.x, 16);
    if (args.fault != NO_COMMIT)
        sp_copy_commit();
    sp_copy_wait(args.fault == SHORT_WAIT ? 1 : 0);
    if (args.fault != NO_BARRIER)
        __syncthreads();
    args.out[threadIdx.x] = ((float *)shared)[4 * (threadIdx.x ^ 32)];
    if (args.fault != EARLY_REUSE)
        __syncthreads();
    sp_copy_async(mine, args.in + 4 * (THREADS + threadIdx.x), 16);
    sp_copy_commit();
    __syncthreads();
    sp_copy_wait(0);
}

TEST(an_async_copy_is_unsafe_from_its_issue_to_its_wait) {
    for (int fault = NO_COMMIT; fault <= EARLY_REUSE; fault++)
        assert_race(SP_KERNEL_ENTRY(pipeline), fault, 32);
}

SP_KERNEL(last_writer, arguments, THREADS, 1) {
    *args.out = (float)(blockIdx.x * THREADS + threadIdx.x);
}

static int last_writer_with(uint64_t seed) {
    float *out = floats(1), writer;
    sp_sim_seed(seed);
    OK(RUN(last_writer, .out = out));
    download(&writer, out, sizeof writer);
    return (int)writer;
}

TEST(the_seed_orders_blocks_warps_and_lanes) {
    int varying = 0;
    for (uint64_t seed = 1; seed < 32; seed++)
        varying |= last_writer_with(seed) ^ last_writer_with(0);
    assert_int_equal(varying, 2 * THREADS - 1);
}

SP_KERNEL(read_fresh, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    if (threadIdx.x != 0)
        return;
    float *out = args.out + 4 * blockIdx.x;
    out[0] = *(float *)shared;
    out[1] = sp_load_f16((const sp_f16 *)args.in);
    out[2] = sp_load_bf16((const sp_bf16 *)args.in);
    out[3] = args.in[1]; /* past the end */
    *(float *)shared = 1;
}

TEST(fresh_memory_and_fences_read_as_nan) {
    float out[8] = {0}, *device = upload(out, sizeof out);
    OK(RUN(read_fresh, .out = device, .in = floats(1)));
    download(out, device, sizeof out);
    for (int i = 0; i < 8; i++)
        assert_true(isnan(out[i]));
}

SP_KERNEL(write_at, arguments, THREADS, 1) {
    args.out[args.fault] = 1;
}

SP_KERNEL(write_shared_at, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    ((float *)shared)[args.fault] = 1;
}

TEST(stray_writes_are_faults) {
    OK(RUN(write_at, floats(10), .fault = 9));
    CAUGHT(RUN(write_at, floats(10), .fault = 10), cudaErrorIllegalAddress,
           "kernel write_at wrote just outside an allocation of 40 bytes");
    CAUGHT(RUN(write_at, floats(10), .fault = -1), cudaErrorIllegalAddress, "just outside");
    CAUGHT(RUN(write_at, floats(10), .fault = 100), cudaErrorIllegalAddress,
           "offset 400 of 40 bytes");
    CAUGHT(RUN(write_at, NULL, .fault = 1), cudaErrorIllegalAddress, "kernel write_at, block (");
    CAUGHT(RUN(write_shared_at, .fault = SHARED_BYTES / 4), cudaErrorIllegalAddress,
           "offset 1024 of 1024 bytes of shared memory");
    CAUGHT(RUN(write_shared_at, .fault = -1), cudaErrorIllegalAddress, "bytes of shared memory");
}

TEST(freed_memory_is_out_of_reach) {
    float *out = floats(10);
    OK(cudaFree(out));
    FAILS(cudaFree(out), cudaErrorInvalidValue, "not a live allocation");
    CAUGHT(RUN(write_at, .out = out), cudaErrorIllegalAddress, "illegal access");
}

TEST(a_fault_sticks_until_a_reset) {
    FAILS(RUN(write_at, floats(1), .fault = 1), cudaErrorIllegalAddress, "write_at");
    void *memory;
    FAILS(cudaMalloc(&memory, 1), cudaErrorIllegalAddress, "write_at");
    FAILS(cudaGetLastError(), cudaErrorIllegalAddress, "write_at");
    FAILS(cudaGetLastError(), cudaErrorIllegalAddress, "write_at");
    OK(cudaDeviceReset());
    assert_race(SP_KERNEL_ENTRY(swap_warps), 1, 32);
}

enum {
    LOAD8,
    STORE8,
    LOAD4,
    STORE2,
    COPY16,
    ASYNC_FROM,
    ASYNC_TO,
    LDMATRIX,
    MMA,
    MMA_STEP,
    ACCESSES
};

/* Makes one access at `offset` bytes from a good address. */
static void access_at(int access, unsigned char *global, unsigned char *shared, int offset) {
    float v[8] = {0}, acc[2][4] = {{0}};
    uint32_t frag[1][4];
    const unsigned char *good = shared, *row = threadIdx.x == 37 ? shared + offset : shared;
    const int none[2] = {0, 0}, steps[2] = {0, offset};
    switch (access) {
    case LOAD8: sp_load8_bf16(v, (sp_bf16 *)(global + offset)); break;
    case STORE8: sp_store8_f16((sp_f16 *)(global + offset), v); break;
    case LOAD4: sp_load4_f32(v, (sp_f32 *)(global + offset)); break;
    case STORE2: sp_store2_f32((sp_f32 *)(global + offset), v); break;
    case COPY16: sp_copy16(global + offset, shared); break;
    case ASYNC_FROM: sp_copy_async(shared, global + offset, 16); break;
    case ASYNC_TO: sp_copy_async(shared + offset, global, 16); break;
    case LDMATRIX: sp_ldmatrix(frag, 1, (const void *[]){row}); break;
    case MMA: sp_mma_shared_f16(acc, 1, 2, &good, &row, none, none, 2); break;
    default: sp_mma_shared_bf16(acc, 1, 2, &good, &good, steps, none, 2); break;
    }
    sp_copy_commit();
    sp_copy_wait(0);
}

SP_KERNEL(wrapped_access, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    access_at(args.fault % ACCESSES, (unsigned char *)args.out, shared, args.fault / ACCESSES);
}

static cudaError_t run_access(int access, int offset) {
    return RUN(wrapped_access, allocate(SHARED_BYTES), .fault = offset * ACCESSES + access);
}

TEST(wrappers_check_alignment_and_bounds) {
    for (int access = 0; access < ACCESSES; access++) {
        OK(run_access(access, SHARED_BYTES - 16));
        CAUGHT(run_access(access, 4), cudaErrorMisalignedAddress, "not aligned");
        CAUGHT(run_access(access, SHARED_BYTES), cudaErrorIllegalAddress, "offset 1024");
    }
}

enum { TWO_BARRIERS, EARLY_RETURN, LONE_SHUFFLE, UNEQUAL_OFFSETS };

SP_KERNEL(diverge, arguments, THREADS, 1) {
    SP_SHARED_MEMORY(shared);
    const int warp = (int)threadIdx.x / 32, offset = (int)threadIdx.x % 2 * 16;
    const unsigned char *row = shared;
    float acc[2][4] = {{0}};
    if (args.fault == TWO_BARRIERS && warp == 0) {
        __syncthreads();
        return;
    }
    if (args.fault == EARLY_RETURN && warp == 1)
        return;
    if (args.fault == LONE_SHUFFLE && threadIdx.x != 5)
        sp_shuffle_xor(0, 1);
    if (args.fault == UNEQUAL_OFFSETS)
        sp_mma_shared_f16(acc, 1, 2, &row, &row, &offset, &offset, 1);
    __syncthreads();
}

TEST(divergence_is_a_fault) {
    CAUGHT(RUN(diverge, .fault = TWO_BARRIERS), cudaErrorIllegalInstruction,
           "another at __syncthreads on line");
    CAUGHT(RUN(diverge, .fault = EARLY_RETURN), cudaErrorIllegalInstruction, "the kernel's end");
    CAUGHT(RUN(diverge, .fault = LONE_SHUFFLE), cudaErrorIllegalInstruction, "sp_shuffle_xor");
    CAUGHT(RUN(diverge, .fault = UNEQUAL_OFFSETS), cudaErrorIllegalInstruction, "lanes differ");
    OK(launch(SP_KERNEL_ENTRY(diverge), 1, 5, &(arguments){.fault = LONE_SHUFFLE}, 0));
    FAILS(cudaDeviceSynchronize(), cudaErrorIllegalInstruction, "needs a whole warp");
}

SP_KERNEL(nothing, arguments, 256, 1) {
}

static cudaError_t launch_nothing(dim3 grid, dim3 block, size_t shared_bytes) {
    return cudaLaunchKernel(SP_KERNEL_ENTRY(nothing), grid, block, (void *[]){&(arguments){0}},
                            shared_bytes, NULL);
}

static cudaError_t allow_shared(int bytes) {
    return cudaFuncSetAttribute(SP_KERNEL_ENTRY(nothing),
                                cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

TEST(launch_limits_hold) {
    const dim3 one = {1, 1, 1};
    const dim3 grids[] = {{0, 1, 1}, {1U << 31, 1, 1}, {1, 65536, 1}, {1, 1, 65536}};
    const dim3 blocks[] = {{0, 1, 1}, {257, 1, 1}, {16, 17, 1}, {1, 1, 65}};
    for (int i = 0; i < COUNT(grids); i++) {
        FAILS(launch_nothing(grids[i], one, 0), cudaErrorInvalidConfiguration, "a grid of");
        FAILS(launch_nothing(one, blocks[i], 0), cudaErrorInvalidConfiguration, "a block of");
    }
    OK(launch_nothing((dim3){1, 65535, 1}, one, 0));
    OK(launch_nothing(one, (dim3){2, 2, 64}, 48 * 1024));
    FAILS(launch_nothing(one, one, 48 * 1024 + 1), cudaErrorInvalidValue, "kernel nothing");
    FAILS(allow_shared(227 * 1024 + 1), cudaErrorInvalidValue, "kernel nothing");
    OK(allow_shared(227 * 1024));
    OK(launch_nothing(one, one, 227 * 1024));
    OK(cudaDeviceSynchronize());
    FAILS(cudaGetLastError(), cudaErrorInvalidValue, "");
    OK(cudaGetLastError());
}

/* Rows are `fault` bytes apart, in global and in shared memory. */
SP_KERNEL(strided, arguments, 32, 1) {
    SP_SHARED_MEMORY(shared);
    const int offset = (int)threadIdx.x * args.fault, steps[3] = {0};
    const unsigned char *row = shared + offset;
    float acc[2][4] = {{0}};
    uint32_t frag[1][4];
    if (threadIdx.x >= 16)
        sp_copy_async(shared + offset, args.in, 0);
    for (int i = 0; i < 2; i++)
        sp_copy_async(shared + offset, args.in + offset / 4, 16);
    sp_copy_commit();
    sp_copy_wait(0);
    __syncwarp();
    sp_ldmatrix(frag, 1, (const void *[]){row});
    sp_mma_shared_bf16(acc, 1, 2, &row, &row, steps, steps, 3);
}

static void check_counters(int pitch, int ways, int sectors) {
    sp_sim_count(true);
    OK(launch(SP_KERNEL_ENTRY(strided), 1, 32, &(arguments){NULL, floats(2048), pitch}, 8192));
    OK(cudaDeviceSynchronize());
    sp_sim_count(false);
    int kernels;
    const sp_sim_counters *counted = sp_sim_counted(&kernels);
    assert_int_equal(kernels, 1);
    assert_string_equal(counted->kernel, "strided");
    assert_int_equal(counted->launches, 1);
    assert_int_equal(counted->copy_bytes, 2 * 32 * 16);
    assert_int_equal(counted->copy_sectors, 2 * sectors);
    assert_int_equal(counted->copy_conflicts, (2 + 2 * 4) * (ways - 1));
    assert_int_equal(counted->ldmatrix_bytes, 7 * 512);
    assert_int_equal(counted->ldmatrix_conflicts, 7 * 4 * (ways - 1));
    assert_int_equal(counted->mma_flops, 3 * 2 * 16 * 16 * 16);
}

TEST(counters_see_conflicts_and_half_used_sectors) {
    check_counters(16, 1, 16);
    check_counters(32, 2, 32);
    check_counters(128, 8, 32);
    check_counters(144, 1, 32);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(a_missing_barrier_gives_a_wrong_result),
        CASE(an_async_copy_is_unsafe_from_its_issue_to_its_wait),
        CASE(the_seed_orders_blocks_warps_and_lanes),
        CASE(fresh_memory_and_fences_read_as_nan),
        CASE(stray_writes_are_faults),
        CASE(freed_memory_is_out_of_reach),
        CASE(a_fault_sticks_until_a_reset),
        CASE(wrappers_check_alignment_and_bounds),
        CASE(divergence_is_a_fault),
        CASE(launch_limits_hold),
        CASE(counters_see_conflicts_and_half_used_sectors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
