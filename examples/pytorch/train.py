"""Trains a generated model through autograd, beside the same training in plain PyTorch.

mpiexec -n 2 python train.py libdenoiser_training.so
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from denoiser import SHAPE, Denoiser
from spgen_model import Model

STEPS = 5


class Generated(torch.autograd.Function):
    """Every rank passes the same whole tensors, and gets the same whole results."""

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


def main() -> None:
    torch.manual_seed(0)
    plain = Denoiser()
    with Model(sys.argv[1], "denoiser", plain.state_dict()) as model:
        ours = copy.deepcopy(plain).to(model.device)
        keys = [key for key, _ in ours.named_parameters()]
        losses = train(
            ours, lambda x: Generated.apply(model, keys, x, *ours.parameters()), model.device
        )
        expected = train(plain, plain, "cpu")
        if model.rank == 0:
            for step in range(STEPS):
                print(f"step {step}: loss {losses[step]:.6f}, in PyTorch {expected[step]:.6f}")
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)


if __name__ == "__main__":
    main()
