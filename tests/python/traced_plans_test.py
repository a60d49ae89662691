"""Traced models cost no more than the specs that were written by hand. Nothing runs."""

import json
import subprocess
import sys
import tempfile

import diffusers
import torch
import transformers

import spgen
from support import Case, main

COSTS = ("launches", "bytes_moved", "bytes_sent")


def costs(spec, *options):
    """Of the busiest of four ranks."""
    words = [sys.executable, "-m", "spgen", "plan", spec, "--json", "--ranks", "4", *options]
    ranks = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)["ranks"]
    return {key: max(rank[key] for rank in ranks) for key in COSTS}


def empty(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


class Plans(Case):
    def compare(self, text, name, *options):
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            file.write(text)
            file.flush()
            traced, shipped = costs(file.name), costs(spgen.SPECS / name, *options)
        print(name, {key: f"{traced[key]} / {shipped[key]}" for key in COSTS})
        for key in COSTS:
            self.assertLessEqual(traced[key], 1.1 * shipped[key], key)

    def test_sd_decoder(self):
        with torch.device("meta"):
            vae = diffusers.AutoencoderKL(
                down_block_types=["DownEncoderBlock2D"] * 4,
                up_block_types=["UpDecoderBlock2D"] * 4,
                block_out_channels=[128, 256, 512, 512],
                layers_per_block=2,
            )
        text = spgen.export(vae.bfloat16().eval().decode, empty(1, 4, 256, 256))
        self.compare(text, "sd_vae_decoder.yaml")

    def test_llama_layer(self):
        config = transformers.LlamaConfig(
            intermediate_size=14336, num_key_value_heads=8, num_hidden_layers=1
        )
        with torch.device("meta"):
            model = transformers.LlamaModel(config).bfloat16().eval()
        text = spgen.export(model, (), {"inputs_embeds": empty(1, 8192, 4096), "use_cache": False})
        self.compare(text, "llama_layers.yaml", "-Ddepth=1")


if __name__ == "__main__":
    main()
