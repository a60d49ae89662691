"""Every shipped spec against what the shipped recorder makes of its PyTorch model, layer by layer.

SPGEN_PYTHON names a Python with PyTorch, diffusers and transformers.
"""

import json
import subprocess
from pathlib import Path

from cases import SPECS
from harness import Case, execute, main
from pytorch_test import PYTHON

# Compiling takes longer than running such small models.
QUICKLY = {"SPGEN_CFLAGS": "-O0"}


class Recorded(Case):
    def check(self, spec, params, path, status=0):
        files = [f"--weights={spec}.weights", f"--reference={spec}.reference"]
        words = [*(f"-D{k}={v}" for k, v in params.items()), "--dtype=f32", "--ranks=1", "--on=sim"]
        done = self.spgen("check", path, *words, *files, "--json", status=status, env=QUICKLY)
        return json.loads(done.stdout)

    def test_shipped_specs(self):
        said = execute(*PYTHON, Path(__file__).with_name("record_layers.py"), self.folder).stdout
        recorded = json.loads(said.splitlines()[-1])
        for path in sorted(SPECS.glob("*.yaml")):
            with self.subTest(path.stem):
                verdict = self.check(path.stem, recorded[path.stem], path)
                print(path.stem, len(verdict["layers"]), "layers")
                self.assertGreaterEqual(len(verdict["layers"]), 3)
                self.assertEqual(verdict["layers_left_out"] + verdict["outputs_unchecked"], [])

        spec = "whisper_encoder"
        right = "name: final_layer_norm, op: layer_norm"
        text = (SPECS / f"{spec}.yaml").read_text().replace(right, f"{right}, eps: 0.01")
        verdict = self.check(spec, recorded[spec], self.write("wrong.yaml", text), status=1)
        self.assertEqual(
            verdict["first_differing_layer"], "model.encoder.layers.0.final_layer_norm"
        )


def have_models():
    search = "import diffusers, transformers"
    return subprocess.run([*PYTHON, "-c", search], capture_output=True, check=False).returncode == 0


if __name__ == "__main__":
    main(have_models())
