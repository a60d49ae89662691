"""What `run` and `check` say when NaN or Inf comes out."""

import math

from harness import Case, Tensor, load, main

# In f16, 300 * 300 overflows on line 10.
GAINS = """
dtype: f16
params: {depth: 1}
inputs:
  x: {axes: NCW, shape: [1, 1, 4]}
layers: [{op: identity, repeat: depth}, {name: stage, op: stage}, {name: last, op: add, value: 1}]
blocks:
  stage:
    layers: [{name: gain, op: mul, value: 300},
      {op: mul, value: 300}]
"""


class NonFinite(Case):
    def run_on(self, values, *words, spec=GAINS):
        self.write("x", {"x": Tensor([1, 1, 4], values)})
        spec = self.write("gains.yaml", spec).name
        return self.spgen("run", spec, "--on=sim", "--input=x", "-o", "y", *words).stderr

    def test_overflow_in_an_unnamed_layer(self):
        said = self.run_on([0, 1, 0, -1], "--ranks=2", "--chunk-dim=W")
        self.assertIn("the output 'output' has NaN or Inf in 2 of 4 values", said)
        self.assertRegex(said, "first layer .* the mul in 'stage' at gains.yaml:10; .*bf16")
        self.assertNotIn("warning", self.run_on([0, 0.5, 0, -0.5]))

    def test_more_layers_than_one_run_keeps(self):
        said = self.run_on([0, 1000, 0, 0], "-Ddepth=257")
        self.assertRegex(said, r"first layer .* 'stage.gain' \(mul\) at gains.yaml:9")

    def test_inputs_are_blamed_and_outputs_still_written(self):
        said = self.run_on([0, math.nan, 0, 0], "--dtype=f32")
        self.assertIn("the input 'x' has NaN or Inf in 1 of 4", said)
        self.assertEqual(load(self.folder / "y")["output"].values[2:], [1, 1])
        self.assertIn("the input 'x' overflows f16", self.run_on([0, 1e6, 0, 0]))

    def test_check_names_the_layer_too(self):
        self.write("r", {key: Tensor([1, 1, 4], [1] * 4) for key in ("x", "output")})
        words = ["check", self.write("gains.yaml", GAINS), "--on=sim", "--reference=r"]
        self.refused(*words, status=1, saying="first layer with NaN or Inf is the mul")


if __name__ == "__main__":
    main()
