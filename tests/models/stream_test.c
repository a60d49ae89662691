/* A narrow Wan decoder on two ranks, chunk by chunk. The same spec is generated for 9 frames as
 * `decoder`, for 29 as `long_decoder` and for one as `still_decoder`. */
#include "decoder.h"
#include "long_decoder.h"
#include "still_decoder.h"
#include "support.h"

#include <spgen/sim.h>

enum { TIME = 2, DECLARED_CHUNKS = 3, LONG_CHUNKS = 8 };

/* A long latent with its video, and how far a decoder has come through them. */
typedef struct {
    Values latent, video;
    int64_t chunks, frames;
} Clip;

static Clip first_clip, second_clip;

static Clip make_clip(uint64_t seed) {
    Values latent = random_values(long_decoder_program(), 0, seed);
    return (Clip){.latent = latent, .video = run_whole(long_decoder_program(), world, latent)};
}

static int set_up(void **state) {
    join_world(state);
    first_clip = make_clip(1);
    second_clip = make_clip(2);
    return 0;
}

static decoder *create_decoder(void) {
    sp_tensor_file *weights = seeded_weights(decoder_program(), 0, NULL);
    decoder *model = NULL;
    assert_ok(decoder_create(&model, world, weights));
    sp_tensor_file_close(weights);
    return model;
}

typedef struct {
    Buffer latent, video;
    Values expected;
} Chunk;

static Chunk next_chunk(const decoder *model, Clip *clip) {
    int64_t frames = decoder_next_video(model);
    assert_int_equal(decoder_next_latent(model), 1);
    assert_int_equal(frames, clip->chunks ? 4 : 1);
    Values expected = slice_of(clip->video, TIME, clip->frames, frames);
    clip->frames += frames;
    return (Chunk){upload(slice_of(clip->latent, TIME, clip->chunks++, 1)), blank_like(expected),
                   expected};
}

static void enqueue(decoder *model, Chunk chunk) {
    assert_ok(decoder_step(model, chunk.latent.data, chunk.video.data, stream));
}

static void assert_decoded(Chunk chunk) {
    assert_true(same_bits(download(chunk.video, world), chunk.expected));
}

static void decode(decoder *model, Clip clip, int chunks) {
    for (int i = 0; i < chunks; i++) {
        Chunk chunk = next_chunk(model, &clip);
        enqueue(model, chunk);
        assert_decoded(chunk);
    }
}

TEST(goes_past_its_declared_length) {
    assert_int_equal(sp_program_signature(decoder_program())->calls, DECLARED_CHUNKS);
    assert_false(same_bits(first_clip.video, second_clip.video));
    decoder *model = create_decoder();
    decode(model, first_clip, LONG_CHUNKS);
    decoder_destroy(model);
}

TEST(a_reset_forgets_the_frames_before) {
    decoder *model = create_decoder();
    decode(model, first_clip, 2);
    decoder_reset(model);
    decode(model, second_clip, DECLARED_CHUNKS + 2);
    decoder_reset(model);
    decode(model, first_clip, 2);
    decoder_destroy(model);
}

TEST(two_instances_take_turns) {
    decoder *models[] = {create_decoder(), create_decoder()};
    Clip clips[] = {first_clip, second_clip};
    enqueue(models[0], next_chunk(models[0], &clips[0])); /* so that one is ahead */
    for (int turn = 0; turn < DECLARED_CHUNKS + 1; turn++) {
        Chunk chunks[] = {next_chunk(models[0], &clips[0]), next_chunk(models[1], &clips[1])};
        enqueue(models[0], chunks[0]);
        enqueue(models[1], chunks[1]);
        assert_decoded(chunks[0]);
        assert_decoded(chunks[1]);
    }
    decoder_destroy(models[0]);
    decoder_destroy(models[1]);
}

