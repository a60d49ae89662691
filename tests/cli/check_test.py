"""What `check` says about references with faults planted in them."""

import itertools
import json
import math

from harness import FILTERS, HOSTILE, Case, Tensor, filters_case, main, npy, small_integers

WEIGHTS, TENSORS = filters_case()
X, Y = TENSORS["x"], TENSORS["y"]
LARGEST = max(map(abs, Y.values))


def rows(*numbers):
    return [5 * row + column for row in numbers for column in range(5)]


def permuted(tensor, order):
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in order]
    shape = [tensor.shape[axis] for axis in order]
    places = itertools.product(*map(range, shape))
    starts = (sum(i * stride for i, stride in zip(at, strides, strict=True)) for at in places)
    return Tensor(shape, [tensor.values[start] for start in starts])


# With all sizes equal, only the values tell the order of a recording's axes.
CUBE = """
inputs:
  x: {axes: NCHW, shape: [1, 4, 4, 4]}
outputs:
  y: {}
layers:
  - {name: twice, op: mul, value: 2}
  - {name: more, op: add, value: 1}
  - {name: last, op: add, value: 1}
"""


class Check(Case):
    def check(self, reference, *words, spec="filters.yaml", weights=WEIGHTS, status=0):
        files = ["--weights", self.write("w", weights), "--reference", self.write("r", reference)]
        done = self.spgen("check", spec, "--on=sim", *files, *words, status=status)
        return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr

    def test_match(self):
        self.assertRegex(
            self.check({"x": X, "y": Y}), r"(?s)y .*identical.*PASSED.* 3 ranks on sim"
        )

    def test_inputs_and_results_from_npy_files(self):
        files = ["--input", self.write("a.npy", npy(X)), "--reference", self.write("b.npy", npy(Y))]
        self.spgen(
            "check", "filters.yaml", "--ranks=1", "--weights", self.write("w", WEIGHTS), *files
        )

    def test_place_and_owner_of_the_worst_error(self):
        wrong = Y.changed([5 * 40 + 3], lambda value: value + 1)
        verdict = self.check({"x": X, "y": wrong}, "--json", status=1)
        found = verdict["outputs"][0]
        self.assertEqual((verdict["passed"], found["seam_axis"]), (False, None))
        self.assertEqual((found["worst_at"], found["rank"]), ([0, 0, 40, 3], 2))
        self.assertAlmostEqual(found["relative_error"], 1 / math.hypot(*wrong.values))
        self.assertAlmostEqual(found["worst_error"], 1 / max(map(abs, wrong.values)))

    def test_owner_on_a_mesh(self):
        reference = {"x": X, "y": Y.changed([5 * 40 + 1], lambda value: value + 1)}
        said = self.check(reference, "--ranks=2x2", "--chunk-dim=H,W", status=1)
        self.assertRegex(said, r"y .* N=0 C=0 H=40 W=1 +2 +FAILED")

    def test_seams(self):
        wrong = Y.changed(rows(15, 16, 31, 32), lambda value: value + 1)
        said = self.check({"x": X, "y": wrong}, status=1)
        self.assertIn("gathers at the seams between ranks along H (100%", said)
        everywhere = Y.changed(rows(*range(48)), lambda value: value + 1)
        self.assertNotIn("seams", self.check({"x": X, "y": everywhere}, status=1))

    def test_tolerances(self):
        reference = {"x": X, "y": Tensor(Y.shape, [1.01 * value for value in Y.values])}
        for words, status in {
            "": 1,
            "--dtype bf16": 0,
            "--tolerance 0.011": 0,
            "--tolerance 0.009": 1,
            "--tolerance 0.011 --worst-tolerance 0.009": 1,
        }.items():
            with self.subTest(words):
                self.check(reference, "--ranks=1", *words.split(), status=status)

    def test_nan_and_inf_always_fail(self):
        lenient = ["--ranks=1", "--tolerance=1e30"]
        infinite = Y.changed([7], lambda _: math.inf)
        said = self.check({"x": X, "y": infinite}, *lenient, status=1)
        self.assertRegex(said, "(?s)H=1 W=2.*expected values? (is|are) NaN or Inf")
        poisoned = WEIGHTS | {"second.weight": Tensor([3, 3], [math.nan] * 9)}
        both = {"x": X, "y": Tensor(Y.shape, [math.nan] * 240)}
        verdict = self.check(both, *lenient, "--json", weights=poisoned, status=1)
        self.assertEqual(verdict["outputs"][0]["not_finite"], 240)

    def test_reference_of_zeros(self):
        self.check({"x": X, "y": Tensor(Y.shape, [0] * 240)}, "--ranks=1", "--json", status=1)

    def test_nothing_to_compare(self):
        self.assertRegex(self.check({"x": X, "yy": Y}, status=2), "nothing to compare.*'y'.*x, yy")
        self.assertIn("shape", self.check({"x": X, "y": Tensor([5, 48], Y.values)}, status=2))
        self.refused("check", "filters.yaml", "--ranks=1", saying="--reference FILE or --ranks N")

    def test_first_layer_that_differs(self):
        self.assertIn("All 3 layers", self.check(TENSORS, "--ranks=1"))
        wrong = {key: TENSORS[key].changed(rows(20), lambda v: v + 1) for key in ("bend", "second")}
        said = self.check(TENSORS | wrong, "--ranks=1", status=1)
        self.assertRegex(said, r"(?s)first layer that differs is bend.*first .*identical.*H=20")
        verdict = self.check(TENSORS | wrong, "--ranks=1", "--json", status=1)
        self.assertEqual(verdict["first_differing_layer"], "bend")

    def test_layer_of_another_shape_is_left_out(self):
        said = self.check({"x": X, "y": Y, "bend": Tensor([2], [1, 2])}, "--ranks=1")
        self.assertIn("bend is left out", said)

    def test_skipped_layers_take_one_line(self):
        odd = {"first": Tensor([2], [1, 2]), "bend": Tensor([3, 80], Y.values)}
        said = self.check(TENSORS | odd, "--ranks=1")
        self.assertRegex(said, r"\n2 layers are left out[^\n]*: first, bend\n")

    def test_layers_match_with_axes_reordered_or_joined(self):
        turned = {key: permuted(TENSORS[key], [0, 3, 2, 1]) for key in ("first", "bend")}
        turned["bend"] = Tensor([1, 240], turned["bend"].values)
        self.assertRegex(self.check(TENSORS | turned, "--ranks=1"), "All 3 .*, 2 with axes")

    def test_equal_sizes_do_not_hide_the_order_or_an_error(self):
        x = small_integers([1, 4, 4, 4], "cube")
        twice, more, y = (x.changed(range(64), lambda v, n=n: 2 * v + n) for n in range(3))
        reference = {"x": x, "y": y, "twice": permuted(twice, [0, 2, 3, 1]), "last": y}
        reference["more"] = Tensor([1, 16, 4], permuted(more, [0, 2, 3, 1]).values)
        how = {"spec": self.write("cube.yaml", CUBE), "weights": {}}
        layers = self.check(reference, "--json", **how)["layers"]
        self.assertEqual([layer["reference_axes"] for layer in layers], ["NHWC", "NHWC", "NCHW"])
        reference["more"] = permuted(more.changed([16 + 8 + 3], lambda v: v + 1), [0, 3, 1, 2])
        said = self.check(reference, status=1, **how)
        self.assertRegex(said, "(?s)differs is more.*at N=0 C=1 H=2 W=3 .*taken as NWCH")
        self.check({"x": x, "y": permuted(y, [0, 1, 3, 2])}, status=1, **how)

    def test_no_gradient_to_compare(self):
        reference = {"x": X, "y": Y, "grad.y": Y, "grad.net.first.weight": WEIGHTS["first.weight"]}
        said = self.check(reference, "--backward", status=2)
        self.assertRegex(said, "no gradient to compare.*unused keys are: grad.net.first.weight")

    def test_what_is_not_checked_is_named(self):
        zeros = Tensor(Y.shape, [0] * 240)
        reference = {"x": X, "grad.y": zeros, "grad.x": zeros, "net.y": Y, "bned": Y}
        verdict = self.check(reference, "--ranks=1", "--backward", "--json")
        self.assertCountEqual(
            verdict["outputs_unchecked"], ["y", "grad.first.weight", "grad.second.weight"]
        )
        self.assertEqual(verdict["unused_tensors"], ["bned", "net.y"])
        said = self.check(reference, "--ranks=1", "--backward")
        self.assertRegex(said, "2 unused tensors: bned, net.y\n.*3 outputs of 4 unchecked: y, grad")

    def test_hostile_names_stay_text(self):
        spec = self.write("spec.yaml", FILTERS.replace(" y:", f" {json.dumps(HOSTILE)}:"))
        reference = {"x": X, HOSTILE: Y.changed([0], lambda value: value + LARGEST)}
        verdict = self.check(reference, "--ranks=1", "--json", spec=spec, status=1)
        self.assertEqual(verdict["outputs"][0]["name"], HOSTILE)
        self.assertNotIn("\x1b", self.check(reference, "--ranks=1", spec=spec, status=1))

    def test_against_one_rank(self):
        def first_value(*words):
            verdict = json.loads(self.spgen("check", "filters.yaml", "--json", *words).stdout)
            self.assertEqual((verdict["against"], verdict["ranks"]), ("one rank", 3))
            self.assertEqual(verdict["outputs"][0]["worst_error"], 0)
            return verdict["outputs"][0]["value"]

        self.assertNotEqual(first_value(), first_value("--seed=1"))


if __name__ == "__main__":
    main()
