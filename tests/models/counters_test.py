"""Shared-memory banks and sectors in the main loops, by the simulator's counters."""

import json
from pathlib import Path

from harness import Case, main

SPECS = Path(__file__).parent / "specs"
SECTOR_BYTES = 32


class Counters(Case):
    def assert_clean(self, spec, *words):
        log = self.folder / "counters"
        log.unlink(missing_ok=True)
        once = ["--on=sim", "--warmup=0", "--repeat=1"]
        self.spgen("bench", SPECS / spec, *once, *words, env={"SPGEN_SIM_COUNTERS": log})
        kernels = [json.loads(line) for line in log.read_text().splitlines()]
        multiplying = [kernel for kernel in kernels if kernel["mma_flops"]]
        self.assertTrue(multiplying)
        for kernel in multiplying:
            with self.subTest(kernel["kernel"], words=words):
                self.assertGreater(min(kernel["ldmatrix_bytes"], kernel["copy_bytes"]), 0)
                self.assertEqual((kernel["ldmatrix_conflicts"], kernel["copy_conflicts"]), (0, 0))
                self.assertEqual(kernel["copy_sectors"] * SECTOR_BYTES, kernel["copy_bytes"])

    def test_convolutions(self):
        self.assert_clean("convolutions.yaml")

    def test_attention(self):
        self.assert_clean("attentions.yaml")


if __name__ == "__main__":
    main()
