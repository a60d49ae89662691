"""Times a check on the CPU: the Wan decoder in the simulator, beside diffusers, in turn.

    python tests/bench/cpu.py build/bin/spgen

spgen's time is the whole `spgen run --on sim --ranks 2` in bf16: planning, compiling, starting MPI,
loading the weights and running. diffusers' time is that of one f32 decode, after one to warm up.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from safetensors.torch import load_file, save_file

SPEC = Path(__file__).resolve().parents[2] / "specs/wan21_vae_decoder.yaml"
SIZE = {"width": 128, "height": 96, "frames": 5, "dim": 96}
RANKS = 2
TOLERANCE = 4e-2  # that of `spgen check` for bf16


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_spgen(spgen, size, folder, cache):
    words = [spgen, "run", SPEC, "--on=sim", f"--ranks={RANKS}", "--dtype=bf16"]
    words += [f"-D{name}={value}" for name, value in size.items()]
    words += [f"--{kind}={folder / kind}" for kind in ("weights", "input", "output")]
    subprocess.run(words, env=os.environ | {"SPGEN_CACHE": str(folder / cache)}, check=True)


def report(times, error):
    baseline = statistics.median(times["diffusers"])
    for title, each in times.items():
        median = statistics.median(each)
        spread = f"({min(each):.2f} to {max(each):.2f})"
        print(f"{title:<18} {median:7.2f} s {spread:<18} {median / baseline:5.2f} x diffusers")
    print(f"relative error {error:.1e}")


def measure(spgen, size, turns, folder):
    vae = AutoencoderKLWan(base_dim=size["dim"]).eval()
    latent = torch.randn(1, 16, (size["frames"] + 3) // 4, size["height"] // 8, size["width"] // 8)
    save_file(vae.state_dict(), folder / "weights")
    save_file({"latent": latent}, folder / "input")
    expected = vae.decode(latent).sample

    times = {"diffusers": [], "spgen, cold cache": [], "spgen, warm cache": []}
    for turn in range(turns):
        times["diffusers"].append(seconds(lambda: vae.decode(latent)))
        for title in ("spgen, cold cache", "spgen, warm cache"):
            times[title].append(seconds(lambda t=turn: run_spgen(spgen, size, folder, f"cache{t}")))
    video = load_file(folder / "output")["video"]
    return times, ((video - expected).norm() / expected.norm()).item()


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("spgen")
    parser.add_argument("--turns", type=int, default=3)
    for name, value in SIZE.items():
        parser.add_argument(f"--{name}", type=int, default=value, help=f"default {value}")
    options = parser.parse_args()
    size = {name: getattr(options, name) for name in SIZE}

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:RANKS])
    torch.set_num_threads(RANKS)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        times, error = measure(options.spgen, size, options.turns, Path(folder))
    print(f"{size}, on {RANKS} cores, medians of {options.turns}")
    report(times, error)
    if not error <= TOLERANCE:
        raise SystemExit("the two videos differ")


if __name__ == "__main__":
    main()
