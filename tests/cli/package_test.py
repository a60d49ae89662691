"""The installed package, its archives, and the examples in C."""

import json
import math
import re
import shutil

from consumer import BLURRED, MPIEXEC, NO_CUDA, NO_MPI, SMALL_WAN, InstalledConsumer
from harness import BUILD, SOURCE, Tensor, execute, load, main, small_integers

TWO_LIBRARIES = """
find_package(spgen 0.1 REQUIRED)
spgen_add_library(blur SPEC "my spec.yaml" SIMULATOR)
spgen_add_library(other SPEC "my spec.yaml" SIMULATOR NAME other DTYPE bf16 RANKS 2 CHUNK_DIM W
  BACKWARD FREEZE filter)
add_executable(app main.c uses_other.c)
target_link_libraries(app PRIVATE blur other)
"""
USES_OTHER = '#include "blur.h"\n#include "other.h"\nvoid f(void) { other_destroy(0); }\n'
AT_RUN_TIME = r"""
#include <spgen/jit.h>
#include <stdio.h>

int format, fail; /* the generator has functions of these names */

int main(void) {
    _Alignas(16) float x[4] = {-1, 2}, y[4];
    sp_generator_options spec = {.text = "{inputs: {x: {axes: C, shape: [2]}}, layers: [relu]}"};
    sp_jit *jit;
    sp_model *model;
    sp_generated *generated;
    if (sp_jit_create(&jit, NULL) ||
        sp_jit_model_create(&model, &generated, jit, &spec, NULL, NULL) ||
        sp_model_forward(model, (void *[]){x, y}, NULL) || sp_comm_synchronize(NULL, NULL))
        return fputs(sp_last_error(), stderr), 1;
    printf("%g %g\n", y[0], y[1]);
}
"""


def as_path(folder):
    """Not within another path, as a checkout at /spgen would be in ${prefix}/include/spgen."""
    return rf"(?<![\w}}.]){re.escape(str(folder))}(?![\w.-])|-[IL]{re.escape(str(folder))}"


