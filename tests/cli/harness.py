"""What the tests of the program share. They use only Python's standard library."""

import itertools
import json
import math
import os
import random
import resource
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["SPGEN_BUILD"])
SPGEN = BUILD / "bin/spgen"
HAVE_CUDA = os.environ["SPGEN_HAVE_CUDA"] == "ON"
SKIPPED = 77

# Whatever a name could use to break out of C, JSON, XML, a depfile or a terminal.
HOSTILE = "*/ \"q\" 's' \\ <b>&amp; $(x) #\n\x1b[2J ??/ é"

# Rows 0-15 are rank 0's, 16-31 rank 1's and 32-47 rank 2's.
FILTERS = """
name: filters
params: {height: 48}
inputs:
  x: {axes: NCHW, shape: [1, 1, height, 5]}
outputs:
  y: {}
parallel: {ranks: 3, chunk_dim: H}
layers:
  - {name: first, op: conv2d, kernel_size: 3, padding: 1, bias: false}
  - {name: bend, op: relu}
  - {name: second, op: conv2d, kernel_size: 3, padding: 1, bias: false}
"""


def cached(name):
    """A variable of the CMake build under test."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    return cache.partition(f"\n{name}:")[2].partition("=")[2].partition("\n")[0]


class Tensor(NamedTuple):
    shape: list
    values: list

    def packed(self):
        return struct.pack(f"<{len(self.values)}f", *self.values)

    def changed(self, places, change):
        places = set(places)
        return Tensor(
            self.shape, [change(v) if i in places else v for i, v in enumerate(self.values)]
        )


def small_integers(shape, seed):
    """Sums of their products are exact in f32, in any order."""
    dice = random.Random(seed)
    return Tensor(list(shape), [float(dice.randint(-3, 3)) for _ in range(math.prod(shape))])


def convolve(picture, taps):
    height, width = picture.shape[-2:]

    def at(row, column):
        inside = 0 <= row < height and 0 <= column < width
        return picture.values[row * width + column] if inside else 0

    def pixel(row, column):
        return sum(w * at(row + i // 3 - 1, column + i % 3 - 1) for i, w in enumerate(taps.values))

    return Tensor(
        picture.shape, [pixel(*p) for p in itertools.product(range(height), range(width))]
    )


def filters_case():
    """The weights of FILTERS, and all its tensors."""
    weights = {f"{name}.weight": small_integers([1, 1, 3, 3], name) for name in ("first", "second")}
    x = small_integers([1, 1, 48, 5], "x")
    first = convolve(x, weights["first.weight"])
    bend = Tensor(first.shape, [max(value, 0) for value in first.values])
    y = convolve(bend, weights["second.weight"])
    return weights, {"x": x, "first": first, "bend": bend, "second": y, "y": y}


def safetensors(tensors):
    header, data = {}, bytearray()
    for key, tensor in tensors.items():
        offsets = [len(data), len(data) + 4 * len(tensor.values)]
        header[key] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.packed()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def npy(tensor):
    text = repr({"descr": "<f4", "fortran_order": False, "shape": tuple(tensor.shape)}) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text.encode() + tensor.packed()


def load(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    tensors = {}
    for key, entry in json.loads(content[8:start]).items():
        data = content[start:][slice(*entry["data_offsets"])]
        if entry["dtype"] == "BF16":
            data = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2))
        layout = f"<{len(data) // 2}e" if entry["dtype"] == "F16" else f"<{len(data) // 4}f"
        tensors[key] = Tensor(entry["shape"], list(struct.unpack(layout, data)))
    return tensors


def execute(*words, folder=None, status=0, env=None, file_limit=None):
    """Fails unless the command ends with `status`. Past `file_limit` bytes, the disk is full."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))

    done = subprocess.run(
        [str(word) for word in words],
        cwd=folder,
        env=os.environ | {key: str(value) for key, value in (env or {}).items()},
        preexec_fn=limit if file_limit else None,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
    )
    if done.returncode != status:
        raise AssertionError(f"{words} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class Case(unittest.TestCase):
    """Each test has a folder of its own, with a space in its name, that holds filters.yaml."""

    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="spgen test ")
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.write("filters.yaml", FILTERS)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            content = safetensors(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def script(self, name, body):
        path = self.write(name, f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def files(self, name="."):
        top = self.folder / name
        return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())

    def spgen(self, *words, **how):
        return execute(SPGEN, *words, folder=self.folder, **how)

    def refused(self, *words, saying, status=2, **how):
        message = self.spgen(*words, status=status, **how).stderr
        for pattern in [saying] if isinstance(saying, str) else saying:
            self.assertRegex(message, pattern)
        return message


def main(can_run=True):
    if not can_run:
        sys.exit(SKIPPED)
    unittest.main()
