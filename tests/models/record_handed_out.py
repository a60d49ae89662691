"""PyTorch's and diffusers' side of handed_out_test.py: record_handed_out.py FOLDER"""

import json
import sys
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from diffusers.loaders import single_file_utils as converters
from safetensors.torch import save_file
from torch import nn

FORMS = """
inputs: {x: {axes: NCT, shape: [1, 136, 6]}}
parallel: {chunk_dim: T}
layers:
  - {name: normed.0, op: conv1d, out_channels: 8, kernel_size: 3}
  - {name: normed.1, op: conv_transpose1d, out_channels: 136, kernel_size: 3}
  - {name: narrow.0, op: linear, parallel: column}
  - {name: narrow.1, op: linear, parallel: row}
  - {name: narrow.2, op: linear}
  - {name: narrow.3, op: linear}
"""


def write_forms(folder):
    normed = nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv1d(136, 8, 3), dim=2),
        nn.utils.weight_norm(nn.ConvTranspose1d(8, 136, 3)),
    )
    for parameter in normed.parameters():
        parameter.normal_()
    weights = {f"normed.{key}": value for key, value in normed.state_dict().items()}
    x = torch.randn(1, 136, 6)
    y = normed(x).mT
    for i, (dtype, name, shape) in enumerate(
        [
            (torch.float8_e4m3fn, "weight_scale_inv", [2, 2]),
            (torch.float8_e5m2, "weight_scale", [136, 1]),
            (torch.float8_e4m3fnuz, "scale_weight", []),
            (torch.float8_e5m2fnuz, "weight_scale", [1]),
        ]
    ):
        stored = (torch.randn(136, 136) * torch.rand(136, 136) ** 8 * 40).to(dtype)
        scale, bias = (1 + torch.rand(shape)) / 100, torch.randn(136)
        spread = scale.kron(torch.ones(128, 128))[:136, :136] if i == 0 else scale
        y = nn.functional.linear(y, stored.float() * spread, bias)
        parts = {"weight": stored, name: scale, "bias": bias, "input_scale": torch.ones(1)}
        weights |= {f"narrow.{i}.{key}": value for key, value in parts.items()}
    (folder / "forms.yaml").write_text(FORMS)
    save_file(weights, folder / "forms.weights")
    save_file({"x": x, "output": y.mT.contiguous()}, folder / "forms.reference")


def assert_undone(keys, naming, convert):
    """The converter turns each key of the naming back into the spec's own."""
    numbered = {others[naming]: torch.tensor([i]) for i, others in enumerate(keys.values())}
    converted = {key: int(value) for key, value in convert(numbered).items()}
    assert converted == {key: i for i, key in enumerate(keys)}, set(converted) ^ set(keys)


def write_sd(folder, keys):
    vae = AutoencoderKL(
        block_out_channels=[32, 64, 128, 128],
        down_block_types=4 * ["DownEncoderBlock2D"],
        up_block_types=4 * ["UpDecoderBlock2D"],
        layers_per_block=2,
    )
    assert_undone(keys, 0, lambda file: converters.convert_ldm_vae_checkpoint(file, vae.config))
    assert_undone(keys, 1, vae._fix_state_dict_keys_on_load)
    weights = {  # its attention is made of 1x1 convolutions
        f"first_stage_model.{keys[key][0]}": value[..., None, None] if value.ndim == 2 else value
        for key, value in vae.state_dict().items()
    }
    latent = torch.randn(1, 4, 4, 4)
    save_file(weights, folder / "sd.weights")
    image = vae.decode(latent).sample.contiguous()
    save_file({"latent": latent, "image": image}, folder / "sd.reference")


def main(folder):
    keys = json.loads((folder / "keys.json").read_text())
    assert_undone(keys["wan21"], 0, converters.convert_wan_vae_to_diffusers)
    write_sd(folder, keys["sd"])
    write_forms(folder)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    main(Path(sys.argv[1]))
