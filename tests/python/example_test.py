"""The example's picture from two ranks is that of plain diffusers."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import diffusers
import transformers  # noqa: F401  the pipeline needs it
from PIL import ImageChops, ImageStat

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/diffusers/wan_pipeline.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]


class Example(unittest.TestCase):
    def draw(self, launcher, *options):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/frames.png"
            words = [sys.executable, *launcher, EXAMPLE, path, "--size", "32", "32", "5", *options]
            subprocess.run(words, check=True)
            return diffusers.utils.load_image(path)

    def test_frames(self):
        ours, plain = self.draw(TORCHRUN), self.draw([], "--plain")
        self.assertGreater(min(ImageStat.Stat(plain).stddev), 5)
        self.assertLessEqual(
            max(high for _, high in ImageChops.difference(ours, plain).getextrema()), 1
        )


if __name__ == "__main__":
    unittest.main()
