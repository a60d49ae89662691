"""Trains denoiser.yaml through autograd, beside the same training in plain PyTorch.

torchrun --nproc-per-node 2 train.py                    planned and compiled as it runs
mpiexec -n 2 python train.py libdenoiser_training.so    from the library that CMakeLists.txt builds
"""

import copy
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from denoiser import SHAPE, SPEC, Denoiser
from spgen_model import Model

STEPS = 5


class Generated(torch.autograd.Function):
    """Autograd for a library that was built ahead of time; spgen.Model brings its own."""

    @staticmethod
    def forward(ctx: Any, model: Model, keys: list[str], noisy: Tensor, *weights: Tensor) -> Tensor:
        ctx.model, ctx.keys = model, keys
        for key, weight in zip(keys, weights, strict=True):
            model.set_weight(key, weight)
        return model.forward({"noisy": noisy})["clean"]

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = ctx.model.backward({"grad.clean": gradient[0].contiguous()})
        return None, None, found["grad.noisy"], *(found[f"grad.{key}"] for key in ctx.keys)


def train(module: nn.Module, call: Callable[[Tensor], Tensor], device: str) -> Tensor:
    random = torch.Generator().manual_seed(1)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.2)
    losses = []
    for _ in range(STEPS):
        clean = torch.rand(SHAPE, generator=random)
        noisy = clean + 0.1 * torch.randn(SHAPE, generator=random)
        loss = nn.functional.mse_loss(call(noisy.to(device)), clean.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


def train_spec(module: nn.Module) -> tuple[int, Tensor]:
    """Every rank passes the same whole tensors, and gets the same whole results and gradients."""
    import spgen

    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    model = spgen.Model(SPEC, module.to(device))
    return int(os.environ.get("RANK", 0)), train(module, lambda x: model(x)["clean"], device)


def train_library(module: nn.Module, library: str) -> tuple[int, Tensor]:
    with Model(library, "denoiser", module.state_dict()) as model:
        keys, weights = zip(*module.to(model.device).named_parameters(), strict=True)
        return model.rank, train(
            module, lambda x: Generated.apply(model, keys, x, *weights), model.device
        )


def main() -> None:
    torch.manual_seed(0)
    plain = Denoiser()
    ours = copy.deepcopy(plain)
    rank, losses = train_library(ours, sys.argv[1]) if len(sys.argv) > 1 else train_spec(ours)
    expected = train(plain, plain, "cpu")
    if rank == 0:
        for step in range(STEPS):
            print(f"step {step}: loss {losses[step]:.6f}, in PyTorch {expected[step]:.6f}")
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


if __name__ == "__main__":
    main()
