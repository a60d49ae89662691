"""The PyTorch module that denoiser.yaml describes."""

from pathlib import Path

import torch
from torch import nn

SPEC = Path(__file__).with_suffix(".yaml")
SHAPE = (2, 3, 21, 16)


class Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.widen = nn.Conv2d(3, 16, 3, padding=1)
        self.norm = nn.GroupNorm(4, 16)
        self.narrow = nn.Conv2d(16, 3, 3, padding=1)

    def forward(self, noisy: torch.Tensor) -> torch.Tensor:
        return noisy + self.narrow(nn.functional.silu(self.norm(self.widen(noisy))))
