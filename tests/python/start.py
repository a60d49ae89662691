"""start.py SCRIPT RANKS runs a test here in the Python that SPGEN_PYTHON names, under torchrun.

It reports a skip where that Python lacks what the test needs.
"""

import os
import subprocess
import sys
from pathlib import Path

SKIPPED = 77

script, ranks = Path(__file__).with_name(sys.argv[1]), int(sys.argv[2])
python = [os.environ.get("SPGEN_PYTHON", sys.executable), "-B"]
optional = ("diffusers", "transformers")
needs = ["torch", *(name for name in optional if f"\nimport {name}" in script.read_text())]
probe = f"import importlib.util as u; assert all(map(u.find_spec, {needs}))"
if os.environ.get("SPGEN_ON") == "gpu":
    probe += "; import torch; assert torch.cuda.is_available()"
if subprocess.run([*python, "-c", probe], capture_output=True, check=False).returncode:
    sys.exit(SKIPPED)
torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
words = [*python, *(torchrun if ranks > 1 else []), script, *sys.argv[3:]]
# Compiling takes longer than running such small models.
defaults = {"SPGEN_CFLAGS": "-O0", "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
os.execvpe(words[0], words, defaults | dict(os.environ))
