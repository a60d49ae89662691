"""The paths that call nvcc, as far as they go with no GPU."""

import shutil

from consumer import InstalledConsumer
from harness import HAVE_CUDA, cached, execute, main

ONE_LIBRARY = """
find_package(spgen REQUIRED COMPONENTS runtime)
spgen_add_library(blur SPEC "my spec.yaml" ARCH sm_90)
add_executable(app main.c)
target_link_libraries(app PRIVATE blur)
"""
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Nvcc(InstalledConsumer):
    nvcc = cached("CUDAToolkit_NVCC_EXECUTABLE")

    def test_cmake_library_links_and_starts(self):
        self.configure(self.project(ONE_LIBRARY))
        self.make()
        self.assertNotRegex(self.make(), "Generating|Compiling|Linking")
        self.assertIn("blur: ", execute(self.build / "app", env=NO_GPU, status=1).stderr)

    def test_makefile_example_links(self):
        self.assertTrue(self.make_example(f"NVCC={self.nvcc}").exists())

    def test_falls_back_to_the_simulator(self):
        words = ["bench", "filters.yaml", "--ranks=1", "--repeat=1"]
        self.assertIn("on the simulator", self.spgen(*words, env=NO_GPU).stderr)
        self.refused(*words, "--on=gpu", env=NO_GPU, status=3, saying="no GPU can be used")

    def test_runner_loads_what_nvcc_compiles(self):
        """A stand-in claims a GPU, so the real runner gets as far as its first call of CUDA."""
        prefix = shutil.copytree(self.prefix, self.folder / "copy")
        runner = next(prefix.rglob("runner-gpu"))
        runner.rename(runner.with_suffix(".real"))
        self.script(runner, '[ "$1" = probe ] && exec printf "90 Pretend"; exec "$0.real" "$@"')
        words = [prefix / "bin/spgen", "bench", "filters.yaml", "--ranks=1"]
        env = NO_GPU | {"SPGEN_NVCC": self.nvcc}
        said = execute(*words, folder=self.folder, env=env, status=3).stderr
        self.assertRegex(said, r"(?s)on the GPU \(Pretend\).*error: .*(driver|device)")
        self.assertNotIn("cannot load", said)


if __name__ == "__main__":
    main(HAVE_CUDA)
