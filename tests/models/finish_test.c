/* A stream that looks ahead, declared for 9 positions. `short_vocoder` and `long_vocoder` are the
 * same spec for 6 and 30, split along the stream's axis so that they compute their clips whole. */
#include "long_vocoder.h"
#include "short_vocoder.h"
#include "support.h"
#include "vocoder.h"

enum { TIME = 1, STEP = 3, OUTPUT = 2 };

typedef struct {
    Values x, output;
    Buffer gain;
    int64_t given, taken;
} Clip;

static Clip make_clip(const sp_program *program) {
    Clip clip = {random_values(program, 0, 1), .gain = upload(random_values(program, 1, 2))};
    Buffer output = blank_port(program, OUTPUT, world);
    sp_model *model = seeded_model(program, world, 0);
    void *ports[] = {upload(clip.x).data, clip.gain.data, output.data};
    assert_ok(sp_model_forward(model, ports, stream));
    clip.output = download(output, world);
    sp_model_destroy(model);
    return clip;
}

static void step(vocoder *model, Clip *clip) {
    Values expected = slice_of(clip->output, TIME, clip->taken, vocoder_next_output(model));
    Buffer x = upload(slice_of(clip->x, TIME, clip->given, STEP)), output = blank_like(expected);
    assert_ok(vocoder_step(model, x.data, clip->gain.data, output.data, stream));
    assert_true(same_bits(download(output, world), expected));
    clip->given += STEP;
    clip->taken += expected.shape[TIME];
}

static void go_to_the_end(vocoder *model, Clip clip) {
    while (clip.given < clip.x.shape[TIME])
        step(model, &clip);
    int64_t rest = vocoder_rest_output(model);
    assert_true(rest > 0 && clip.taken + rest == clip.output.shape[TIME]);
    Values expected = slice_of(clip.output, TIME, clip.taken, rest);
    Buffer output = blank_like(expected);
    assert_ok(vocoder_finish(model, clip.gain.data, output.data, stream));
    assert_true(same_bits(download(output, world), expected));
    assert_int_equal(vocoder_rest_output(model), 0);
}

TEST(it_ends_at_any_length_and_starts_anew) {
    assert_int_equal(sp_program_signature(long_vocoder_program())->calls, 0);
    vocoder *model = seeded_model(vocoder_program(), world, 0);
    go_to_the_end(model, make_clip(long_vocoder_program()));
    go_to_the_end(model, make_clip(short_vocoder_program()));
    go_to_the_end(model, make_clip(vocoder_program()));
    vocoder_destroy(model);
}

TEST(a_stream_too_short_to_reflect_is_refused_and_goes_on) {
    Clip clip = make_clip(short_vocoder_program());
    vocoder *model = seeded_model(vocoder_program(), world, 0);
    assert_ok(vocoder_finish(model, NULL, NULL, stream));
    step(model, &clip);
    assert_fails(vocoder_finish(model, clip.gain.data, NULL, stream), SP_ERROR_ARGUMENT,
                 "need 2 steps, and it has had 1");
    go_to_the_end(model, clip);
    vocoder_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_ends_at_any_length_and_starts_anew),
        cmocka_unit_test(a_stream_too_short_to_reflect_is_refused_and_goes_on),
    };
    return cmocka_run_group_tests(tests, join_world, leave_world);
}
