"""Winograd's transforms and narrowed operands, in the simulator."""

from harness import main
from layers import HOPPER, picture, residual_block
from runs import Runs, error, scaled

LAYER_NORM = "{name: n, op: layer_norm}"
CHANNELS = 16


def by_channel(result):
    size = len(result) // CHANNELS
    return [result[first : first + size] for first in range(0, len(result), size)]


class Results(Runs):
    def test_a_pass_between_products_gives_the_bits_of_two_passes(self):
        given = self.invent(residual_block(136, 9, 1, 37))
        joined = "output transform + rms_norm + silu + input transform"
        scheme = "--conv=4x1x4"
        apart = [scheme, "--ranks=2", "--chunk-dim=W", HOPPER]
        self.assertIn(joined, self.ops(scheme))
        self.assertNotIn(joined, self.ops(*apart))
        result = self.run_on(given, scheme)
        self.assertTrue(result == self.run_on(given, *apart))
        self.assertLess(error(result, self.run_on(given, "--conv=direct")), 6e-3)

    def test_a_stream_keeps_the_scales_of_sharded_weights(self):
        given = self.invent(residual_block(8, 9, 2, 5))
        wanted = self.run_on(given, "--conv=4x1x4")
        self.assertTrue(
            wanted == self.run_on(given, "--conv=4x1x4", "--ranks=2", "--shard-weights")
        )

    def test_padding_may_wrap_around_within_one_tile(self):
        spec = picture("{name: n, op: rms_norm}", keys="padding_mode: circular")
        given = self.invent(spec.replace("7, 9]", "3, 4]"))
        self.assertIn("rms_norm + input transform", self.ops("--conv=1x4"))
        wanted = self.run_on(given, "--conv=direct")
        self.assertLess(error(self.run_on(given, "--conv=1x4"), wanted), 6e-3)

    def test_an_output_transform_adds_the_shortcut(self):
        """Over one picture, whose taps in time are added up before they are transformed."""
        spec = residual_block(24, 1, 6, 7, top="").replace("true", "true, padding_mode: replicate")
        spec = spec.replace(
            "  - {op: add, from: [b, x]}",
            "  - {name: short, op: conv3d, from: x, kernel_size: 1}\n"
            "  - {op: add, from: [b, short]}\n  - {name: n3, op: rms_norm}",
        )
        given = self.invent(spec)
        self.assertIn("output transform + add + rms_norm + output", self.ops("--conv=4x4"))
        result = self.run_on(given, "--conv=4x4", "--ranks=2")
        self.assertLess(error(result, self.run_on(given, "--dtype=f32", "--conv=direct")), 1e-2)

    def test_each_channel_keeps_its_digits_at_any_magnitude(self):
        """Gains span 2^96, and the weights undo that. Filters span 2^90, and one is all zeros."""
        given = self.invent(picture(LAYER_NORM, "relu"))

        def gain(channel):
            return 2.0 ** (6 * (channel % CHANNELS) - 48)

        def size(filter_):
            return 2.0 ** (6 * filter_ - 50) if filter_ else 0

        given["n.weight"] = scaled(given["n.weight"], gain)
        given["n.bias"] = scaled(given["n.bias"], gain)
        given["it.weight"] = scaled(
            given["it.weight"], lambda i: size(i // (9 * CHANNELS)) / gain(i // 9)
        )
        wanted = by_channel(self.run_on(given, "--dtype=f32"))
        for flags, op, most in (
            (["--conv=4x4"], "conv2d by 4x4", 8e-3),
            (["--conv=1x2", "--dtype=f32", "--tf32"], "conv2d by 1x2", 6e-4),
        ):
            self.assertIn(op, self.ops(*flags))
            got = by_channel(self.run_on(given, *flags))
            self.assertFalse(any(got[0]))
            self.assertLess(max(map(error, got[1:], wanted[1:])), most)

    def test_values_that_reach_every_bound_do_not_overflow(self):
        """One channel holds each row's whole length, and all signs agree."""
        given = self.invent(picture("{name: n, op: rms_norm, affine: false}"))
        weight = given["it.weight"]
        given["it.weight"] = weight._replace(
            values=[0.111 * (i // 9 % CHANNELS == 0) for i in range(len(weight.values))]
        )
        given["x"] = scaled(given["x"], lambda i: 1e6 * (i < 7 * 9)).changed(range(7 * 9), abs)
        wanted = self.run_on(given, "--dtype=f32")
        self.assertLess(error(self.run_on(given, "--conv=4x4"), wanted), 8e-3)

    def test_operands_in_f16_are_as_accurate_as_in_tf32(self):
        spec = picture(LAYER_NORM, "silu", keys="stride: 2")
        given = self.invent(spec)
        wanted = self.run_on(given, "--dtype=f32")
        tf32 = ["--dtype=f32", "--tf32"]
        self.assertIn("conv2d in f16 + output", self.ops(*tf32, "--conv=winograd"))
        narrowed = error(self.run_on(given, *tf32, "--conv=winograd"), wanted)
        self.assertLess(narrowed, 1.05 * error(self.run_on(given, *tf32), wanted))


if __name__ == "__main__":
    main()
