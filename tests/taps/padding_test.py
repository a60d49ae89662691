"""Taps that meet only padding: they are not computed, and no bit changes."""

import json
import math
import random

from harness import SOURCE, Case, Tensor, load, main, small_integers

HOPPER, AMPERE = "--arch=sm_90a", "--arch=sm_80"
STREAM = "stream: {axis: T, first: 1, step: 1}"
CHANNELS = 24
COUNTS = ("launches", "flops")

# With one slow multiprocessor, even a small frame is worth a launch of its own.
SLOW_GPU = ("--gpu=0.001,1000", "--multiprocessors=1")


def noise(shape, seed):
    """Of many magnitudes, so that the order of a sum shows in its bits."""
    dice = random.Random(seed)
    count = math.prod(shape)
    return Tensor(shape, [dice.uniform(-1, 1) / 4 ** dice.randrange(5) for _ in range(count)])


def clip(frames, padding, top, size):
    return (
        f"inputs: {{x: {{axes: TNHWC, shape: [{frames}, 1, {size}, {size}, {CHANNELS}]}}}}\n{top}\n"
        f"layers: [{{name: a, op: conv3d, kernel_size: 3, padding: [{padding}, 1, 1]}}]\n"
    )


class Padding(Case):
    def plan(self, *words):
        return json.loads(self.spgen("plan", *words, "--json").stdout)

    def run_given(self, *flags):
        """The flops of all ranks, which must be as planned, and what the tensor cores did."""
        files = ["--weights=given", "--input=given", "--output=result", "--stats=stats"]
        log = self.write("counters", "")
        self.spgen("run", "model.yaml", "--on=sim", *files, *flags, env={"SPGEN_SIM_COUNTERS": log})
        counted = json.loads((self.folder / "stats").read_text())["ranks"]
        planned = self.plan("model.yaml", *flags)["ranks"]
        for key in COUNTS:
            self.assertEqual([r[key] for r in counted], [r[key] for r in planned], key)
        multiplied = sum(json.loads(line)["mma_flops"] for line in log.read_text().splitlines())
        return sum(rank["flops"] for rank in counted), multiplied

    def run_on(self, spec, x, flags):
        self.write("model.yaml", spec)
        weights = self.plan("model.yaml")["weights"]
        self.write("given", {w["key"]: noise(w["shape"], w["key"]) for w in weights} | {"x": x})
        flops, multiplied = self.run_given(*flags)
        return load(self.folder / "result")["output"].values, flops, multiplied

    def assert_taps(self, wanted, frames, padding, *flags, top="", ranks=1, size=3):
        """Against the same layer on a clip that has the frames of zeros in it, and no padding."""
        x = noise([frames, 1, size, size, CHANNELS], "x")
        before, after = ([0.0] * (count * len(x.values) // frames) for count in padding)
        length = frames + sum(padding)
        padded = Tensor([length, *x.shape[1:]], before + x.values + after)
        got, flops, multiplied = self.run_on(
            clip(frames, list(padding), top, size), x, [*flags, f"--ranks={ranks}"]
        )
        full, all_flops, all_multiplied = self.run_on(clip(length, 0, "", size), padded, flags)
        self.assertEqual(got, full)
        self.assertEqual(flops * 3 * (length - 2), all_flops * wanted)
        return multiplied / all_multiplied if all_multiplied else None

    def test_a_picture_takes_a_third(self):
        for flags in ([HOPPER, "--dtype=bf16"], [AMPERE, "--dtype=f16"]):
            self.assertAlmostEqual(self.assert_taps(1, 1, (2, 0), *flags), 1 / 3)

    def test_a_stream_starts_with_fewer_taps(self):
        top = f"{STREAM}\nparallel: {{chunk_dim: H}}"
        for flags in ([HOPPER, "--dtype=bf16"], [AMPERE, "--dtype=f32"]):
            self.assert_taps(1 + 2 + 3 + 3, 4, (2, 0), *flags, top=top, ranks=2)

    def test_winograds_products_skip_too(self):
        """A frame of zeros stays one after the norm, and gives products of 0."""
        x = noise([3, 1, 4, 4, CHANNELS], "x")
        padded = Tensor([5, *x.shape[1:]], [0.0] * (2 * 16 * CHANNELS) + x.values)
        flags = [HOPPER, "--dtype=bf16", "--conv=1x4x4"]
        (got, flops, _), (full, all_flops, _) = (
            self.run_on(spec.replace("layers: [", "layers: [{name: n, op: rms_norm}, "), x, flags)
            for spec, x in ((clip(3, [2, 0], STREAM, 4), x), (clip(5, 0, "", 4), padded))
        )
        self.assertEqual(flops * 9, all_flops * (1 + 2 + 3))
        self.assertLess(math.dist(got, full), 2e-3 * math.hypot(*full))

    def test_a_rank_at_the_edge_skips(self):
        top = "parallel: {chunk_dim: T}"
        self.assert_taps(2 + 3 + 2, 3, (1, 1), HOPPER, "--dtype=bf16", top=top, ranks=4)

    def test_large_frames_get_launches_of_their_own(self):
        """The first frame meets no data at all, and keeps one tap."""
        flags = (HOPPER, "--dtype=bf16", *SLOW_GPU)
        share = self.assert_taps(1 + 1 + 2 + 3 + 3 + 2, 4, (3, 1), *flags, size=48)
        self.assertAlmostEqual(share, 12 / 18)

    def test_cores_seams_and_gradients_skip_as_planned(self):
        """The rows of a 5x5 window lie outside its patch, and its gradient runs through them
        backwards. Small integers make every sum exact."""
        self.write(
            "model.yaml",
            "inputs: {x: {axes: NHWC, shape: [1, 3, 6, 8], sharded: true}}\n"
            "parallel: {chunk_dim: H, overlap: always}\n"
            "layers: [{name: a, op: conv2d, kernel_size: 5, padding: 2, bias: false}]\n",
        )
        shapes = {"x": [1, 3, 6, 8], "grad.output": [1, 3, 6, 8], "a.weight": [8, 8, 5, 5]}
        self.write("given", {key: small_integers(shape, key) for key, shape in shapes.items()})
        results, flops = [], []
        for ranks in 1, 3:
            flops.append(self.run_given("--backward", f"--ranks={ranks}")[0])
            results.append(load(self.folder / "result"))
        self.assertEqual(*results)
        self.assertEqual(flops[1] * (5 + 5 + 5), flops[0] * (3 + 3 + 5))

    def test_the_decoder_of_one_picture(self):
        words = (SOURCE / "specs/wan21_vae_decoder.yaml", HOPPER, "--gpu=h100", "--ranks=1")
        plan = self.plan(*words, "-Dframes=1")
        self.assertLess(plan["ranks"][0]["flops"], 1.6e12)  # 4.2e12 with all its taps
        self.assertLess(plan["estimate"]["seconds"], 3.2e-3)


if __name__ == "__main__":
    main()
