"""Projects that use spgen, as the tests of its packaging set them up."""

import shutil
import tempfile
from pathlib import Path

from harness import BUILD, SOURCE, Case, cached, execute

MPIEXEC = cached("MPIEXEC_EXECUTABLE")
SMALL_WAN = ["dim=8", "height=32", "width=16"]
BLURRED = "0 0 0 0 0 0 0\n0 0 1 2 1 0 0\n0 0 2 4 2 0 0\n0 0 1 2 1 0 0\n0 0 0 0 0 0 0\n"
NO_CUDA = ["-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"]
NO_MPI = ["-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON"]


class Consumer(Case):
    def project(self, body, languages="C"):
        """It holds the program and the spec of the Makefile example."""
        head = f"cmake_minimum_required(VERSION 3.22)\nproject(user LANGUAGES {languages})\n"
        source = self.write("the source/CMakeLists.txt", head + body).parent
        shutil.copy(SOURCE / "examples/makefile/main.c", source)
        shutil.copy(SOURCE / "examples/makefile/blur.yaml", source / "my spec.yaml")
        return source

    def configure(self, source, *options, generator="Unix Makefiles", status=0):
        self.build = self.folder / f"build {generator}"
        words = ["-S", source, "-B", self.build, "-G", generator, *options]
        return execute("cmake", *words, status=status)

    def make(self, *options):
        return execute("cmake", "--build", self.build, "--parallel", 2, *options).stdout

    def check_wan(self, prefix, ranks):
        spgen, spec = prefix / "bin/spgen", prefix / "share/spgen/specs/wan21_vae_decoder.yaml"
        execute(spgen, spec, "-o", "wan", folder=self.folder)
        self.assertEqual(self.files("wan"), ["wan21_vae_decoder.cu", "wan21_vae_decoder.h"])
        small = [f"-D{define}" for define in [*SMALL_WAN, "frames=5"]]
        done = execute(spgen, "check", spec, f"--ranks={ranks}", *small, folder=self.folder)
        self.assertIn("PASSED", done.stdout)


class InstalledConsumer(Consumer):
    """The build is installed, and the installation then moved."""

    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory(prefix="spgen-")
        cls.addClassCleanup(scratch.cleanup)
        first = Path(scratch.name) / "first"
        execute("cmake", "--install", BUILD, "--prefix", first)
        cls.prefix = first.rename(first.with_name("moved here"))

    def configure(self, source, *options, **how):
        return super().configure(source, f"-DCMAKE_PREFIX_PATH={self.prefix}", *options, **how)

    def make_example(self, *words):
        example = shutil.copytree(SOURCE / "examples/makefile", self.folder / "example")
        env = {"PKG_CONFIG_PATH": next(self.prefix.rglob("pkgconfig"))}
        execute("make", *words, folder=example, env=env)
        execute("make", "--question", *words, folder=example, env=env)
        return example / "main"
