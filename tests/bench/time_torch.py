"""Times plain_torch.py on the shapes of a `spgen plan --json`, and prints the median in ms.

With --record, it instead writes weights and an f32 reference for `spgen check`, which shows that
both sides compute the same function.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from plain_torch import Tensors, channels_last, decode, decode_chunk, dit_block

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_PASSES = 2


def random_weight(key: str, shape: list[int]) -> torch.Tensor:
    if key.endswith(("bias", "table")):
        return 0.1 * torch.randn(shape)
    if len(shape) == 1:
        return 1 + 0.1 * torch.randn(shape)
    return torch.randn(shape) / math.sqrt(math.prod(shape[1:]))


def random_tensors(plan: Any) -> tuple[Tensors, Tensors]:
    """Weights and inputs that bf16 holds exactly."""
    torch.manual_seed(0)
    weights = {w["key"]: random_weight(w["key"], w["shape"]).bfloat16() for w in plan["weights"]}
    inputs = {i["name"]: (2 * torch.rand(i["shape"]) - 1).bfloat16() for i in plan["inputs"]}
    return weights, inputs


def make_pass(plan: Any, dtype: torch.dtype, compiled: bool) -> Callable[[], torch.Tensor]:
    weights, inputs = (
        {key: channels_last(value.to(DEVICE, dtype)) for key, value in tensors.items()}
        for tensors in random_tensors(plan)
    )
    if "latent" in inputs:
        chunker = torch.compile(decode_chunk, dynamic=False) if compiled else decode_chunk
        return lambda: decode(weights, inputs, chunker)
    block = torch.compile(dit_block, dynamic=False) if compiled else dit_block
    return lambda: block(weights, inputs)


def milliseconds(one_pass: Callable[[], torch.Tensor]) -> float:
    if DEVICE == "cpu":
        start = time.perf_counter()
        one_pass()
        return 1000 * (time.perf_counter() - start)
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    begin.record()
    one_pass()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end)


def record(plan: Any, stem: Path) -> None:
    torch.backends.cudnn.allow_tf32 = False
    weights, inputs = random_tensors(plan)
    output = make_pass(plan, torch.float32, compiled=False)().cpu()
    save_file(weights, stem.with_suffix(".weights"))
    save_file(inputs | {plan["outputs"][0]["name"]: output}, stem.with_suffix(".reference"))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--record", action="store_true", help="write files beside the plan")
    options = parser.parse_args()

    plan = json.loads(options.plan.read_text())
    if options.record:
        record(plan, options.plan)
        return
    torch.backends.cudnn.benchmark = True
    one_pass = make_pass(plan, torch.bfloat16, options.compile)
    times = [milliseconds(one_pass) for _ in range(WARM_UP_PASSES + options.repeat)]
    print(statistics.median(times[WARM_UP_PASSES:]))


if __name__ == "__main__":
    main()
