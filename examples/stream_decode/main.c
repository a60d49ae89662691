/* Decodes a Wan 2.1 latent of any length, a frame of it at a time, into raw RGB video.
 *
 *     mpiexec -n 4 stream_decode vae.safetensors latent.safetensors video.rgb
 *     ffplay -f rawvideo -pixel_format rgb24 -video_size 832x480 video.rgb */
#include <mpi.h>
#include <spgen/comm_mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "wan21_vae_decoder.h"

enum { N, C, T, H, W };
enum { LATENT_PORT, VIDEO_PORT };
enum { MOST_FRAMES = 4 }; /* that one latent frame gives */

/* One call's worth of a port: NCTHW, with as many frames as the call has. */
typedef struct {
    sp_dtype dtype;
    int64_t channels, pixels;
    char *host;
    void *device;
} Chunk;

static void require(bool condition, const char *complaint) {
    if (condition)
        return;
    (void)fprintf(stderr, "stream_decode: %s\n", complaint);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    abort();
}

static void check(sp_status status) {
    require(status == SP_OK, sp_last_error());
}

static void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static size_t chunk_bytes(const Chunk *chunk, int64_t frames) {
    return (size_t)(chunk->channels * frames * chunk->pixels) * sp_dtype_bytes(chunk->dtype);
}

static Chunk chunk_create(int port, int64_t frames) {
    const sp_port *info = &sp_program_signature(wan21_vae_decoder_program())->ports[port];
    Chunk chunk = {info->dtype, info->shape[C], info->shape[H] * info->shape[W], NULL, NULL};
    check_cuda(cudaMallocHost((void **)&chunk.host, chunk_bytes(&chunk, frames)));
    check_cuda(cudaMalloc(&chunk.device, chunk_bytes(&chunk, frames)));
    return chunk;
}

static void chunk_destroy(Chunk *chunk) {
    check_cuda(cudaFreeHost(chunk->host));
    check_cuda(cudaFree(chunk->device));
}

static void upload_frame(Chunk *chunk, const sp_tensor *latent, int64_t frame,
                         cudaStream_t stream) {
    size_t plane_bytes = (size_t)chunk->pixels * sp_dtype_bytes(chunk->dtype);
    for (int64_t c = 0; c < chunk->channels; c++)
        check(sp_tensor_read(latent, (c * latent->shape[T] + frame) * chunk->pixels, chunk->pixels,
                             chunk->dtype, chunk->host + (size_t)c * plane_bytes));
    check_cuda(cudaMemcpyAsync(chunk->device, chunk->host, chunk_bytes(chunk, 1),
                               cudaMemcpyHostToDevice, stream));
}

/* From planes of values in [-1, 1] to interleaved bytes. */
static void write_frames(const Chunk *chunk, int64_t frames, FILE *file) {
    int64_t plane = frames * chunk->pixels, count = chunk->channels * plane;
    float *values = malloc((size_t)count * sizeof *values);
    require(values, "out of memory");
    check(sp_convert(values, SP_F32, chunk->host, chunk->dtype, count));
    for (int64_t pixel = 0; pixel < plane; pixel++)
        for (int64_t c = 0; c < chunk->channels; c++)
            require(putc((int)(127.5F * values[c * plane + pixel] + 128), file) != EOF,
                    "cannot write the video");
    free(values);
}

/* Any length will do, but every other size is fixed when the decoder is generated. */
static void check_latent(const sp_tensor *latent) {
    const int64_t *shape =
        sp_program_signature(wan21_vae_decoder_program())->ports[LATENT_PORT].shape;
    bool fits = latent && latent->dims == W + 1;
    for (int dim = N; dim <= W && fits; dim++)
        fits = dim == T || latent->shape[dim] == shape[dim];
    char complaint[160];
    (void)snprintf(complaint, sizeof complaint,
                   "the file holds no 'latent' of shape [%d, %d, T, %d, %d], which the decoder "
                   "was generated for",
                   (int)shape[N], (int)shape[C], (int)shape[H], (int)shape[W]);
    require(fits, complaint);
    require(shape[N] == 1, "this program decodes one clip at a time; generate it with batch=1");
}

/* `file` is NULL on all ranks but one. */
static void decode(wan21_vae_decoder *model, sp_comm *comm, const sp_tensor *latent, FILE *file) {
    Chunk in = chunk_create(LATENT_PORT, 1), out = chunk_create(VIDEO_PORT, MOST_FRAMES);
    cudaStream_t stream = NULL;
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    for (int64_t frame = 0; frame < latent->shape[T]; frame++) {
        int64_t frames = wan21_vae_decoder_next_video(model);
        upload_frame(&in, latent, frame, stream);
        check(wan21_vae_decoder_step(model, in.device, out.device, stream));
        check_cuda(cudaMemcpyAsync(out.host, out.device, chunk_bytes(&out, frames),
                                   cudaMemcpyDeviceToHost, stream));
        check(sp_comm_synchronize(comm, stream));
        if (file)
            write_frames(&out, frames, file);
    }
    check_cuda(cudaStreamDestroy(stream));
    chunk_destroy(&out);
    chunk_destroy(&in);
}

static void select_gpu(void) {
    MPI_Comm host = MPI_COMM_NULL;
    int rank = 0, gpus = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &rank);
    MPI_Comm_free(&host);
    check_cuda(cudaGetDeviceCount(&gpus));
    check_cuda(cudaSetDevice(rank % gpus));
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    require(count == 4, "usage: stream_decode WEIGHTS LATENT VIDEO");
    select_gpu();
    sp_comm *comm = NULL;
    sp_tensor_file *weights = NULL, *input = NULL;
    wan21_vae_decoder *model = NULL;
    check(sp_comm_from_mpi(&comm, MPI_COMM_WORLD, NULL));
    check(sp_tensor_file_open(&weights, words[1], NULL));
    check(sp_tensor_file_open(&input, words[2], NULL));
    const sp_tensor *latent = sp_tensor_file_find(input, "latent");
    check_latent(latent);
    check(wan21_vae_decoder_create(&model, comm, weights));
    sp_tensor_file_close(weights);

    FILE *file = sp_comm_rank(comm) == 0 ? fopen(words[3], "wb") : NULL;
    require(file || sp_comm_rank(comm) > 0, "cannot open the video");
    decode(model, comm, latent, file);
    require(!file || fclose(file) == 0, "cannot write the video");

    wan21_vae_decoder_destroy(model);
    sp_tensor_file_close(input);
    sp_comm_destroy(comm);
    MPI_Finalize();
    return 0;
}
