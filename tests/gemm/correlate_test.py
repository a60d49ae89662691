"""Weight gradients against exact sums, with ragged tiles, empty ranks and cut sums."""

import json
import operator

from harness import Case, load, main, small_integers

# Stride 2 and a batch, so that the walk over positions carries between three variables.
CONVOLUTION = """
params: {height: 1, width: 1, channels: 1, filters: 1}
inputs: {x: {axes: NCHW, shape: [2, channels, height, 2 * width]}}
parallel: {chunk_dim: H}
layers:
  - {name: a, op: conv1d, over: W, out_channels: filters, kernel_size: 2, stride: 2, bias: false}
"""


def by_channel(tensor):
    channels = tensor.shape[1]
    size = len(tensor.values) // 2 // channels
    planes = [tensor.values[at : at + size] for at in range(0, len(tensor.values), size)]
    return [planes[channel] + planes[channels + channel] for channel in range(channels)]


def weight_gradient(x, gradient):
    taps = [channel[tap::2] for channel in by_channel(x) for tap in range(2)]
    return [sum(map(operator.mul, row, tap)) for row in by_channel(gradient) for tap in taps]


class Correlate(Case):
    def compare(self, dtype, ranks, height, width, channels, filters):
        """Returns the simulator's counters for the kernel."""
        x = small_integers([2, channels, height, 2 * width], "x")
        gradient = small_integers([2, filters, height, width], "gradient")
        sizes = {"height": height, "width": width, "channels": channels, "filters": filters}
        weights = {"a.weight": small_integers([filters, channels, 2], "weight")}
        counters = self.write("counters", "")
        self.spgen(
            *["run", self.write("model.yaml", CONVOLUTION), "--on=sim", "--backward"],
            *[f"--dtype={dtype}", f"--ranks={ranks}", *(f"-D{k}={v}" for k, v in sizes.items())],
            *["--weights", self.write("w", weights)],
            *["--input", self.write("x", {"x": x, "grad.output": gradient}), "--output", "y"],
            env={"SPGEN_SIM_COUNTERS": counters},
        )
        got = load(self.folder / "y")["grad.a.weight"].values
        self.assertTrue(got == weight_gradient(x, gradient))
        kernels = map(json.loads, counters.read_text().splitlines())
        return next(kernel for kernel in kernels if "correlate" in kernel["kernel"])

    def test_ragged_channels_and_an_empty_rank(self):
        for dtype in ("f32", "f16"):
            self.compare(dtype, ranks=3, height=2, width=19, channels=133, filters=41)

    def test_a_long_sum_is_cut_into_parts(self):
        self.compare("bf16", ranks=1, height=23, width=71, channels=3, filters=5)
        plan = self.spgen("plan", "model.yaml", "--backward", "-Dheight=23", "-Dwidth=71")
        self.assertIn("sum of parts", plan.stdout)

    def test_no_bank_conflicts_and_full_sectors(self):
        for dtype in ("f32", "bf16"):
            kernel = self.compare(dtype, ranks=1, height=5, width=7, channels=128, filters=96)
            self.assertEqual(kernel["ldmatrix_conflicts"] + kernel["copy_conflicts"], 0)
            self.assertEqual(kernel["copy_sectors"] * 32, kernel["copy_bytes"])


if __name__ == "__main__":
    main()
