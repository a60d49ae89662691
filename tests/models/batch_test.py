"""A pass that takes several chunks at once through small layers, against one call for each."""

import json
import math

from harness import Case, Tensor, load, main, small_integers
from running import plan

# The middle is too large to be batched; the layers before it run ahead, and those after it wait.
SPEC = """
dtype: bf16
inputs: {x: {axes: THWC, shape: [6, 16, 16, 8]}}
parallel: {ranks: 2, chunk_dim: H}
stream: {axis: T, step: 1}
layers:
  - {name: a, op: conv3d, out_channels: 256, kernel_size: 3, padding: 1, causal: true}
  - {name: b, op: conv2d, kernel_size: 3, padding: 1}
  - {name: c, op: conv2d, kernel_size: 3, padding: 1}
  - {op: depth_to_space, factor: {H: 8, W: 4}}
  - {name: middle, op: conv3d, kernel_size: 3, padding: 1, causal: true}
  - {name: d, op: conv2d, kernel_size: [8, 4], stride: [8, 4]}
  - {name: e, op: conv3d, kernel_size: 3, padding: 1, causal: true}
"""


def noise(key, shape):
    return Tensor(shape, [value / 37 for value in small_integers(shape, key).values])


class Batches(Case):
    def test_the_same_bits_from_fewer_launches_and_exchanges(self):
        spec = self.write("batched.yaml", SPEC)
        about = plan(spec)
        self.assertEqual(about["stream"]["chunks_at_once"], 4)
        shapes = {each["key"]: each["shape"] for each in about["weights"]} | {"x": [6, 16, 16, 8]}
        self.write("given", {key: noise(key, shape) for key, shape in shapes.items()})
        for name, flags in {"ranks": [], "forward_ranks": ["--whole"]}.items():
            files = ["--weights=given", "--input=given", f"--output={name}", "--stats=stats"]
            self.spgen("run", spec, "--on=sim", *files, *flags)
            counted = json.loads((self.folder / "stats").read_text())["ranks"]
            planned = [{key: rank[key] for key in counted[0]} for rank in about[name]]
            self.assertEqual(counted, planned)
        apart, together = (load(self.folder / name) for name in ("ranks", "forward_ranks"))
        self.assertEqual(apart, together)
        self.assertTrue(all(map(math.isfinite, apart["output"].values)))
        for count in ("launches", "exchanges"):
            self.assertLess(about["forward_ranks"][0][count], 0.6 * about["ranks"][0][count])


if __name__ == "__main__":
    main()
