"""A real GPU against plain Python."""

import subprocess

from harness import BUILD, HAVE_CUDA, Case, filters_case, main

WEIGHTS, TENSORS = filters_case()


class Gpu(Case):
    def test_check_takes_the_gpu_by_default(self):
        files = ["--weights", self.write("w", WEIGHTS), "--reference", self.write("r", TENSORS)]
        for words in (["--ranks=1"], ["--ranks=1", "--graph"], ["--ranks=3"]):
            self.assertIn("on gpu", self.spgen("check", "filters.yaml", *files, *words).stdout)

    def test_bench(self):
        self.assertIn("on the GPU", self.spgen("bench", "filters.yaml", "--ranks=1").stdout)


def have_gpu():
    probe = [BUILD / "libexec/spgen/runner-gpu", "probe"]
    return HAVE_CUDA and subprocess.run(probe, capture_output=True, check=False).returncode == 0


if __name__ == "__main__":
    main(have_gpu())
