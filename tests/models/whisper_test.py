"""The published openai/whisper-tiny checkpoint, untouched, against transformers.

It downloads 151 MB, and so runs only with SPGEN_DOWNLOAD=1. SPGEN_PYTHON names a Python with
PyTorch and transformers.
"""

import os
from pathlib import Path

from cases import SPECS
from harness import Case, execute, main
from pytorch_test import PYTHON


class Whisper(Case):
    def test_3000_frames_on_4_ranks(self):
        recorder = Path(__file__).with_name("record_whisper.py")
        checkpoint, own = execute(*PYTHON, recorder, self.folder / "reference").stdout.splitlines()
        files = ["--weights", checkpoint, "--reference=reference"]
        # One channel of this checkpoint magnifies rounding. In f16, transformers itself misses the
        # usual bound on the worst element there, so its error sets the scale.
        bounds = {"f32": [], "f16": [f"--worst-tolerance={2 * float(own)}"]}
        for dtype, bound in bounds.items():
            with self.subTest(dtype):
                words = [SPECS / "whisper_encoder.yaml", "--ranks=4", f"--dtype={dtype}", *bound]
                said = self.spgen("check", *words, *files).stdout
                print(said)
                self.assertRegex(said, r"(?m)^features .* ok\b")


if __name__ == "__main__":
    main(os.environ.get("SPGEN_DOWNLOAD") == "1")
