"""Winograd's schemes in `spgen tune`, and the transforms' first use."""

import json
import math
import random

from planting import Planting

from harness import Tensor, load, main

BLOCK = """
dtype: bf16
inputs: {x: {axes: CTHW, shape: [10, 5, 1, 6]}}
stream: {axis: T, first: 1, step: 4}
layers:
  - {name: n1, op: rms_norm, affine: false}
  - {name: a, op: conv3d, kernel_size: [3, 1, 3], padding: [0, 0, 1], causal: true, bias: false}
  - {name: n2, op: rms_norm, affine: false}
  - {name: b, op: conv3d, kernel_size: [3, 1, 3], padding: [0, 0, 1], causal: true, bias: false}
"""

PICTURE = """
dtype: bf16
inputs: {x: {axes: CHW, shape: [8, 3, 6]}}
layers: [{op: rms_norm, affine: false}, {name: a, op: conv2d, kernel_size: 3}]
"""

SHIFTED_RING = r"s/position % RING/(position + 1) % RING/"


def noise(*shape):
    dice = random.Random(len(shape))
    return Tensor(list(shape), [dice.uniform(-1, 1) for _ in range(math.prod(shape))])


class Methods(Planting):
    def schemes(self, *words):
        return [step["scheme"] for step in self.steps(*words) if step["scheme"]]

    def test_schemes_are_timed_and_the_table_is_followed(self):
        self.write("model.yaml", PICTURE)
        words = ["tune", "model.yaml", "--on=sim", "-otable", "--json", "--conv=winograd"]
        report = json.loads(self.spgen(*words).stdout)
        (layer,) = report["convolutions"]
        self.assertEqual([each["seconds"] > 0 for each in layer["methods"]], [True] * 3)
        (chosen,) = [each["method"] for each in layer["methods"] if each["chosen"]]
        self.assertEqual(self.schemes(), ["direct"])
        self.assertEqual(self.schemes("--tuning=table"), [chosen])

        table = json.loads((self.folder / "table").read_text())
        for method, scheme in ("4x2", "4x2"), ("direct", "direct"), ("8x8", "direct"):
            methods = [{"layer": layer["layer"], "method": method}]
            self.write("table", json.dumps(table | {"methods": methods, "choices": []}))
            self.assertEqual(self.schemes("--tuning=table"), [scheme])

    def test_a_layer_whose_kernel_an_older_table_names_stays_direct(self):
        large = BLOCK.replace("10, 5, 1, 6", "1024, 5, 256, 256").replace(", bias: false", "")
        self.write("model.yaml", large)
        self.assertNotIn("direct", self.schemes("--arch=sm_90"))
        layer = "a: contract bf16 1024x5x256x256x3x3x1024"
        choice = {"family": "contract", "tile": "", "layers": [layer]}
        self.write(
            "table", json.dumps({"format": 2, "arch": "sm_90", "ranks": 1, "choices": [choice]})
        )
        first, second = self.schemes("--arch=sm_90", "--tuning=table")
        self.assertEqual((first, second != "direct"), ("direct", True))

    def test_a_wrong_transform_gives_way_to_the_direct_layer(self):
        self.write("model.yaml", BLOCK)
        weights = {f"{name}.weight": noise(10, 10, 3, 1, 3) for name in "ab"}
        self.write("given", weights | {"x": noise(10, 5, 1, 6)})

        def run(method, env):
            files = ["--weights=given", "--input=given", "--output=result"]
            done = self.spgen("run", "model.yaml", "--on=sim", *files, f"--conv={method}", env=env)
            return load(self.folder / "result"), done.stderr

        sound = self.planted({}, "transform") | {"SPGEN_VERIFY": 1}
        self.assertNotIn("transform kernel", run("4x4", sound)[1])
        spoilt = self.planted({"inputs_along": SHIFTED_RING}, "transform") | {"SPGEN_VERIFY": 1}
        spoilt["SPGEN_CACHE"] = self.folder / "other"
        result, said = run("4x4", spoilt)
        self.assertIn("the transform kernel of", said)
        self.assertEqual(result, run("direct", spoilt)[0])


if __name__ == "__main__":
    main()