class Package(InstalledConsumer):
    def test_builds_and_rebuilds(self):
        source = self.project(TWO_LIBRARIES)
        self.write(source / "uses_other.c", USES_OTHER)
        spec = source / "my spec.yaml"
        original = spec.read_text()
        for generator in ["Unix Makefiles"] + (["Ninja"] if shutil.which("ninja") else []):
            spec.write_text(f"include: [more blocks.yaml]\n{original}  - last\n")
            blocks = self.write(source / "more blocks.yaml", "blocks: {last: {layers: [relu]}}")
            self.configure(source, *NO_CUDA, generator=generator)
            self.make()
            self.assertEqual(execute(self.build / "app").stdout, BLURRED)
            self.assertIn("other_backward", (self.build / "other.spgen/other.h").read_text())
            self.assertNotRegex(self.make(), "Generating|Building|Linking")

            blocks.write_text("blocks: {last: {layers: [{op: mul, value: 2}]}}")
            self.make()
            self.assertIn("0 0 4 8 4 0 0", execute(self.build / "app").stdout)
            spec.write_text(original)
            self.make()
            self.assertEqual(execute(self.build / "app").stdout, BLURRED)
            self.assertNotRegex(self.make(), "Generating|Building|Linking")

    def test_finds_the_tool_with_nothing_else(self):
        body = (
            "find_package(spgen REQUIRED)\nadd_custom_target(v ALL COMMAND spgen::spgen --version)"
        )
        for languages in ("NONE", "C"):
            self.configure(self.project(body, languages), *NO_CUDA, *NO_MPI)
            self.assertRegex(self.make(), r"spgen \d")

    def test_a_model_at_run_time(self):
        body = "find_package(spgen REQUIRED COMPONENTS jit_sim)\nadd_executable(app jit.c)\n"
        source = self.project(body + "target_link_libraries(app PRIVATE spgen::jit_sim)")
        self.write(source / "jit.c", AT_RUN_TIME)
        self.configure(source, *NO_CUDA)
        self.make()
        self.assertEqual(execute(self.build / "app").stdout, "0 2\n")

    def test_says_what_a_library_lacks(self):
        source = self.project('find_package(spgen)\nspgen_add_library(blur SPEC "my spec.yaml")')
        self.assertIn("SPGEN_SIMULATOR=ON", self.configure(source, *NO_CUDA, status=1).stderr)

    def test_names_no_path_of_this_checkout(self):
        for path in self.prefix.rglob("*"):
            if path.suffix in (".cmake", ".pc"):
                self.assertNotRegex(path.read_text(), as_path(SOURCE))
                self.assertNotRegex(path.read_text(), as_path(BUILD))
            self.assertFalse(path.is_symlink())

    def test_man_page(self):
        if not shutil.which("groff"):
            self.skipTest("no groff")
        done = execute("groff", "-man", "-ww", "-Tascii", self.prefix / "share/man/man1/spgen.1")
        self.assertEqual((done.stderr, "@" in done.stdout), ("", False))

    def test_archive_checks_the_wan_decoder(self):
        execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "TGZ", "-B", self.folder)
        shutil.unpack_archive(next(self.folder.glob("*.tar.gz")), self.folder / "unpacked")
        self.check_wan(next((self.folder / "unpacked").iterdir()), ranks=2)

    def test_debian_package(self):
        if not shutil.which("dpkg-deb"):
            self.skipTest("no dpkg-deb")
        execute("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", self.folder)
        package = next(self.folder.glob("spgen_*.deb"))
        self.assertIn("libyaml", execute("dpkg-deb", "--field", package, "Depends").stdout)
        execute("dpkg-deb", "--extract", package, self.folder / "root")
        execute(self.folder / "root/usr/bin/spgen", "check", "filters.yaml", folder=self.folder)

    def test_makefile_example(self):
        self.assertEqual(execute(self.make_example("ON=sim")).stdout, BLURRED)

    def test_streaming_example(self):
        def weight(key, shape):
            scale = 0.5 / math.sqrt(math.prod(shape[1:]))
            return Tensor(shape, [scale * value for value in small_integers(shape, key).values])

        spec = SOURCE / "specs/wan21_vae_decoder.yaml"
        words = [spec, "--ranks=2", *(f"-D{define}" for define in [*SMALL_WAN, "frames=5"])]
        wanted = json.loads(self.spgen("plan", *words, "--json").stdout)["weights"]
        weights = self.write("w", {w["key"]: weight(w["key"], w["shape"]) for w in wanted})
        latent = self.write("z", {"latent": small_integers([1, 16, 2, 4, 2], "latent")})
        self.spgen("run", *words, "--on=sim", "--weights", weights, "--input", latent, "-o", "y")
        video = load(self.folder / "y")["video"].values
        plane = len(video) // 3
        expected = [int(127.5 * video[c * plane + i] + 128) for i in range(plane) for c in range(3)]
        self.assertGreater(len(set(expected)), 50)

        options = ["-DSPGEN_SIMULATOR=ON", "-DRANKS=2", f"-DDEFINES={';'.join(SMALL_WAN)}"]
        self.configure(SOURCE / "examples/stream_decode", *options)
        self.make()
        rgb = self.folder / "video.rgb"
        execute(MPIEXEC, "-n", 2, self.build / "stream_decode", weights, latent, rgb)
        self.assertEqual(list(rgb.read_bytes()), expected)
        for shape in [1, 16, 2, 2, 4], [2, 16, 1, 4, 2]:
            other = self.write("other", {"latent": small_integers(shape, "latent")})
            done = execute(
                MPIEXEC, "-n", 2, self.build / "stream_decode", weights, other, rgb, status=1
            )
            self.assertIn("of shape [1, 16, T, 4, 2]", done.stderr)
        self.assertEqual(list(rgb.read_bytes()), expected)


if __name__ == "__main__":
    main()
