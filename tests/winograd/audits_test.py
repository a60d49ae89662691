"""Values far below their bound keep their digits, or raise the alarm. No others raise it."""

from harness import Tensor, main
from layers import HOPPER, picture, residual_block
from runs import FILES, Runs, error, scaled

NORM = "{name: n, op: rms_norm}"
LATER_NORM = "  - {name: m, op: rms_norm}\n"
EXACT = ["--dtype=f32", "--conv=direct"]
TF32 = ["--dtype=f32", "--tf32"]
AREA = 7 * 9


def with_scaled(given, key, factor_at):
    return given | {key: scaled(given[key], factor_at)}


def without_biases(given):
    return {k: scaled(x, lambda _: 0) if k.endswith("bias") else x for k, x in given.items()}


class Audits(Runs):
    def test_an_input_far_below_eps_keeps_its_digits(self):
        """The powers lie on both sides of each method's alarm. At the last, f16 has only zeros."""
        for keys, flags, most in (
            ("bias: false", ["--conv=4x4"], 7e-3),
            ("bias: false", ["--conv=1x2", *TF32], 8e-4),
            ("bias: false, stride: 2", ["--conv=winograd", *TF32], 8e-4),
        ):
            given, alarms = self.invent(picture(NORM, "silu", keys=keys)), []
            for power in 26, 28, 30, 32, 34, 36, 90:
                small = with_scaled(given, "x", lambda _, power=power: 2.0**-power)
                result, again = self.attempt(small, *flags)
                self.assertLess(error(result, self.run_on(small, *EXACT)), most, (flags, power))
                alarms.append(again)
            self.assertEqual(alarms, sorted(alarms))
            self.assertEqual((alarms[0], alarms[-1]), (False, True))

    def test_one_filter_may_be_dwarfed_by_its_weight_for_a_dead_channel(self):
        given = with_scaled(self.invent(picture(NORM)), "x", lambda i: i >= AREA)
        given = with_scaled(given, "it.weight", lambda i: 1e12 if i == 5 * 16 * 9 else 1)
        result, again = self.attempt(given, "--conv=4x4")
        self.assertTrue(again)
        filter_ = slice(5 * AREA, 6 * AREA)
        self.assertLess(error(result[filter_], self.run_on(given, *EXACT)[filter_]), 7e-3)

    def assert_part_keeps_its_digits(self, given, inside, flags, most):
        """Whether it took the alarm."""
        result, again = self.attempt(given, *flags)
        got, wanted = (
            [value for i, value in enumerate(values) if inside(i)]
            for values in (result, self.run_on(given, *EXACT))
        )
        self.assertLess(error(got, wanted), most, flags)
        return again

    def test_a_channel_that_dwarfs_the_others_may_be_0_in_most_of_a_line(self):
        given = self.invent(picture(NORM, channels=13))
        given = with_scaled(given, "x", lambda i: i >= AREA or i % 9 == 0)
        for flags, most in (["--conv=4x4"], 7e-3), (["--conv=1x2", *TF32], 8e-4):
            alarms = [
                self.assert_part_keeps_its_digits(
                    with_scaled(given, "n.weight", lambda i, power=power: 1 if i else 2.0**power),
                    lambda i: i % 9 > 3,
                    flags,
                    most,
                )
                for power in (8, 16, 20, 24, 40, 100)
            ]
            self.assertEqual((alarms[0], alarms[-1]), (False, True))

    def test_weights_that_dwarf_the_others_may_meet_only_padding(self):
        """They are the filters' first row, or their last."""
        given = self.invent(picture(NORM))
        for flags, most in (["--conv=1x4"], 7e-3), (["--conv=1x2", *TF32], 8e-4):
            for taps, row in (0, 0), (2, 6):
                alarms = [
                    self.assert_part_keeps_its_digits(
                        with_scaled(
                            given,
                            "it.weight",
                            lambda i, taps=taps, power=power: 2.0 ** (power * (i // 3 % 3 == taps)),
                        ),
                        lambda i, row=row: i // 9 % 7 == row,
                        flags,
                        most,
                    )
                    for power in (8, 16, 20, 24, 40)
                ]
                self.assertEqual((alarms[0], alarms[-1]), (False, True))

    def test_small_weights_keep_their_digits_wherever_they_alone_meet_data(self):
        """One row of the filters is huge. It meets padding, or a row of zeros."""
        for padding, rows, zeros, row in (
            (1, [2.0**40, 0, 1], None, 0),
            (1, [1, 2.0**40, 1], 3, 3),
            (2, [2.0**40, 1, 1], None, 1),
        ):
            given = self.invent(picture(NORM).replace("padding: 1", f"padding: [{padding}, 1]"))
            given = with_scaled(given, "it.weight", lambda i, rows=rows: rows[i // 3 % 3])
            given = with_scaled(given, "x", lambda i, zeros=zeros: i // 9 % 7 != zeros)
            height = 5 + 2 * padding
            self.assert_part_keeps_its_digits(
                given, lambda i, at=(height, row): i // 9 % at[0] == at[1], ["--conv=1x4"], 7e-3
            )

    def test_weights_that_meet_only_padding_may_have_decayed(self):
        """A video's VAE that was trained on pictures has such weights for the earlier frames."""
        given = without_biases(self.invent(residual_block(8, 1, 7, 9, top="")))
        for key in "a.weight", "b.weight":
            given = with_scaled(given, key, lambda i: 1e-20 if i % 27 < 18 else 1)
        self.run_on(given, "--conv=1x4x4")

    def test_filters_without_a_centre_are_audited_too(self):
        given = self.invent(picture(NORM).replace("7, 9]", "3, 20]"))
        given = with_scaled(given, "it.weight", lambda i: i % 9 != 4)
        self.run_on(given, "--conv=4x4")
        given = with_scaled(given, "x", lambda i: 1e-20 if i % 20 > 9 else 1)
        self.assertTrue(self.attempt(given, "--conv=4x4")[1])

    def test_a_part_of_a_line_may_be_too_small(self):
        given = self.invent(picture(NORM, keys="bias: false").replace("7, 9]", "2, 20]"))
        given = with_scaled(given, "x", lambda i: 1e-20 if i % 20 > 9 else 1)
        self.assertTrue(self.attempt(given, "--conv=4x4")[1])

    def test_a_norm_does_not_magnify_the_errors_beside_zeros(self):
        """The first three frames are 0, or else the first three columns."""
        given = self.invent(residual_block(8, 9, 2, 7))
        bare = without_biases(given)
        self.run_on(bare, "--conv=4x1x4")
        self.run_on(with_scaled(bare, "x", lambda _: 0), "--conv=4x1x4")
        for scheme, factor_at in (
            ("--conv=4x1x4", lambda i: i // 14 % 9 > 2),
            ("--conv=1x1x4", lambda i: i % 7 > 2),
        ):
            self.run_on(with_scaled(given, "x", factor_at), scheme)
            for size in 0, 1e-3:
                small = with_scaled(bare, "x", factor_at)
                small["a.bias"] = scaled(given["a.bias"], lambda _, size=size: size)
                self.assertTrue(self.attempt(small, scheme)[1], (scheme, size))

    def test_sparse_filters_drown_beside_fewer_zeros(self):
        """Each filter has one tap. It meets padding, or one black pixel."""
        dense = self.invent(picture(NORM) + LATER_NORM)
        for scheme in "--conv=4x4", "--conv=2x2", "--conv=1x4":
            black = with_scaled(dense, "x", lambda i: i % AREA != 3 * 9 + 5)
            centres = with_scaled(dense, "it.weight", lambda i: i % 9 == 4)
            self.run_on(black, scheme)
            self.run_on(centres, scheme)
            self.assertTrue(self.attempt(centres | {"x": black["x"]}, scheme)[1], scheme)
            corners = with_scaled(dense, "it.weight", lambda i: i % 9 == 0)
            self.assertTrue(self.attempt(corners, scheme)[1], scheme)

    def test_a_shift_drowns_only_along_a_tiled_axis(self):
        """Its one tap reads the frame, the row or the column before."""
        dense = without_biases(self.invent(residual_block(8, 5, 4, 6)))
        for tap, drowns in (13, "4x1x4"), (19, "1x4x1"), (21, "4x1x4"):
            given = with_scaled(dense, "a.weight", lambda i, tap=tap: i % 27 == tap)
            for scheme in "4x1x4", "1x4x1":
                self.assertEqual(self.attempt(given, f"--conv={scheme}")[1], scheme == drowns, tap)

    def test_a_quiet_channel_does_not_vouch_for_a_border(self):
        """Its gain is 0, so it has the same small value everywhere."""
        given = self.invent(picture("{name: n, op: layer_norm}", "silu") + LATER_NORM)
        given = with_scaled(given, "x", lambda i: i % 9 > 2)
        for channel in 0, 11:
            given["n.weight"] = Tensor([16], [float(i != channel) for i in range(16)])
            given["n.bias"] = Tensor([16], [0.01 * (i == channel) for i in range(16)])
            self.assertTrue(self.attempt(given, "--conv=4x4")[1], channel)
            self.run_on(given, "--conv=2x2")

    def test_a_norm_may_be_written_out(self):
        later = (
            "  - {op: formula, value: x * x}\n  - {name: s, op: mean, over: C}\n"
            "  - {op: formula, from: [it, s], value: x * rsqrt(y + 1e-6)}\n"
        )
        given = with_scaled(self.invent(picture(NORM) + later), "x", lambda i: i % 9 > 2)
        self.assertTrue(self.attempt(given, "--conv=4x4")[1])

    def test_most_biases_must_stay_afloat(self):
        """The ReLU clears the channels whose bias is large."""
        given = self.invent(picture(NORM, keys="bias: true") + "  - relu\n" + LATER_NORM)
        given = with_scaled(given, "x", lambda i: i % 9 > 2)
        for count in 1, 8:
            given["it.bias"] = Tensor([16], [-0.5] * count + [0] * (16 - count))
            self.assertTrue(self.attempt(given, "--conv=4x4")[1], count)
        given["it.bias"] = Tensor([16], [0.04, -0.03] * 7 + [1e-3, 0])
        self.assertFalse(
            self.assert_part_keeps_its_digits(given, lambda i: i % 9 < 2, ["--conv=4x4"], 3e-2)
        )

    def test_the_norm_may_come_some_layers_later(self):
        later = "  - relu\n  - {op: upsample, scale_factor: 2}\n" + LATER_NORM
        given = with_scaled(self.invent(picture(NORM) + later), "x", lambda i: i % 9 > 2)
        self.assertTrue(self.attempt(given, "--conv=4x4")[1])

    def test_small_values_keep_their_signs(self):
        """Seven channels in eight are too small for f16, and their weights all have one sign."""
        given = self.invent(picture("{name: n, op: rms_norm, eps: 1}", channels=64))
        given["it.weight"] = given["it.weight"].changed(range(64 * 64 * 9), abs)
        given = with_scaled(given, "x", lambda i: 2.0**-16 if i < 8 * AREA else 1e-20)
        self.assertLess(error(self.run_on(given, "--conv=4x4"), self.run_on(given, *EXACT)), 7e-3)

    def test_ranks_that_split_channels_judge_whole_sums(self):
        given = self.invent(picture("{name: n, op: group_norm, num_groups: 2}", "silu"))
        given["n.bias"] = given["n.bias"].changed(range(8, 16), lambda _: -30)
        given["n.weight"] = given["n.weight"].changed(range(16), lambda _: 1.5)
        for method in ["--conv=4x4"], ["--conv=winograd", *TF32]:
            self.run_on(given, *method, "--ranks=2", "--chunk-dim=C")

    def test_all_ranks_hear_of_small_values_in_one_ranks_last_frames(self):
        given = without_biases(self.invent(residual_block(8, 9, 4, 5)))
        given = with_scaled(given, "x", lambda i: 1e-20 if i // 20 % 9 > 2 and i % 20 > 9 else 1)
        wanted = self.run_on(given, "--conv=direct")
        for flags in ["--chunk-dim=H", HOPPER], ["--chunk-dim=H", "--whole", "--shard-weights"]:
            result, again = self.attempt(given, "--conv=4x1x4", "--ranks=2", *flags)
            self.assertTrue(again and result == wanted, flags)

    def test_check_fails_as_the_generated_code_would(self):
        given = with_scaled(self.invent(picture(NORM)), "x", lambda _: 1e-20)
        self.run_on(given, "--conv=direct")
        words = ["check", "model.yaml", "--on=sim", *FILES, "--reference=result", "--conv=4x4"]
        self.refused(*words, status=3, saying="the conv2d 'it' got values .* --conv direct")

    def test_zeros_lose_nothing(self):
        given = self.invent(picture(NORM, "relu"))
        self.assertFalse(any(self.run_on(with_scaled(given, "x", lambda _: 0), "--conv=4x4")))
        # The first filter reads only a channel that the ReLU always clears.
        given["x"] = given["x"].changed(range(AREA), lambda value: -abs(value))
        given["n.weight"] = given["n.weight"].changed([0], abs)
        given = with_scaled(given, "it.weight", lambda i: i < 9 or i >= 16 * 9)
        self.assertFalse(any(self.run_on(given, "--conv=4x4")[:AREA]))

    def test_a_bias_hides_small_sums(self):
        given = with_scaled(self.invent(picture(NORM, keys="bias: true")), "x", lambda _: 1e-20)
        self.assertLess(error(self.run_on(given, "--conv=4x4"), self.run_on(given, *EXACT)), 4e-3)

    def test_f32_keeps_more_beside_a_bias(self):
        given = with_scaled(self.invent(picture(NORM, keys="bias: true")), "x", lambda _: 1e-13)
        given["it.bias"] = given["it.bias"].changed(range(16), lambda _: 1e-5)
        self.assertTrue(self.attempt(given, "--conv=1x2", *TF32)[1])

    def test_f16_itself_ends_sooner(self):
        given = with_scaled(self.invent(picture(NORM)), "x", lambda _: 2.0**-23)
        given = with_scaled(given, "x", lambda i: i % 9 == 0)
        self.write("model.yaml", picture("{name: n, op: rms_norm, eps: 1}"))
        self.run_on(given, "--conv=1x2", "--dtype=f16")

    def test_a_line_is_judged_whole(self):
        """A filter's only channel is small at both ends of a line too long for one block."""
        spec = picture(NORM, channels=8, keys="bias: false, stride: 2").replace("7, 9]", "1, 1030]")
        given = with_scaled(self.invent(spec), "it.weight", lambda i: i < 9 or i >= 8 * 9)
        given = with_scaled(given, "x", lambda i: 1 if 600 < i < 1000 or i >= 1030 else 1e-20)
        self.assertIn("audit", self.ops("--conv=winograd", *TF32))
        self.run_on(given, "--conv=winograd", *TF32)


if __name__ == "__main__":
    main()
