"""Running a spec on invented tensors, and measuring its errors."""

import json
import math
import random

from harness import Case, Tensor, load

FILES = ["--weights=given", "--input=given"]


def noise(shape, seed):
    dice = random.Random(seed)
    size = 1 / math.sqrt(math.prod(shape[1:])) if seed.endswith("weight") else 1
    return Tensor(shape, [size * dice.gauss(0, 1) for _ in range(math.prod(shape))])


def scaled(tensor, factor_at):
    return tensor._replace(values=[v * factor_at(i) for i, v in enumerate(tensor.values)])


def error(got, wanted):
    return math.dist(got, wanted) / math.hypot(*wanted)


class Runs(Case):
    def invent(self, spec):
        self.write("model.yaml", spec)
        plan = self.plan()
        shapes = {port["name"]: port["shape"] for port in plan["inputs"]}
        shapes |= {weight["key"]: weight["shape"] for weight in plan["weights"]}
        return {key: noise(shape, key) for key, shape in shapes.items()}

    def plan(self, *flags):
        return json.loads(self.spgen("plan", "model.yaml", "--json", *flags).stdout)

    def ops(self, *flags):
        return [step["ops"] for step in self.plan(*flags)["steps"]]

    def attempt(self, given, *flags):
        """The result, and whether an audit had it computed again directly."""
        self.write("given", given)
        said = self.spgen("run", "model.yaml", "--on=sim", *FILES, "--output=result", *flags).stderr
        return load(self.folder / "result")["output"].values, "again with --conv direct" in said

    def run_on(self, given, *flags):
        result, again = self.attempt(given, *flags)
        self.assertFalse(again)
        return result
