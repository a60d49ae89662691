"""Times the decode of diffusers' Wan VAE, untouched and after spgen.parallelize, and prints JSON.

    time_parallelize.py width=832 height=480 frames=81 [dim=96] [--repeat N]

Each result is also compared with the untouched module's in f32, on the first two latent frames.
"""

import argparse
import copy
import json
import statistics
from typing import Any

import diffusers
import torch

import spgen
from time_torch import DEVICE, WARM_UP_PASSES, milliseconds

TOLERANCE = 4e-2  # that of `spgen check` for bf16


def median_time(vae: Any, latent: torch.Tensor, repeat: int) -> float:
    times = [milliseconds(lambda: vae.decode(latent)) for _ in range(WARM_UP_PASSES + repeat)]
    return statistics.median(times[WARM_UP_PASSES:])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("params", nargs="+")
    parser.add_argument("--repeat", type=int, default=5, help="0: only compile and compare")
    options = parser.parse_args()
    size = {name: int(value) for name, value in (each.split("=") for each in options.params)}

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    plain = diffusers.AutoencoderKLWan(base_dim=size.get("dim", 96)).bfloat16().to(DEVICE).eval()
    fast = spgen.parallelize(copy.deepcopy(plain))
    shape = (1, 16, (size["frames"] + 3) // 4, size["height"] // 8, size["width"] // 8)
    latent = torch.randn(shape).bfloat16().to(DEVICE)

    want = copy.deepcopy(plain).float().decode(latent[:, :, :2].float()).sample
    got = fast.decode(latent).sample[:, :, : want.shape[2]]
    report = {"relative_error": float((got - want).norm() / want.norm())}
    if not report["relative_error"] < TOLERANCE:
        raise SystemExit(f"spgen.parallelize differs from diffusers: {report}")
    if options.repeat:
        report["spgen.parallelize"] = median_time(fast, latent, options.repeat)
        report["diffusers, untouched"] = median_time(plain, latent, options.repeat)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
