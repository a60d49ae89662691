"""Tests and times spgen on a machine with one GPU and no network, within ten minutes.

    python3 tests/bench/gpu.py prepare     beforehand, on a Debian machine where spgen builds
    python3 tests/bench/gpu.py run         on that machine, with a Python that has PyTorch
    python3 tests/bench/gpu.py rehearse    the same at a tiny size, in the simulator

`prepare` puts the libraries that such a machine may lack into build-bundle/; take that along.
"""

import argparse
import importlib.util
import itertools
import json
import os
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import bundle
from steps import StepError, Steps

SOURCE = Path(__file__).resolve().parents[2]
BUNDLE = SOURCE / "build-bundle"
TORCH = [sys.executable, "-B", Path(__file__).with_name("time_torch.py")]
PARALLELIZE = [sys.executable, "-B", Path(__file__).with_name("time_parallelize.py")]
CORES = len(os.sched_getaffinity(0))
CHECKING_SHARE = 0.6  # of the time; the rest is kept for timing
REPEAT = 5
TUNING_SECONDS = 40
FAMILIES = {"sm_90": "mma.sync", "sm_90a": "wgmma"}  # on Hopper; other GPUs have only the first


class Model(NamedTuple):
    title: str
    spec: str
    timed: str
    checked: str  # at full width, on less data
    tiny: str  # for the sanitizer, and for all of a rehearsal; wide enough for wgmma
    backward: bool = False
    in_torch: bool = False  # plain_torch.py has it

    @property
    def name(self):
        return f"{self.spec}_backward" if self.backward else self.spec


DIT = Model(
    "DiT block",
    "wan21_dit_blocks",
    timed="tokens=32760 depth=1",
    checked="tokens=2730 depth=1",
    tiny="tokens=70 depth=1 text_tokens=7 heads=2 head_dim=64 ffn_dim=72",
    in_torch=True,
)
SD = Model(
    "SD decoder",
    "sd_vae_decoder",
    timed="width=1024 height=1024",
    checked="width=256 height=256",
    tiny="width=16 height=16 dim=24 groups=4 levels=2 depth=0",
)
MODELS = (
    Model(
        "Wan decoder",
        "wan21_vae_decoder",
        timed="width=832 height=480 frames=81",
        checked="width=208 height=120 frames=9",
        tiny="width=16 height=16 frames=9 dim=8",
        in_torch=True,
    ),
    DIT,
    SD,
    DIT._replace(title="DiT block with backward", backward=True, in_torch=False),
    SD._replace(title="SD decoder with backward", timed="width=512 height=512", backward=True),
)
WAN = MODELS[0]
HAVE_DIFFUSERS = importlib.util.find_spec("diffusers") is not None


def nccl_options():
    """PyTorch's wheels bring an NCCL, which a CUDA toolkit does not."""
    nvidia = importlib.util.find_spec("nvidia")
    for folder in nvidia.submodule_search_locations if nvidia else []:
        for library in Path(folder).glob("nccl/lib/libnccl.so.*"):
            return [f"-DNCCL_LIBRARY={library}", f"-DNCCL_INCLUDE_DIR={folder}/nccl/include"]
    return []


def family_of(arch):
    return FAMILIES.get(arch, FAMILIES["sm_90"])


def worst_error(report):
    return max(output["relative_error"] for output in json.loads(report)["outputs"])


