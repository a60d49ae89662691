"""A shipped spec at full size compiles with no warning and no spill, and links with NCCL.

Usage: compile_test.py SPEC sm_NN [--backward]. SPGEN_LINK lists the runtime's libraries.
"""

import os
import re
import sys
from pathlib import Path

from cases import SPECS
from harness import HAVE_CUDA, SOURCE, Case, cached, execute, main

NAME, ARCH, *FLAGS = sys.argv[1:]
INCLUDE = f"-I{SOURCE / 'runtime/include'}"
PROGRAM = f"""
#include "{NAME}.h"
#include <stdio.h>

int main(void) {{
    {NAME}_destroy(NULL);
    return puts(sp_program_signature({NAME}_program())->name) < 0;
}}
"""


class Compile(Case):
    def nvcc(self, *words):
        nvcc = cached("CUDAToolkit_NVCC_EXECUTABLE")
        done = execute(nvcc, f"-arch={ARCH}", INCLUDE, *words, folder=self.folder)
        return done.stdout + done.stderr

    def assert_no_spill(self, report):
        frames = re.findall(r"Function properties for (\S+)\n\s*(.*)", report)
        kernels = (self.folder / f"{NAME}.cu").read_text().count("\nSP_KERNEL(")
        self.assertGreaterEqual(len(frames), kernels)
        clean = ", 0 bytes spill stores, 0 bytes spill loads"
        self.assertEqual([frame for frame in frames if not frame[1].endswith(clean)], [])

    def test_compiles_and_links(self):
        self.spgen(SPECS / f"{NAME}.yaml", "-o", ".", *FLAGS)
        report = self.nvcc("-c", f"{NAME}.cu", "-Xptxas=-v", "-Xcompiler=-Wall,-Wextra")
        self.assertNotRegex(report, "(?i)warning")
        self.assert_no_spill(report)

        libraries = os.environ["SPGEN_LINK"].split(":")
        link = [f"-Xlinker={path}" for path in libraries]
        link += [f"-Xlinker=-rpath,{Path(path).parent}" for path in libraries]
        self.nvcc(
            self.write("main.c", PROGRAM).name, f"{NAME}.o", *link, "-cudart=none", "-o", "app"
        )
        self.assertEqual(execute(self.folder / "app").stdout, f"{NAME}\n")


if __name__ == "__main__":
    del sys.argv[1:]
    main(HAVE_CUDA)
