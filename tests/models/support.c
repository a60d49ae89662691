#include "support.h"

#include <math.h>
#include <mpi.h>

enum { TIMEOUT_SECONDS = 120, MAX_BLOCKS = 1 << 14 };

static const float CLOSE = 1e-5F;

sp_comm *world;
cudaStream_t stream;

static struct { void *host, *device; } blocks[MAX_BLOCKS];
static int block_count;

int join_world(__attribute__((unused)) void **state) {
    MPI_Init(NULL, NULL);
    assert_ok(sp_comm_create(&world, &(sp_comm_options){.timeout_seconds = TIMEOUT_SECONDS}));
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return 0;
}

int leave_world(__attribute__((unused)) void **state) {
    while (block_count--) {
        free(blocks[block_count].host);
        assert_cuda(cudaFree(blocks[block_count].device));
    }
    assert_cuda(cudaStreamDestroy(stream));
    sp_comm_destroy(world);
    return MPI_Finalize();
}

bool on_any_rank(bool mine) {
    MPI_Allreduce(MPI_IN_PLACE, &mine, 1, MPI_C_BOOL, MPI_LOR, MPI_COMM_WORLD);
    return mine;
}

static void *host_block(int64_t count) {
    void *host = calloc((size_t)count + 1, sizeof(float));
    require(host && block_count < MAX_BLOCKS, "out of memory");
    return blocks[block_count++].host = host;
}

static Values zeros(sp_dtype dtype, int dims, const int64_t *shape) {
    Values made = {.dtype = dtype, .dims = dims, .count = 1};
    for (int dim = 0; dim < dims; dim++)
        made.count *= made.shape[dim] = shape[dim];
    made.values = host_block(made.count);
    return made;
}

static Values filled(Values values, uint64_t seed, float middle, float reach) {
    for (int64_t i = 0; i < values.count; i++)
        values.values[i] = middle + reach * (float)(draw(&seed, 256) - 128) / 128;
    return values;
}

Values random_values(const sp_program *program, int port, uint64_t seed) {
    const sp_port *about = &sp_program_signature(program)->ports[port];
    return filled(zeros(about->dtype, (int)strlen(about->axes), about->shape), seed, 0, 2);
}

Values weight_values(const sp_weight *weight, uint64_t seed) {
    for (const char *letter = weight->key; *letter; letter++)
        seed = seed * 131 + (uint64_t)*letter;
    Values values = zeros(weight->dtype, weight->dims, weight->shape);
    if (weight->dims > 1)
        return filled(values, seed, 0, sqrtf((float)weight->shape[0] / (float)values.count));
    return filled(values, seed, strstr(weight->key, "bias") ? 0 : 1, 0.25F);
}

Values slice_of(Values whole, int dim, int64_t first, int64_t length) {
    int64_t size = whole.shape[dim], inner = 1;
    for (int after = dim + 1; after < whole.dims; after++)
        inner *= whole.shape[after];
    whole.shape[dim] = length;
    Values slice = zeros(whole.dtype, whole.dims, whole.shape);
    for (int64_t i = 0; i < slice.count; i++) {
        int64_t position = first + i / inner % length, outer = i / inner / length;
        slice.values[i] =
            position < size ? whole.values[(outer * size + position) * inner + i % inner] : NAN;
    }
    return slice;
}

sp_tensor_file *seeded_weights(const sp_program *program, uint64_t seed, const char *without) {
    const sp_signature *signature = sp_program_signature(program);
    sp_tensor_file *file = NULL;
    assert_ok(sp_tensor_file_create(&file));
    for (int i = 0; i < signature->weight_count; i++) {
        const sp_weight *weight = &signature->weights[i];
        sp_tensor tensor = {weight->key, SP_F32, weight->dims, {0}, NULL};
        memcpy(tensor.shape, weight->shape, sizeof tensor.shape);
        tensor.data = weight_values(weight, seed).values;
        if (!without || strcmp(weight->key, without) != 0)
            assert_ok(sp_tensor_file_add(file, &tensor));
    }
    return file;
}

sp_model *seeded_model(const sp_program *program, sp_comm *comm, uint64_t seed) {
    sp_tensor_file *weights = seeded_weights(program, seed, NULL);
    sp_model *model = NULL;
    assert_ok(sp_model_create(&model, program, comm, weights));
    sp_tensor_file_close(weights);
    return model;
}

static size_t bytes_of(Values values) {
    return (size_t)values.count * sp_dtype_bytes(values.dtype);
}

Buffer upload(Values values) {
    void *host = host_block(values.count), **device = &blocks[block_count - 1].device;
    assert_ok(sp_convert(host, values.dtype, values.values, SP_F32, values.count));
    assert_cuda(cudaMalloc(device, bytes_of(values)));
    assert_cuda(cudaMemcpyAsync(*device, host, bytes_of(values), cudaMemcpyHostToDevice, stream));
    return (Buffer){values, *device};
}

Buffer blank_like(Values values) {
    return upload(filled(zeros(values.dtype, values.dims, values.shape), 0, NAN, 0));
}

Buffer blank_port(const sp_program *program, int port, const sp_comm *comm) {
    const sp_port *about = &sp_program_signature(program)->ports[port];
    sp_part part = sp_program_part(program, port, sp_comm_rank(comm));
    return blank_like(zeros(about->dtype, (int)strlen(about->axes), part.stored));
}

Values download(Buffer buffer, sp_comm *comm) {
    Values values = zeros(buffer.layout.dtype, buffer.layout.dims, buffer.layout.shape);
    void *host = NULL;
    assert_cuda(cudaMallocHost(&host, bytes_of(values)));
    assert_cuda(
        cudaMemcpyAsync(host, buffer.data, bytes_of(values), cudaMemcpyDeviceToHost, stream));
    assert_ok(sp_comm_synchronize(comm, stream));
    assert_ok(sp_convert(values.values, SP_F32, host, values.dtype, values.count));
    assert_cuda(cudaFreeHost(host));
    return values;
}

Values run_whole(const sp_program *program, sp_comm *comm, Values input) {
    sp_model *model = seeded_model(program, comm, 0);
    Buffer output = blank_port(program, 1, comm);
    assert_ok(sp_model_forward(model, (void *[]){upload(input).data, output.data}, stream));
    Values result = download(output, comm);
    sp_model_destroy(model);
    return result;
}

bool same_bits(Values a, Values b) {
    assert_int_equal(a.count, b.count);
    for (int64_t i = 0; i < a.count; i++)
        if (a.values[i] != b.values[i] || !signbit(a.values[i]) != !signbit(b.values[i]))
            return false;
    return true;
}

void assert_close(Values actual, Values expected) {
    assert_int_equal(actual.count, expected.count);
    float largest = 0;
    for (int64_t i = 0; i < expected.count; i++)
        largest = fmaxf(largest, fabsf(expected.values[i]));
    for (int64_t i = 0; i < expected.count; i++)
        require(fabsf(actual.values[i] - expected.values[i]) <= CLOSE * largest,
                "element %d is %g, not %g", (int)i, actual.values[i], expected.values[i]);
}