class Bench:
    def __init__(self, folder, logs, rehearsal):
        self.folder, self.rehearsal = folder, rehearsal
        self.on = "--on=sim" if rehearsal else "--on=gpu"
        self.device = "no device"
        self.archs = list(FAMILIES)
        environment = os.environ | {
            "SPGEN_CACHE": str(folder / "cache"),
            # A fallback to mma.sync would pass the checks, and be timed, in wgmma's name.
            "SPGEN_VERIFY": "0",
            "SPGEN_PYTHON": sys.executable,
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            # What PyTorch tunes while the GPU is shared must not decide its timed runs.
            "TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE": "0",
        }
        if BUNDLE.exists():
            environment |= bundle.environment(BUNDLE, os.environ.get("LD_LIBRARY_PATH"))
        self.steps = Steps(logs, environment)

    def params(self, model, size):
        return getattr(model, "tiny" if self.rehearsal else size)

    def spgen(self, command, model, size, arch=None, ranks=1):
        words = [self.folder / "bin/spgen", command, SOURCE / f"specs/{model.spec}.yaml"]
        words += [f"-D{param}" for param in self.params(model, size).split()]
        words += [f"--ranks={ranks}", "--json"] + ["--backward"] * model.backward
        return words + ([f"--arch={arch}"] if arch else [])

    def find_families(self):
        """Only Hopper has both. Elsewhere spgen plans for the GPU that it finds."""
        if not self.rehearsal:
            code = "import torch; print(torch.cuda.get_device_capability() == (9, 0))"
            on_hopper = "True" in self.steps.run("capability", sys.executable, "-c", code)
            self.archs = self.archs if on_hopper else [None]

    def configure(self):
        options = nccl_options() + (bundle.cmake_options(BUNDLE) if BUNDLE.exists() else [])
        options += ["-DCMAKE_BUILD_TYPE=Release"] + (["-GNinja"] if shutil.which("ninja") else [])
        self.steps.run("configure", "cmake", "-S", SOURCE, "-B", self.folder, *options)

    def build(self, target):
        self.steps.run(target, "cmake", "--build", self.folder, "-j", CORES, "--target", target)

    def plan(self, model, size):
        path = self.folder / f"{model.name}_{size}.json"
        self.steps.run(f"{path.stem}_plan", *self.spgen("plan", model, size), "-o", path)
        return path

    def gpu_tests(self):
        words = ["--test-dir", self.folder, "-L", "gpu", "--output-on-failure", "-j", CORES]
        said = self.steps.run("gpu_tests", "ctest", *words)
        passed, skipped = (
            len(re.findall(rf"{end} +\S+ sec", said)) for end in ("Passed", "Skipped")
        )
        if not passed and not self.rehearsal:
            raise StepError("FAILED: every test was skipped")
        return f"{passed} passed, {skipped} skipped"

    def sanitize(self, model, arch, tool):
        name = f"{model.name}_{arch}_{tool}"
        once = [*self.spgen("bench", model, "tiny", arch), self.on, "--warmup=0", "--repeat=1"]
        if self.rehearsal:
            self.steps.run(name, *once)
            return "rehearsed without it"
        if not shutil.which("compute-sanitizer"):
            return "left out: not installed"
        options = [f"--tool={tool}", "--target-processes=all", "--error-exitcode=1"]
        self.steps.run(name, "compute-sanitizer", *options, *once)
        return "clean"

    def compare(self, model):
        plan = self.plan(model, "checked")
        self.steps.run(f"{plan.stem}_record", *TORCH, plan, "--record")
        files = [f"--{kind}={plan.with_suffix(f'.{kind}')}" for kind in ("weights", "reference")]
        errors = []
        for arch in self.archs:
            words = [*self.spgen("check", model, "checked", arch), self.on, *files]
            error = worst_error(self.steps.run(f"{plan.stem}_{arch}", *words))
            errors.append(f"{error:.1e} on {family_of(arch)}")
        return f"relative error {', '.join(errors)}"

    def compare_ranks(self, model):
        """Two ranks share the GPU through the real NCCL, and are compared with one."""
        transport = [] if self.rehearsal else ["env", "SPGEN_TRANSPORT=nccl_shared"]
        words = [*transport, *self.spgen("check", model, "checked", self.archs[-1], 2), self.on]
        return f"relative error {worst_error(self.steps.run(f'{model.name}_ranks', *words)):.1e}"

    def table_of(self, model, size):
        return self.folder / f"{model.name}_{size}.tuning"

    def tune(self, model, size):
        """It fails if a candidate differs from the kernel on mma.sync."""
        words = [*self.spgen("tune", model, size, self.archs[-1]), self.on]
        words += [f"--budget={TUNING_SECONDS}", "-o", self.table_of(model, size)]
        trials = json.loads(self.steps.run(f"{model.name}_{size}_tune", *words))["trials"]
        agreed = [[c for c in trial["candidates"] if c["outcome"] == "timed"] for trial in trials]
        layers = f"{sum(map(bool, agreed))} of {len(trials)} layers"
        return f"{sum(map(len, agreed))} kernels agree, in {layers}"

    def time_spgen(self, model, arch, repeat, *flags):
        words = [*self.spgen("bench", model, "timed", arch), self.on, f"--repeat={repeat}", *flags]
        name = f"{model.name}_{arch}_bench{'_tuned' * len(flags)}"
        report = json.loads(self.steps.run(name, *words))
        self.device = report["device"]
        return report["total"]["milliseconds"]

    def time_tuned(self, model):
        self.tune(model, "timed")
        table = f"--tuning={self.table_of(model, 'timed')}"
        return self.time_spgen(model, self.archs[-1], REPEAT, table)

    def build_package(self):
        """As in a wheel: with no toolkit, and bound to the libraries that PyTorch loads."""
        folder = self.folder / "package"
        options = [f"-DSPGEN_{part}=OFF" for part in ("MPI", "CUDA", "TESTS")]
        options += ["-DSPGEN_UNBOUND_RUNTIME=ON", f"-DCMAKE_PREFIX_PATH={BUNDLE}"]
        self.steps.run("configure_package", "cmake", "-S", SOURCE, "-B", folder, *options)
        words = ["--build", folder, "-j", CORES, "--target", "spgen_python"]
        self.steps.run("package", "cmake", *words)

    def parallelize(self, repeat):
        path = [self.folder / "package/python", *filter(None, [os.environ.get("PYTHONPATH")])]
        words = [
            "env",
            f"PYTHONPATH={':'.join(map(str, path))}",
            "SPGEN_VERIFY=1",
            *PARALLELIZE,
            f"--repeat={repeat}",
        ]
        said = self.steps.run(f"parallelize_{repeat}", *words, *self.params(WAN, "timed").split())
        return json.loads(said)

    def check_parallelize(self):
        if not HAVE_DIFFUSERS:
            return "left out: diffusers is not installed"
        self.build_package()
        return f"relative error {self.parallelize(0)['relative_error']:.1e}"

    def time_torch(self, plan, repeat, *flags):
        words = [*TORCH, plan, f"--repeat={repeat}", *flags]
        return float(self.steps.run(f"{plan.stem}_torch{''.join(flags)}", *words))


