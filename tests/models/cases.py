"""Small instances of the shipped specs, and the seeded tensors that they run on.

Only PyTorch's results are kept in references/. Weights and inputs are drawn again from their keys,
here, both by make_references.py and by the tests.
"""

import math
import random
from pathlib import Path
from typing import NamedTuple

SPECS = Path(__file__).resolve().parents[2] / "specs"
REFERENCES = Path(__file__).resolve().parent / "references"


class Instance(NamedTuple):
    spec: str
    params: dict
    backward: bool = False
    frozen: tuple = ()
    folder: Path = SPECS

    def words(self):
        """For spgen's command line."""
        words = [self.folder / f"{self.spec}.yaml", *(f"-D{k}={v}" for k, v in self.params.items())]
        return words + ["--backward"] * self.backward + [f"--freeze={p}" for p in self.frozen]


# Five latent rows and 45 tokens: no rank count in the tests divides them, and 8 leaves ranks empty.
WAN = {"dim": 8, "frames": 9, "height": 40, "width": 16}
SD = {"dim": 32, "height": 40, "width": 16}
DIT = {"depth": 1, "tokens": 45, "text_tokens": 7, "heads": 3, "head_dim": 16, "ffn_dim": 72}

INSTANCES = {
    "wan_decoder": Instance("wan21_vae_decoder", WAN),
    "wan_encoder": Instance("wan21_vae_encoder", WAN),
    "sd_decoder": Instance("sd_vae_decoder", SD),
    "sd_decoder_backward": Instance(
        "sd_vae_decoder", SD, backward=True, frozen=("decoder.mid_block", "decoder.up_blocks")
    ),
    "dit_block": Instance("wan21_dit_blocks", DIT),
    "dit_block_backward": Instance("wan21_dit_blocks", DIT, backward=True),
    "masks_backward": Instance(
        "masks", {}, backward=True, folder=Path(__file__).with_name("specs")
    ),
}

# Some queries see no key, a sequence is empty, and one passes the end of the tokens.
WHOLE_INPUTS = {
    "mask": [0] * 5 + [1, 1, 0] * 25 + [0] * 30 + [1] * 20 + [0] * 70 + [1] * 20,
    "lengths": [41, 0, 3, 50, 17, 60, 1, 99],
    "text_lengths": [3, 2, 0, 3],
}


def draw(key, count, middle, reach):
    """Multiples of reach / 128. With a power of two for `reach`, every dtype holds them exactly."""
    levels = [middle + reach * (level - 128) / 128 for level in range(256)]
    return [levels[byte] for byte in random.Random(key).randbytes(count)]


def input_values(key, shape):
    if key in WHOLE_INPUTS:
        return [float(value) for value in WHOLE_INPUTS[key]]
    if key in ("cos", "sin"):  # diffusers reads one entry of each pair
        return [value for value in draw(key, math.prod(shape) // 2, 0, 1) for _ in range(2)]
    return draw(key, math.prod(shape), 0, 2)


def weight_values(key, shape):
    """Scaled so that activations neither fade nor grow, and few outputs meet a clamp."""
    count = math.prod(shape)
    if not key.endswith(("weight", "gamma")):
        return draw(key, count, 0, 0.25)
    if count == shape[0]:
        return [1 + round(value * 128) / 128 for value in draw(key, count, 0, 0.25)]
    return draw(key, count, 0, 2.0 ** round(math.log2(shape[0] / count) / 2 + 0.3))
