#include "testing.h"
#include "transport.h"

#ifdef SP_SIMULATOR
#include <spgen/sim.h>
#include <sys/mman.h>
#endif

enum { COPIES = 37, REGION = 1 << 15, ROUNDS = 12 };

static unsigned char source[COPIES][REGION], expected[COPIES][REGION], result[COPIES][REGION];

/* Dims lie in a random order or in row-major order, some with gaps, so that some merge. */
static sp_copy_side random_side(uint64_t *seed, const sp_copy *copy, char *region) {
    sp_copy_side side = {.data = region + draw(seed, 3) / 2 * draw(seed, 5) * copy->element_bytes};
    if (copy->dims > 0 && draw(seed, 3) == 0) {
        side.period = copy->size[0] + draw(seed, 2);
        side.turn = draw(seed, 9);
    }
    int64_t stride = 1, rotation = draw(seed, 3) / 2 * draw(seed, SP_MAX_DIMS);
    for (int i = copy->dims - 1; i >= 0; i--) {
        int d = (i + (int)rotation) % copy->dims;
        side.stride[d] = stride;
        stride *= (d == 0 && side.period ? side.period : copy->size[d]) + (draw(seed, 5) == 0);
    }
    return (stride + 4) * copy->element_bytes <= REGION ? side : (sp_copy_side){0};
}

static sp_copy random_copy(uint64_t *seed, char *from, char *to) {
    for (;;) {
        sp_copy copy = {.dims = (int)draw(seed, SP_MAX_DIMS + 1),
                        .element_bytes = 1 << draw(seed, 5)};
        for (int d = 0; d < copy.dims; d++)
            copy.size[d] = draw(seed, 60) ? (1 + draw(seed, 3)) << draw(seed, 3) / 2 * 3 : 0;
        copy.from = random_side(seed, &copy, from);
        copy.to = random_side(seed, &copy, to);
        if (copy.from.data && copy.to.data)
            return copy;
    }
}

/* In bytes from `base`. */
static int64_t offset_of(const sp_copy *copy, const sp_copy_side *side, int64_t element,
                         const char *base) {
    int64_t offset = 0;
    for (int d = 0; d < copy->dims; element /= copy->size[d++]) {
        int64_t index = element % copy->size[d];
        offset += (d == 0 && side->period ? (index + side->turn) % side->period : index) *
                  side->stride[d];
    }
    return (char *)side->data - base + offset * copy->element_bytes;
}

static void copy_on_host(const sp_copy *copy, const char *from, const char *to) {
    int64_t elements = 1;
    for (int d = 0; d < copy->dims; d++)
        elements *= copy->size[d];
    for (int64_t i = 0; i < elements; i++)
        memcpy((char *)expected + offset_of(copy, &copy->to, i, to),
               (char *)source + offset_of(copy, &copy->from, i, from), (size_t)copy->element_bytes);
}

TEST(random_boxes_match_a_copy_by_elements) {
    uint64_t seed = 1;
    char *from, *to;
    assert_cuda(cudaMalloc((void **)&from, sizeof source));
    assert_cuda(cudaMalloc((void **)&to, sizeof result));
    for (size_t i = 0; i < sizeof source; i++)
        source[i / REGION][i % REGION] = (unsigned char)(1 + draw(&seed, 255));
    assert_cuda(cudaMemcpy(from, source, sizeof source, cudaMemcpyHostToDevice));
    for (int round = 0; round < ROUNDS; round++) {
        sp_copy copies[COPIES];
        memset(expected, 0, sizeof expected);
        for (int i = 0; i < COPIES; i++) {
            copies[i] = random_copy(&seed, from + i * REGION, to + i * REGION);
            copy_on_host(&copies[i], from, to);
        }
        assert_cuda(cudaMemset(to, 0, sizeof result));
        assert_ok(sp_copy_boxes(copies, COPIES, NULL));
        assert_cuda(cudaMemcpy(result, to, sizeof result, cudaMemcpyDeviceToHost));
        assert_true(memcmp(result, expected, sizeof result) == 0);
    }
    cudaFree(from);
    cudaFree(to);
}

TEST(a_senseless_copy_is_refused) {
    sp_copy copy = {.dims = 1, .element_bytes = 3};
    assert_fails(sp_copy_boxes(&copy, 1, NULL), SP_ERROR_ARGUMENT, "element size");
}

#ifdef SP_SIMULATOR
static int64_t launches_for(int count) {
    sp_copy empty[2 * SP_COPIES_PER_LAUNCH + 1];
    for (int i = 0; i < count; i++)
        empty[i] = (sp_copy){.dims = 1, .element_bytes = 4};
    sp_sim_count(true);
    assert_ok(sp_copy_boxes(empty, count, NULL));
    assert_cuda(cudaDeviceSynchronize());
    int kernels;
    const sp_sim_counters *counters = sp_sim_counted(&kernels);
    int64_t launches = kernels ? counters[0].launches : 0;
    sp_sim_count(false);
    return launches;
}

TEST(launches_depend_only_on_the_count) {
    assert_int_equal(launches_for(0), 0);
    assert_int_equal(launches_for(SP_COPIES_PER_LAUNCH), 1);
    assert_int_equal(launches_for(2 * SP_COPIES_PER_LAUNCH + 1), 3);
}

/* The simulator's kernels can read the host's memory, of which only touched pages cost anything. */
TEST(offsets_pass_32_bits) {
    const int64_t far = (INT64_C(1) << 32) + 3;
    char to[3] = {0}, *from = mmap(NULL, 2 * (size_t)far + 1, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(from != MAP_FAILED, "cannot reserve 8 GiB of addresses");
    for (int i = 0; i < 3; i++)
        from[i * far] = (char)('a' + i);
    sp_copy copy = {1, 1, {3}, {from, {far}, .turn = 1, .period = 3}, {.data = to, .stride = {1}}};
    assert_ok(sp_copy_boxes(&copy, 1, NULL));
    assert_cuda(cudaDeviceSynchronize());
    assert_memory_equal(to, "bca", 3);
    munmap(from, 2 * (size_t)far + 1);
}
#endif

int main(void) {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_boxes_match_a_copy_by_elements),
        cmocka_unit_test(a_senseless_copy_is_refused),
#ifdef SP_SIMULATOR
        cmocka_unit_test(launches_depend_only_on_the_count),
        cmocka_unit_test(offsets_pass_32_bits),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
