"""Which layers get which scheme, and what the decoders are then estimated to take."""

import json

from harness import SOURCE, Case, main
from layers import HOPPER, picture, residual_block

NORM = "{name: n, op: rms_norm}"
WAN21 = [SOURCE / "specs/wan21_vae_decoder.yaml", "--gpu=h100"]
WAN22 = [SOURCE / "specs/wan22_vae_decoder.yaml", "--gpu=h200"]
WAN22 += ["-Dframes=189", "-Dheight=720", "-Dwidth=1280"]


class Choice(Case):
    def plan(self, *words):
        return json.loads(self.spgen("plan", "--json", *words).stdout)

    def schemes(self, *words):
        return [step["scheme"] for step in self.plan(*words)["steps"] if step["scheme"]]

    def schemes_of(self, spec, *flags):
        return self.schemes(self.write("model.yaml", spec), *flags)

    def test_only_a_norm_bounds_an_input(self):
        bounded = [
            [NORM],
            ["{name: n, op: group_norm, num_groups: 4}", "gelu", "{op: mul, value: 1.0e-9}"],
            [NORM, "leaky_relu", "{op: pad, padding: {W: 1}, padding_mode: reflect}"],
        ]
        unbounded = [
            [],
            ["tanh"],
            ["{name: n, op: batch_norm}"],
            [NORM, "{op: add, from: [n, x]}"],
            [NORM, "{op: formula, value: exp(x)}"],
        ]
        for before in bounded + unbounded:
            wanted = ["4x4" if before in bounded else "direct"]
            self.assertEqual(self.schemes_of(picture(*before), "--conv=4x4"), wanted, before)

    def test_a_scheme_counts_the_axes_that_have_one_tap(self):
        for kernel, asked, wanted in (
            ("[3, 3, 1]", "4x1x4", "4x1x1"),
            ("[3, 3, 1]", "4x2x1", "4x2x1"),
            ("[3, 1, 3]", "4x1x2", "4x1x2"),
            ("[1, 3, 3]", "4x1x4", "1x1x4"),
            ("[3, 3, 3]", "4x4", "1x4x4"),
        ):
            spec = picture(NORM).replace("NCHW", "NCTHW").replace("7, 9]", "6, 7, 9]")
            spec = spec.replace("conv2d, kernel_size: 3", f"conv3d, kernel_size: {kernel}")
            self.assertEqual(self.schemes_of(spec, f"--conv={asked}"), [wanted], kernel)

    def test_layers_with_eleven_bits_take_only_the_mildest_scheme(self):
        for flags in ["--dtype=f16"], ["--dtype=f32", "--tf32"]:
            self.assertEqual(self.schemes_of(picture(NORM), "--conv=4x4", *flags), ["direct"])
            self.assertIn(self.schemes_of(picture(NORM), "--conv=winograd", *flags)[0], "1x2x1")

    def test_auto_leaves_true_f32_training_and_small_layers(self):
        large = residual_block(256, 41, 240, 416)
        self.assertEqual(self.schemes_of(large), ["4x1x4"] * 2)
        for flag in "--dtype=f32", "--backward", "--conv=direct":
            self.assertEqual(set(self.schemes_of(large, flag)), {"direct"})
        self.assertEqual(self.schemes_of(residual_block(256, 9, 16, 16)), ["direct"] * 2)

    def test_auto_tiles_no_layer_without_a_bias(self):
        large = residual_block(256, 41, 240, 416).replace("true", "true, bias: false", 1)
        self.assertEqual([scheme == "direct" for scheme in self.schemes_of(large)], [True, False])

    def test_a_group_norm_over_a_huge_picture_leaves_too_little_range(self):
        spec = picture("{name: n, op: group_norm, num_groups: 1}", channels=256)
        for size, wanted in (64, "4x4"), (1024, "direct"):
            large = spec.replace("7, 9]", f"{size}, {size}]")
            self.assertEqual(self.schemes_of(large, "--conv=4x4"), [wanted])

    def test_auto_does_not_lose_on_a_short_clip(self):
        """Direct layers skip taps at its start, and a first tile in time is mostly empty."""
        encoder = SOURCE / "specs/wan22_vae_encoder.yaml"
        block = residual_block(1024, 2, 256, 256, top="stream: {axis: T, step: 1}")
        for words in [encoder, "-Dframes=5"], [self.write("model.yaml", block), "--dtype=f16"]:
            auto, direct = (
                self.plan(*words, HOPPER, "--gpu=h100", "--ranks=1", method)["estimate"]["seconds"]
                for method in ("--conv=auto", "--conv=direct")
            )
            self.assertLessEqual(auto, direct, words)

    def test_a_tile_never_delays_a_stream(self):
        by_twos = residual_block(8, 9, 4, 4, top="stream: {axis: T, first: 1, step: 2}")
        self.assertEqual(self.schemes_of(by_twos, "--conv=4x1x4"), ["direct"] * 2)
        self.assertEqual(self.schemes_of(by_twos, "--conv=2x1x4"), ["2x1x4"] * 2)

    def test_no_tile_lies_along_tokens_that_attention_may_hide(self):
        spec = picture(NORM).replace("inputs: {", "inputs: {seen: {axes: NW, shape: [1, 9]}, ")
        spec = spec.replace("op: rms_norm", "op: rms_norm, from: x")
        spec += "  - {op: attention, from: [it, it, it], over: W, key_mask: seen}\n"
        self.assertEqual(self.schemes_of(spec, "--conv=1x4"), ["direct"])
        self.assertEqual(self.schemes_of(spec, "--conv=4x1"), ["4x1"])

    def test_neither_ranks_nor_gpu_nor_weights_change_a_scheme(self):
        def by_layer(*words):
            """A shortcut's place among the steps may follow the exchanges."""
            steps = self.plan(*words)["steps"]
            return sorted((step["layer"], step["scheme"]) for step in steps if step["scheme"])

        wanted = by_layer(*WAN21, "--ranks=1", HOPPER)
        for flags in ["--ranks=2x3", "--chunk-dim=H,W", "--shard-weights"], ["--borrow-weights"]:
            self.assertEqual(by_layer(WAN21[0], "--gpu=a100", *flags), wanted)

    def test_the_decoders_keep_their_budgets(self):
        for words, most_ms, most_gb in (
            ([*WAN21, "--ranks=1"], 320, 6),
            ([*WAN21, "--ranks=8"], 58, 1.6),
            ([*WAN21, "--ranks=1", "--dtype=f32", "--tf32"], 480, 10),
            ([*WAN22, "--ranks=1"], 2200, 15),
            ([*WAN22, "--ranks=8"], 350, 7),
        ):
            plan = self.plan(*words, HOPPER)
            self.assertLess(1e3 * plan["estimate"]["seconds"], most_ms, words)
            self.assertLess(plan["ranks"][0]["memory_bytes"], 1e9 * most_gb, words)

    def test_weights_that_spare_memory_are_gathered_once_a_call_and_scaled_once(self):
        spec = self.write("model.yaml", residual_block(64, 9, 8, 8))

        def counts(method):
            steps = self.plan(spec, "--ranks=2", "--shard-weights", f"--conv={method}")["steps"]
            sent = sum(step["busiest"]["bytes_sent"] for step in steps if step["ops"] == "weight")
            sums = [step for step in steps if step.get("family") == "reduce"]
            return sent, [step["busiest"]["launches"] for step in sums]

        self.assertEqual(counts("4x1x4"), (counts("direct")[0], [1] * 4))

    def test_weights_are_summed_in_vectors_only_if_each_filter_starts_one(self):
        for channels, wanted in (16, True), (13, False):
            spec = self.write("model.yaml", picture(NORM, channels=channels))
            self.spgen(spec, "--conv=4x4", "-o", "out")
            code = (self.folder / "out" / "model.cu").read_text()
            sums = code.split("    sp_f32 *tap_strengths;")[1].split("static const sp_field")[0]
            loads = ("sp_load8_bf16(weight," in sums, "sp_load_bf16(args.weight" in sums)
            self.assertEqual(loads, (wanted, not wanted), channels)

    def test_an_unknown_method_is_refused(self):
        self.refused("plan", "filters.yaml", "--conv=winogard", saying="did you mean 'winograd'")
        self.refused("plan", "filters.yaml", "--conv=3x3", saying="a scheme such as 4x1x4")


if __name__ == "__main__":
    main()
