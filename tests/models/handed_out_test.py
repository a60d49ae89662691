"""Checkpoints as PyTorch writes them, and the shipped namings against diffusers' converters.

SPGEN_PYTHON names a Python with PyTorch and diffusers.
"""

import json
import re
from pathlib import Path

from recorded_test import QUICKLY, have_models

from cases import SPECS
from harness import Case, execute, main
from pytorch_test import PYTHON

RECORDER = Path(__file__).with_name("record_handed_out.py")
SMALL = ["-Ddim=32", "-Dheight=32", "-Dwidth=32", "--ranks=1"]


class HandedOut(Case):
    def other_keys(self, spec):
        """Each of the spec's keys, with the keys of its other namings."""
        self.spgen(SPECS / f"{spec}.yaml", *SMALL, "-o", ".")
        text = (self.folder / f"{spec}.cu").read_text()
        table = text.partition("other_keys[] = {")[2].partition("};")[0]
        others = [re.findall(r'"(.*?)"', row) for row in table.split("NULL")[:-1]]
        own = re.findall(r'\{"(.*?)"', text.partition("weight_table[] = {")[2].partition("};")[0])
        return dict(zip(own, others, strict=True))

    def test_against_pytorch_and_diffusers(self):
        keys = {
            family: self.other_keys(f"{family}_vae_encoder")
            | self.other_keys(f"{family}_vae_decoder")
            for family in ("sd", "wan21")
        }
        self.assertEqual([len(names) for names in keys.values()], [248, 194])
        self.write("keys.json", json.dumps(keys))
        execute(*PYTHON, RECORDER, self.folder)
        for spec, weights, flags in [
            ("forms.yaml", "forms", ["--ranks=2"]),
            (SPECS / "sd_vae_decoder.yaml", "sd", [*SMALL, "--weight-prefix=first_stage_model."]),
        ]:
            files = [f"--weights={weights}.weights", f"--reference={weights}.reference"]
            done = self.spgen("check", spec, *files, *flags, "--dtype=f32", "--on=sim", env=QUICKLY)
            self.assertNotIn("warning", done.stderr)

    def test_keys_of_the_released_wan22(self):
        """diffusers installs no converter for it."""
        keys = self.other_keys("wan22_vae_encoder") | self.other_keys("wan22_vae_decoder")
        for own, original in {
            "encoder.down_blocks.1.resnets.0.conv_shortcut": "downsamples.1.downsamples.0.shortcut",
            "encoder.down_blocks.2.downsampler.time_conv": "downsamples.2.downsamples.2.time_conv",
            "decoder.up_blocks.1.resnets.2.conv2": "upsamples.1.upsamples.2.residual.6",
            "decoder.up_blocks.0.upsampler.resample.1": "upsamples.0.upsamples.3.resample.1",
        }.items():
            self.assertEqual(keys[f"{own}.bias"], [f"{own[:8]}{original}.bias"])


if __name__ == "__main__":
    main(have_models())
