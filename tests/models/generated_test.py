"""Keeps generated/ current. With --refresh, it writes those files instead."""

import sys

from cases import SPECS
from harness import SOURCE, SPGEN, Case, execute, main

GENERATED = SOURCE / "generated"
SHOWN = ("tiny", "wan21_vae_decoder")


def generate(folder):
    for name in SHOWN:
        execute(SPGEN, SPECS / f"{name}.yaml", "-o", folder)
        execute(SPGEN, "plan", SPECS / f"{name}.yaml", "-o", folder / f"{name}.plan.txt")
    execute(SPGEN, "plan", SPECS / "tiny.yaml", "--svg", "-o", folder / "tiny.plan.svg")


class Generated(Case):
    def test_committed_files_are_current(self):
        generate(self.folder / "fresh")
        fresh = {path.name: path.read_bytes() for path in (self.folder / "fresh").iterdir()}
        kept = {
            path.name: path.read_bytes() for path in GENERATED.iterdir() if path.suffix != ".md"
        }
        stale = sorted(name for name in fresh | kept if fresh.get(name) != kept.get(name))
        self.assertEqual(stale, [], "build the target spgen_refresh_generated")


if __name__ == "__main__":
    if sys.argv[1:] == ["--refresh"]:
        generate(GENERATED)
    else:
        main()
