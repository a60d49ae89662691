"""Which attention runs on wgmma, and what it is said to cost."""

import json

from harness import SOURCE, Case, main
from layers import HOPPER, sequence


class Choice(Case):
    def attention(self, spec, *flags):
        steps = json.loads(self.spgen("plan", spec, *flags, "--json").stdout)["steps"]
        return [step for step in steps if step["primitive"] == "attend"]

    def families(self, spec, *flags):
        steps = self.attention(self.write("model.yaml", spec), *flags)
        return [step["family"] for step in steps]

    def test_all_attention_of_the_transformers_and_autoencoders(self):
        models = {
            "wan21_dit_blocks": ["-Ddepth=2", "--backward"],
            "llama_layers": ["-Ddepth=1", "--backward"],
            "wan21_vae_decoder": [],
            "sd_vae_decoder": [],
        }
        for name, flags in models.items():
            for ranks in (1, 8):
                spec = SOURCE / f"specs/{name}.yaml"
                steps = self.attention(spec, HOPPER, f"--ranks={ranks}", *flags)
                self.assertEqual({step["family"] for step in steps}, {"attend_wgmma"}, name)

    def test_the_rest_falls_to_the_other_family(self):
        plain = sequence(200, 200, 128)
        self.assertEqual(self.families(plain, HOPPER, "--dtype=f16"), ["attend_wgmma"])
        for flags in (["--arch=sm_90"], ["--arch=sm_100"], [HOPPER, "--dtype=f32"]):
            self.assertEqual(self.families(plain, "--dtype=f16", *flags), ["attend"], flags)
        for spec in (
            sequence(200, 200, 96),
            sequence(200, 64, 128),
            sequence(200, 200, 128, options="scale: -1"),
            sequence(200, 200, 128, options="window: 9"),
            *(
                sequence(200, 200, 128, options=f"{key}: extra").replace(
                    "inputs:", f"inputs:\n  extra: {{axes: {axes}, shape: [1, 200]}}"
                )
                for key, axes in (("key_mask", "NS"), ("bias", "NL"), ("lengths", "NB"))
            ),
            plain.replace(
                "v: {axes: NSC, shape: [1, 200, 128]", "v: {axes: NSC, shape: [1, 200, 64]"
            ),
        ):
            self.assertEqual(self.families(spec, HOPPER, "--dtype=f16"), ["attend"], spec)

    def test_wide_heads_have_only_a_forward_pass(self):
        families = self.families(sequence(200, 200, 512), HOPPER, "--dtype=f16", "--backward")
        self.assertEqual(families, ["attend_wgmma", "attend", "attend"])

    def test_costs_meet_the_trial_kernels(self):
        """Their milliseconds on an H100: forward, query gradient and key gradient."""
        for tokens, size, heads, timed, error in (
            (32760, 128, 12, [9.6095, 13.3215, 19.8469], 0.01),
            (16384, 64, 16, [2.1506], 0.01),
            (901, 128, 2, [0.0173, 0.0198, 0.0290], 0.1),
        ):
            spec = self.write("model.yaml", sequence(tokens, tokens, size, heads, heads))
            flags = ["--backward"] if len(timed) > 1 else []
            steps = self.attention(spec, HOPPER, "--dtype=bf16", *flags)
            for step, milliseconds in zip(steps, timed, strict=True):
                self.assertAlmostEqual(1e3 * step["launch_seconds"] / milliseconds, 1, delta=error)


if __name__ == "__main__":
    main()
