"""The shipped specs against PyTorch's results, in the simulator or on a GPU.

Ranks that share a GPU go through the staged transport.
"""

from gpu_test import have_gpu
from harness import main
from running import ON, ModelCase


class Autoencoders(ModelCase):
    def test_wan_decoder_in_f32(self):
        self.use("wan_decoder")
        self.check("--dtype=f32", "--ranks=3", "--chunk-dim=W")

    def test_wan_encoder(self):
        self.use("wan_encoder")
        self.check("--dtype=f16", "--ranks=3")

    def test_sd_decoder(self):
        self.use("sd_decoder")
        self.check("--dtype=f16", "--ranks=4")


class SameBits(ModelCase):
    def test_wan_decoder_on_any_rank_count(self):
        self.use("wan_decoder")
        self.check("--ranks=1")
        alone = self.bits("--ranks=1", running=["--whole", "--graph"])
        for ranks in (2, 3, 8):
            self.assertTrue(self.bits(f"--ranks={ranks}") == alone, f"{ranks} ranks differ")
        sharing_one_gpu = {"SPGEN_SIM_DEVICES": 1}
        self.assertTrue(self.bits("--ranks=3", env=sharing_one_gpu) == alone)


class Transformers(ModelCase):
    def test_dit_block(self):
        self.use("dit_block")
        self.check("--ranks=1")
        self.check("--dtype=f32", "--ranks=4")


class Gradients(ModelCase):
    def test_dit_block(self):
        self.use("dit_block_backward")
        self.check("--dtype=f16", "--ranks=2")

    def test_mostly_frozen_sd_decoder(self):
        self.use("sd_decoder_backward")
        self.check("--dtype=f32", "--ranks=3")


if __name__ == "__main__":
    main(ON == "sim" or have_gpu())
