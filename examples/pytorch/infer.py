"""Calls a generated library on PyTorch's tensors, by pointer: python infer.py libdenoiser.so"""

import sys

import torch

from denoiser import SHAPE, Denoiser
from spgen_model import Model

torch.manual_seed(0)
module, noisy = Denoiser(), torch.randn(SHAPE)

with Model(sys.argv[1], "denoiser", module.state_dict()) as model:
    clean = model.forward({"noisy": noisy.to(model.device)})["clean"].cpu()

expected = module(noisy).detach()
torch.testing.assert_close(clean, expected, rtol=1e-4, atol=1e-4)
print(f"largest difference from PyTorch: {(clean - expected).abs().max():.1e}")
