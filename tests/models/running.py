"""Running the instances of cases.py through the spgen program, where SPGEN_ON says."""

import json
import os
import re

from cases import INSTANCES, REFERENCES, input_values, weight_values
from harness import SPGEN, Case, Tensor, execute, load

ON = os.environ.get("SPGEN_ON", "sim")
COUNTS = ("bytes_sent", "exchanges", "launches", "flops", "memory_bytes")


def plan(*words):
    return json.loads(execute(SPGEN, "plan", *words, "--json").stdout)


def counts(report):
    return [{key: rank[key] for key in COUNTS} for rank in report["ranks"]]


def seeded(values, entries, name):
    return {e[name]: Tensor(e["shape"], values(e[name], e["shape"])) for e in entries}


class ModelCase(Case):
    """Each run also holds the counts of `--stats` against those of the plan."""

    def use(self, label):
        self.instance = INSTANCES[label]
        self.reference = REFERENCES / f"{label}.safetensors"
        about = plan(*self.instance.words())
        self.write("weights", seeded(weight_values, about["weights"], "key"))
        self.write("inputs", seeded(input_values, about["inputs"], "name"))

    def launch(self, command, planning, running, **how):
        model = [*self.instance.words(), *planning]
        files = ["--weights=weights", "--input=inputs", "--stats=stats"]
        done = self.spgen(command, *model, *files, f"--on={ON}", *running, **how)
        # On a GPU, the card decides the tiles, and so the launches and the memory.
        if ON == "sim":
            counted = json.loads((self.folder / "stats").read_text())
            self.assertEqual(counts(counted), counts(plan(*model)))
        return done.stdout

    def check(self, *planning, running=()):
        said = self.launch("check", planning, [f"--reference={self.reference}", *running])
        for key in load(self.reference):
            self.assertRegex(said, rf"(?m)^{re.escape(key)} .* (ok|identical)$")

    def bits(self, *planning, running=(), **how):
        self.launch("run", planning, ["--output=outputs", *running], **how)
        return (self.folder / "outputs").read_bytes()
