"""Public checkpoints, as transformers loads them, through spgen.compile.

It downloads 1 GB and takes minutes in the simulator, so CMake needs -DSPGEN_TEST_CHECKPOINTS=ON.
"""

import torch
import transformers

import spgen
from spgen.tracing.structure import take_apart
from support import DEVICE, RANK, Case, main, random


class Checkpoints(Case):
    def compare(self, kind, name, *args):
        model = kind.from_pretrained(name, dtype=torch.float32).to(DEVICE)
        fast = spgen.compile(model)
        got, want = fast(*args), model(*args)
        self.assertIs(type(got), type(want))
        pairs = list(zip(take_apart(got)[0], take_apart(want)[0], strict=True))
        errors = [float((a - b).norm() / b.norm()) for a, b in pairs]
        if RANK == 0:
            print(f"{name}: {errors[0]:.1e}, at most {max(errors):.1e};", spgen.stats(fast))
        for a, b in pairs:
            self.assert_close(a, b, 1e-4)

    def test_smollm2_with_its_cache_of_keys(self):
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        prompt = "Three ranks share this sentence, and each of them reads only a part of it."
        ids = transformers.AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
        self.compare(transformers.AutoModelForCausalLM, name, ids.input_ids.to(DEVICE))

    def test_dinov2(self):
        self.compare(transformers.AutoModel, "facebook/dinov2-small", random(1, 3, 644, 420))

    def test_wav2vec2(self):
        self.compare(transformers.AutoModelForCTC, "facebook/wav2vec2-base-960h", random(1, 80000))


if __name__ == "__main__":
    main()
