"""Writes references/ with PyTorch and diffusers 0.35.2, in f32: python make_references.py"""

import torch
from diffusers import AutoencoderKL, AutoencoderKLWan
from diffusers.models.transformers.transformer_wan import WanTransformerBlock
from safetensors.torch import save_file

from cases import INSTANCES, REFERENCES, input_values, weight_values

# Each of these gives a module, its inputs' shapes, its output's name, and a function that runs it.


def wan21_vae_decoder(dim, frames, height, width):
    vae = AutoencoderKLWan(base_dim=dim)
    shapes = {"latent": [1, 16, (frames + 3) // 4, height // 8, width // 8]}
    return vae, shapes, "video", lambda latent: vae.decode(latent).sample


def wan21_vae_encoder(dim, frames, height, width):
    vae = AutoencoderKLWan(base_dim=dim)
    shapes = {"video": [1, 3, frames, height, width]}
    return vae, shapes, "moments", lambda video: vae.encode(video).latent_dist.parameters


def sd_vae_decoder(dim, height, width):
    vae = AutoencoderKL(
        block_out_channels=[dim, 2 * dim, 4 * dim, 4 * dim],
        down_block_types=4 * ["DownEncoderBlock2D"],
        up_block_types=4 * ["UpDecoderBlock2D"],
        layers_per_block=2,
    )
    shapes = {"latent": [1, 4, height // 8, width // 8]}
    return vae, shapes, "image", lambda latent: vae.decode(latent).sample


def wan21_dit_blocks(depth, tokens, text_tokens, heads, head_dim, ffn_dim):
    dim = heads * head_dim
    blocks = [WanTransformerBlock(dim, ffn_dim, heads, cross_attn_norm=True) for _ in range(depth)]
    shapes = {"hidden": [1, tokens, dim], "text": [1, text_tokens, dim], "time": [1, 6 * dim]}
    shapes["cos"] = shapes["sin"] = [tokens, head_dim]

    def run(hidden, text, time, cos, sin):
        tables = cos.view(1, tokens, 1, head_dim), sin.view(1, tokens, 1, head_dim)
        for block in blocks:
            hidden = block(hidden, text, time.view(1, 6, dim), tables)
        return hidden

    return torch.nn.ModuleDict({"blocks": torch.nn.ModuleList(blocks)}), shapes, "output", run


def masks():
    module = torch.nn.ParameterDict({"table": torch.empty(4, 110, 9)})
    shapes = {"q": [2, 110, 32], "k": [2, 110, 16], "v": [2, 110, 16], "text": [2, 9, 16]}
    shapes |= {"mask": [2, 110], "lengths": [2, 4], "text_lengths": [1, 4]}

    def attend(q, k, v, seen, bias):
        q, k, v = (x.unflatten(-1, (-1, 8)).transpose(1, 2) for x in (q, k, v))
        mask = torch.where(seen[:, None], bias, -torch.inf)
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        return y.transpose(1, 2).flatten(2)

    def together(lengths, key_lengths, keys):
        own = (lengths.cumsum(1)[:, None] <= torch.arange(110)[:, None]).sum(2)[:, :, None]
        other = (key_lengths.cumsum(1)[:, None] <= torch.arange(keys)[:, None]).sum(2)[:, None]
        return (own == other) & (own < 4)

    def run(q, k, v, text, mask, lengths, text_lengths):
        ahead = torch.arange(110) - torch.arange(110)[:, None]
        seen = mask.bool()[:, None]
        near = seen & together(lengths, lengths, 110) & (ahead >= -20) & (ahead <= 7)
        return (
            attend(q, k, v, seen & (ahead <= 0), 0.0)
            + attend(q, text, text, together(lengths, text_lengths, 9), module["table"])
            + attend(q, k, v, near, k[:, None, :, :4].permute(0, 3, 1, 2))
        )

    return module, shapes, "output", run


def seeded(values, key, shape):
    return torch.tensor(values(key, shape)).view(shape)


def gradients(instance, module, inputs, name, output):
    output.backward(seeded(input_values, f"grad.{name}", output.shape))
    # diffusers gives a pair's whole gradient to the one entry that it reads.
    leaves = {key: value for key, value in inputs.items() if key not in ("cos", "sin")}
    leaves |= {k: v for k, v in module.named_parameters() if not k.startswith(instance.frozen)}
    return {f"grad.{key}": leaf.grad for key, leaf in leaves.items() if leaf.grad is not None}


def results(instance):
    module, shapes, name, run = globals()[instance.spec](**instance.params)
    module.load_state_dict(
        {key: seeded(weight_values, key, old.shape) for key, old in module.state_dict().items()}
    )
    inputs = {k: seeded(input_values, k, shape).requires_grad_() for k, shape in shapes.items()}
    output = run(**inputs)
    found = gradients(instance, module, inputs, name, output) if instance.backward else {}
    return {key: value.detach().contiguous() for key, value in (found | {name: output}).items()}


if __name__ == "__main__":
    for label, instance in INSTANCES.items():
        save_file(results(instance), REFERENCES / f"{label}.safetensors")
