"""A model's name is refused, or else builds in a program that includes the usual headers."""

import re

from harness import FILTERS, SOURCE, Case, execute, main

HEADERS = "assert ctype errno float limits math stdint stdio stdlib string time spgen/model"
PROGRAM = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
COMPILER = ["cc", "-std=c11", f"-I{SOURCE}/runtime/include", f"-I{SOURCE}/runtime/sim/include"]
TINY = "inputs: {x: {axes: C, shape: [8]}}\nlayers: [relu]\n"


class Names(Case):
    def cc(self, *words, **how):
        return execute(*COMPILER, *words, folder=self.folder, **how)

    def assert_refused(self, names):
        self.write("tiny.yaml", TINY)
        for name in names:
            with self.subTest(name):
                self.refused("tiny.yaml", "--list-outputs", "-o.", "--name", name, saying="try '")

    def test_whatever_the_compiler_has_declared(self):
        self.write("all.c", PROGRAM)
        names = sorted(set(re.findall(r"\b[A-Za-z]\w*", self.cc("-E", "-P", "all.c").stdout)))
        self.write(
            "types.c", PROGRAM + "#line 1\n" + "".join(f"typedef sp_model {n};\n" for n in names)
        )
        said = self.cc("-fsyntax-only", "-fno-diagnostics-show-option", "types.c", status=1).stderr
        taken = {names[int(line) - 1] for line in re.findall(r"types.c:(\d+):\d+: error", said)}
        self.assertGreater(len(taken), 15)
        self.assert_refused(taken)

    def test_whatever_header_the_compiler_reads(self):
        self.write("all.c", PROGRAM)
        read = set(re.findall(r"/include/([a-z]\w*)\.h", self.cc("-M", "all.c").stdout))
        self.assertIn("features", read)
        self.assert_refused(read)

    def test_macros_and_prefixes_of_functions(self):
        self.assert_refused(["FILE", "EOF", "NAN", "sp_model", "SP_OK", "pthread", "timer", "int4"])

    def test_similar_names_stay_free(self):
        for name in (
            "sp_decoder",
            "swin_t",
            "VAE",
            "model",
            "feature",
            "stream",
            "pipe",
            "cudanet",
        ):
            self.spgen(self.write("tiny.yaml", TINY), "-o", name, "--name", name)
            self.write("use.c", f'{PROGRAM}#include "{name}.h"\n{name} *made;\n')
            self.cc("-fsyntax-only", f"-I{name}", "use.c", "-xc", f"{name}/{name}.cu")

    def test_a_name_made_from_the_file_is_changed(self):
        for stem, name in (("math", "math_model"), ("cudaMalloc", "model_cudaMalloc")):
            listed = self.spgen(self.write(f"{stem}.yaml", TINY), "-o.", "--list-outputs").stdout
            self.assertIn(f"/{name}.h", listed)

    def test_only_generate_minds(self):
        self.write("spec.yaml", FILTERS.replace("name: filters", "name: features"))
        self.refused("spec.yaml", "-o.", saying="spec.yaml:2:7: .*features.h.*'features_model'")
        for name in ("features", "sp_model"):
            self.spgen("bench", self.write("tiny.yaml", TINY), "--on=sim", "--name", name)


if __name__ == "__main__":
    main()
