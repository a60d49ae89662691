"""Runs denoiser.yaml on PyTorch's tensors, beside the module that it describes.

python infer.py                   planned and compiled as it runs
python infer.py libdenoiser.so    from the library that CMakeLists.txt builds
"""

import sys

import torch

from denoiser import SHAPE, SPEC, Denoiser

torch.manual_seed(0)
torch.set_grad_enabled(False)
module, noisy = Denoiser(), torch.randn(SHAPE)

if len(sys.argv) > 1:
    from spgen_model import Model

    with Model(sys.argv[1], "denoiser", module.state_dict()) as built:
        clean = built.forward({"noisy": noisy.to(built.device)})["clean"].cpu()
else:
    import spgen

    model = spgen.Model(SPEC, module)
    clean = model(noisy.to("cuda" if torch.cuda.is_available() else "cpu"))["clean"].cpu()

expected = module(noisy)
torch.testing.assert_close(clean, expected, rtol=1e-4, atol=1e-4)
print(f"largest difference from PyTorch: {(clean - expected).abs().max():.1e}")