static size_t memory_of(const sp_program *program) {
    size_t before = sp_sim_allocated_bytes();
    sp_model *model = seeded_model(program, world, 0);
    size_t bytes = sp_sim_allocated_bytes() - before;
    assert_int_equal(bytes, sp_model_stats(model).memory_bytes);
    sp_model_destroy(model);
    assert_int_equal(sp_sim_allocated_bytes(), before);
    return bytes;
}

TEST(memory_does_not_depend_on_the_frames) {
    assert_int_equal(memory_of(decoder_program()), memory_of(long_decoder_program()));
    decoder *model = create_decoder();
    Clip clip = first_clip;
    for (int i = 0; i < DECLARED_CHUNKS + 2; i++) {
        Chunk chunk = next_chunk(model, &clip);
        size_t before = sp_sim_allocated_bytes();
        enqueue(model, chunk);
        assert_decoded(chunk);
        assert_int_equal(sp_sim_allocated_bytes(), before);
    }
    decoder_destroy(model);
}

TEST(a_decoder_of_one_frame_refuses_a_second) {
    still_decoder *model = seeded_model(still_decoder_program(), world, 0);
    Values expected = slice_of(first_clip.video, TIME, 0, 1);
    const void *latent = upload(slice_of(first_clip.latent, TIME, 0, 1)).data;
    for (int pass = 0; pass < 2; pass++) {
        Buffer video = blank_like(expected);
        assert_ok(still_decoder_step(model, latent, video.data, stream));
        assert_fails(still_decoder_step(model, latent, video.data, stream), SP_ERROR_ARGUMENT,
                     "cannot go past its declared length");
        assert_true(same_bits(download(video, world), expected));
        still_decoder_reset(model);
    }
    still_decoder_destroy(model);
}

static Values declared_latent(Clip clip) {
    return slice_of(clip.latent, TIME, 0, DECLARED_CHUNKS);
}

static Values declared_video(Clip clip) {
    return slice_of(clip.video, TIME, 0, 4 * DECLARED_CHUNKS - 3);
}

TEST(a_captured_pass_replays_on_new_input) {
    decoder *model = create_decoder();
    Buffer latent = blank_like(declared_latent(first_clip));
    Buffer video = blank_like(declared_video(first_clip));
    cudaGraph_t graph = NULL;
    cudaGraphExec_t pass = NULL;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_ok(decoder_forward(model, latent.data, video.data, stream));
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiateWithFlags(&pass, graph, 0));

    const Clip clips[] = {first_clip, second_clip};
    size_t bytes = (size_t)latent.layout.count * sp_dtype_bytes(latent.layout.dtype);
    for (int i = 0; i < COUNT(clips); i++) {
        const void *fresh = upload(declared_latent(clips[i])).data;
        assert_cuda(cudaMemcpyAsync(latent.data, fresh, bytes, cudaMemcpyDeviceToDevice, stream));
        assert_cuda(cudaGraphLaunch(pass, stream));
        assert_true(same_bits(download(video, world), declared_video(clips[i])));
    }
    assert_cuda(cudaGraphExecDestroy(pass));
    assert_cuda(cudaGraphDestroy(graph));
    decoder_destroy(model);
}

TEST(any_order_of_the_streams_gives_the_same_bits) {
    enum { SEEDS = 8 };
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        sp_sim_seed(seed);
        Values video = run_whole(decoder_program(), world, declared_latent(first_clip));
        assert_true(same_bits(video, declared_video(first_clip)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(goes_past_its_declared_length),
        cmocka_unit_test(a_reset_forgets_the_frames_before),
        cmocka_unit_test(two_instances_take_turns),
        cmocka_unit_test(memory_does_not_depend_on_the_frames),
        cmocka_unit_test(a_decoder_of_one_frame_refuses_a_second),
        cmocka_unit_test(a_captured_pass_replays_on_new_input),
        cmocka_unit_test(any_order_of_the_streams_gives_the_same_bits),
    };
    return cmocka_run_group_tests(tests, set_up, leave_world);
}
