"""What nvcc makes of the transforms of a full-size block."""

import re

from harness import HAVE_CUDA, SOURCE, Case, cached, execute, main
from layers import CAUSAL, residual_block


class Assembly(Case):
    def stack_frames(self, channels):
        spec = residual_block(channels, 81, 240, 416) + "  - {name: n3, op: rms_norm}\n"
        spec += f"  - {{name: c, {CAUSAL}}}\n  - {{op: add, from: [c, b]}}\n"
        self.spgen(self.write("model.yaml", spec), "-o", ".", "--arch=sm_90", "--conv=4x1x4")
        said = execute(
            *[cached("CUDAToolkit_NVCC_EXECUTABLE"), "-arch=sm_90", "-cubin", "-Xptxas=-v"],
            *[f"-I{SOURCE / 'runtime/include'}", "model.cu"],
            folder=self.folder,
        ).stderr
        self.assertNotIn("warning", said)
        frames = re.findall(r"for \S*(?:transform|audit)\S*\n\s*(\d+) bytes stack frame", said)
        return [int(frame) for frame in frames]

    def test_a_tile_stays_in_registers(self):
        self.assertEqual(set(self.stack_frames(192)), {0})

    def test_wider_rows_spill_only_a_few_words(self):
        self.assertLessEqual(max(self.stack_frames(256)), 32)


if __name__ == "__main__":
    main(HAVE_CUDA)