def attempt(step, *arguments):
    try:
        return step(*arguments)
    except StepError as error:
        return error


def list_checks(bench):
    checks = {"tests labelled gpu": [bench.gpu_tests]}
    checks["spgen.parallelize, against diffusers in f32"] = [bench.check_parallelize]
    for model in MODELS:
        if model.in_torch:
            checks[f"{model.title}, against PyTorch in f32"] = [bench.compare, model]
        else:
            checks[f"{model.title}, spgen tune"] = [bench.tune, model, "checked"]
        checks[f"{model.title}, 2 ranks on NCCL against 1"] = [bench.compare_ranks, model]
    for model, arch, tool in itertools.product((WAN, DIT), bench.archs, ("memcheck", "racecheck")):
        checks[f"{model.title}, {tool} on {family_of(arch)}"] = [bench.sanitize, model, arch, tool]
    return checks


def check_and_warm_up(bench, plans):
    """All that may share the GPU. Compiling for the timed runs is slowest, so it goes first."""
    with ThreadPoolExecutor(CORES) as pool:
        for model in (WAN, DIT):
            pool.submit(attempt, bench.time_torch, plans[model], 1, "--compile")
        bench.build("spgen_gpu_tests")
        for model, arch in itertools.product(MODELS, bench.archs):
            pool.submit(attempt, bench.time_spgen, model, arch, 1)
        started = {title: pool.submit(attempt, *job) for title, job in list_checks(bench).items()}
    return {title: future.result() for title, future in started.items()}


def time_in_turn(bench, plans):
    """What may use up the time goes last: compiled PyTorch, and tuning."""
    times = {model: {} for model in MODELS}
    for model, arch in itertools.product(MODELS, bench.archs[::-1]):
        times[model][f"spgen on {family_of(arch)}"] = attempt(bench.time_spgen, model, arch, REPEAT)
    for who, *flags in (["PyTorch"], ["PyTorch, compiled", "--compile"]):
        for model in (DIT, WAN):
            times[model][who] = attempt(bench.time_torch, plans[model], REPEAT, *flags)
    times[WAN]["spgen, tuned"] = attempt(bench.time_tuned, WAN)
    ours = f"spgen on {family_of(bench.archs[-1])}"
    return {
        f"{model.title}, {who}": describe(time, times[model][ours], plans[model])
        for model in MODELS
        for who, time in times[model].items()
    }


def time_parallelize(bench):
    report = attempt(bench.parallelize, REPEAT) if HAVE_DIFFUSERS else {}
    if isinstance(report, StepError):
        return {f"{WAN.title}, spgen.parallelize": report}
    report.pop("relative_error", None)
    return {f"{WAN.title}, {who}": f"{time:9.2f} ms" for who, time in report.items()}


def describe(milliseconds, ours, plan):
    if isinstance(milliseconds, StepError):
        return milliseconds
    flops = json.loads(plan.read_text())["ranks"][0]["flops"]
    text = f"{milliseconds:9.2f} ms {1e-9 * flops / milliseconds:6.1f} TFLOP/s"
    return text if isinstance(ours, StepError) else f"{text} {milliseconds / ours:6.2f} x spgen's"


def measure(bench, seconds):
    bench.steps.allowed_seconds = CHECKING_SHARE * seconds
    bench.configure()
    bench.build("spgen")
    bench.find_families()
    plans = {model: bench.plan(model, "timed") for model in MODELS}
    rows = check_and_warm_up(bench, plans)
    bench.steps.allowed_seconds = seconds
    return rows | time_parallelize(bench) | time_in_turn(bench, plans)


def print_table(bench, rows):
    print(
        f"\nOn {bench.device}, in bf16, medians of {REPEAT}; {bench.steps.seconds():.0f} s in all"
    )
    if bench.rehearsal:
        print("A rehearsal: these times say nothing about a GPU.")
    for model in MODELS:
        print(f"{model.title}: {bench.params(model, 'timed')}")
    print()
    for title, result in rows.items():
        print(f"{title:<52} {result}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["prepare", "run", "rehearse"])
    parser.add_argument("--build", type=Path, default=SOURCE / "build-bench", metavar="DIR")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="default: logs, in the build")
    parser.add_argument("--seconds", type=int, default=570, help="the time allowed (default 570)")
    options = parser.parse_args()
    if options.mode == "prepare":
        bundle.prepare(BUNDLE)
        return 0

    folder = options.build.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(folder, options.logs or folder / "logs", options.mode == "rehearse")
    rows = attempt(measure, bench, options.seconds)
    if isinstance(rows, StepError):
        return f"building spgen: {rows}"
    print_table(bench, rows)
    return int(any(isinstance(result, StepError) for result in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
