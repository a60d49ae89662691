"""What nvcc makes of attention on wgmma. Counting instructions needs cuobjdump and nvdisasm."""

import re
import shutil

from harness import HAVE_CUDA, SOURCE, Case, cached, execute, main
from layers import HOPPER, padded_frames, sequence

# The main loops of the trial kernels that ran on an H100, under CUDA 13.0.
TRIAL_128 = [458, 400, 307]  # forward, query gradient, key gradient
TRIAL_64 = [436]


def shortest_loop(function):
    """Of those with a wgmma. The others have a mask, or enclose it."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", function)
    code = {int(address, 16): text for address, text in lines}
    loops = []
    for end, text in code.items():
        branch = re.search(r"BRA.* (0x[0-9a-f]+)", text)
        body = [code[at] for at in code if branch and int(branch[1], 16) <= at <= end]
        if any("HGMMA" in line for line in body):
            loops.append(body)
    return min(loops, key=len)


class Assembly(Case):
    def compile(self, spec, *flags, spilling=0):
        self.spgen(self.write("model.yaml", spec), "-o", ".", HOPPER, "--dtype=bf16", *flags)
        report = execute(
            *[cached("CUDAToolkit_NVCC_EXECUTABLE"), "-gencode=arch=compute_90a,code=sm_90a"],
            *[f"-I{SOURCE / 'runtime/include'}", "-cubin", "-Xptxas=-v", "model.cu"],
            folder=self.folder,
        )
        said = report.stdout + report.stderr
        self.assertNotRegex(said, "(?i)warning|serialized|ignored")
        frames = re.findall(r"Function properties for \S*attend_wgmma\S*\n\s*(.*)", said)
        self.assertEqual(len(frames), 3 if "--backward" in flags else 1)
        self.assertLessEqual(max(map(int, re.findall(r"\d+", " ".join(frames)))), spilling, frames)

    def assert_as_short_as(self, trials):
        if not shutil.which("cuobjdump") or not shutil.which("nvdisasm"):
            self.skipTest("it compiles cleanly, but cuobjdump or nvdisasm is not on PATH")
        listing = execute("cuobjdump", "-sass", self.folder / "model.cubin").stdout
        functions = [text for text in listing.split("Function : ") if "HGMMA" in text]
        functions.sort(key=lambda text: int(re.search(r"attend_wgmma_(\d+?)\d\dattend", text)[1]))
        for function, trial in zip(functions, trials, strict=True):
            loop = shortest_loop(function)
            self.assertLessEqual(len(loop), 1.1 * trial)
            self.assertNotRegex("\n".join(loop), "LDL|STL")

    def test_head_128(self):
        self.compile(sequence(32760, 32760, 128, heads=12, kv_heads=12), "--backward")
        self.assert_as_short_as(TRIAL_128)

    def test_head_64(self):
        self.compile(sequence(16384, 16384, 64, heads=16, kv_heads=16))
        self.assert_as_short_as(TRIAL_64)

    def test_causal_and_copied_by_threads(self):
        """A gradient's producer has only 24 registers for its addresses."""
        self.compile(padded_frames(128), "--backward", spilling=199)
        self.assert_as_short_as(TRIAL_128)

    def test_head_512(self):
        self.compile(sequence(16384, 16384, 512))


if __name__ == "__main__":
    main(HAVE_CUDA)
