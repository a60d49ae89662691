"""Right results from `run` and `bench`, from every kind of file."""

import itertools
import json

from harness import HOSTILE, Case, Tensor, filters_case, load, main, npy, small_integers

WEIGHTS, TENSORS = filters_case()

PAIR_SUMS = """
inputs:
  x: {axes: NCTH, shape: [1, 1, 5, 7], sharded: true}
outputs:
  y: {sharded: true}
parallel: {ranks: 2, chunk_dim: H, split: padded}
stream: {axis: T, first: 1, step: 2}
layers:
  - {name: sum, op: conv1d, over: T, kernel_size: 2, causal: true, bias: false}
"""


class Run(Case):
    def setUp(self):
        super().setUp()
        self.write("w.safetensors", WEIGHTS)
        self.write("x.safetensors", {"x": TENSORS["x"]})

    def outputs(self, *words, spec="filters.yaml", weights="w.safetensors", x="x.safetensors"):
        files = ["--weights", weights, "--input", x, "--output", "y.safetensors"]
        self.said = self.spgen("run", spec, "--on", "sim", *files, *words).stderr
        return load(self.folder / "y.safetensors")

    def test_result_and_counts(self):
        self.assertEqual(self.outputs("--stats", "stats.json"), {"y": TENSORS["y"]})
        self.assertEqual(self.said, "spgen: running filters with 3 ranks on the simulator\n")
        counted = json.loads((self.folder / "stats.json").read_text())["ranks"]
        planned = json.loads(self.spgen("plan", "filters.yaml", "--json").stdout)["ranks"]
        self.assertEqual(len(counted[0]), 5)
        self.assertEqual(counted, [{key: rank[key] for key in counted[0]} for rank in planned])

    def test_npy_inputs(self):
        self.write("any name.npy", npy(TENSORS["x"]))
        for word in ("any name.npy", "x=any name.npy"):
            self.assertEqual(self.outputs("--ranks=1", x=word)["y"], TENSORS["y"])

    def test_sharded_checkpoint_with_a_prefix(self):
        homes = {f"vae.{key}": f"part-{i}.safetensors" for i, key in enumerate(WEIGHTS)}
        for (key, file), weight in zip(homes.items(), WEIGHTS.values(), strict=True):
            self.write(f"model/{file}", {key: weight})
        index = self.write("model/model.safetensors.index.json", json.dumps({"weight_map": homes}))
        outputs = self.outputs("--ranks=1", "--weight-prefix", "vae.", weights=index)
        self.assertEqual(outputs["y"], TENSORS["y"])

    def test_padded_shards_in_a_stream(self):
        x = small_integers([1, 1, 5, 7], "stream")
        self.write("x.safetensors", {"x": x})
        self.write("w.safetensors", {"sum.weight": Tensor([1, 1, 2], [1, 1])})
        sums = [now + before for now, before in zip(x.values, [0] * 7 + x.values, strict=False)]
        spec = self.write("pair_sums.yaml", PAIR_SUMS)
        for words in ([], ["--whole"], ["--graph"]):
            self.assertEqual(self.outputs(*words, spec=spec)["y"], Tensor(x.shape, sums), words)

    def test_gradients(self):
        layer = {"name": "scale", "op": "conv1d", "kernel_size": 1, "bias": False}
        ports = {"inputs": {"x": {"axes": "NCW", "shape": [1, 1, 4]}}, "outputs": {HOSTILE: {}}}
        spec = self.write("scale.json", json.dumps(ports | {"layers": [layer]}))
        x, seed = Tensor([1, 1, 4], [1, 2, 3, 4]), Tensor([1, 1, 4], [1, 0, -2, 5])
        self.write("w.safetensors", {"scale.weight": Tensor([1], [3])})
        self.write("x.safetensors", {"x": x, f"grad.{HOSTILE}": seed})
        self.assertEqual(
            self.outputs("--backward", "--ranks=2", "--chunk-dim=W", spec=spec),
            {
                HOSTILE: Tensor([1, 1, 4], [3, 6, 9, 12]),
                "grad.x": Tensor([1, 1, 4], [3, 0, -6, 15]),
                "grad.scale.weight": Tensor([1], [15]),
            },
        )

    def test_bench(self):
        words = ["bench", "filters.yaml", "--on=sim", "--warmup=1", "--repeat=3"]
        timings = json.loads(self.spgen(*words, "--json", "--graph").stdout)
        total, steps = timings["total"], timings["steps"]
        self.assertEqual((timings["on"], timings["ranks"], total["flops"]), ("sim", 3, 36 * 48 * 5))
        self.assertEqual(3 * sum(step["flops"] for step in steps), total["flops"])
        order = [total[f"{kind}milliseconds"] for kind in ("least_", "", "most_")]
        self.assertTrue(all(a <= b for a, b in itertools.pairwise(order)))
        table = self.spgen(*words, "--ranks=1").stdout
        self.assertRegex(table, r"(?s)TFLOP/s +GB/s.*second.*total.*median of 3.*times of the CPU")


if __name__ == "__main__":
    main()
