"""Tests and times spgen on a machine with one GPU and no network, within ten minutes.

    python3 tests/bench/gpu.py prepare     beforehand, on a Debian machine where spgen builds
    python3 tests/bench/gpu.py run         on that machine, with a Python that has PyTorch
    python3 tests/bench/gpu.py rehearse    the same at a tiny size, in the simulator

`prepare` puts the libraries that such a machine may lack into build-bundle/; take that along.
"""

import argparse
import importlib.util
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
CHECKING_SHARE = 0.65  # of the time; the rest is kept for timing
REPEAT = 5


class Model(NamedTuple):
    title: str
    spec: str
    timed: str
    checked: str  # at full width, on less data
    tiny: str  # for the sanitizer, and for all of a rehearsal


MODELS = (
    Model(
        "Wan decoder",
        "wan21_vae_decoder",
        timed="width=832 height=480 frames=81",
        checked="width=208 height=120 frames=9",
        tiny="width=16 height=16 frames=9 dim=8",
    ),
    Model(
        "DiT block",
        "wan21_dit_blocks",
        timed="tokens=32760 depth=1",
        checked="tokens=2730 depth=1",
        tiny="tokens=45 depth=1 text_tokens=7 heads=2 head_dim=32 ffn_dim=72",
    ),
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


class Bench:
    def __init__(self, folder, logs, rehearsal):
        self.folder, self.rehearsal = folder, rehearsal
        self.on = "--on=sim" if rehearsal else "--on=gpu"
        self.device = "no device"
        environment = os.environ | {
            "SPGEN_CACHE": str(folder / "cache"),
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

    def spgen(self, command, model, size):
        spec = SOURCE / f"specs/{model.spec}.yaml"
        params = [f"-D{param}" for param in self.params(model, size).split()]
        return [self.folder / "bin/spgen", command, spec, "--ranks=1", "--json", *params]

    def configure(self):
        options = nccl_options() + (bundle.cmake_options(BUNDLE) if BUNDLE.exists() else [])
        options += ["-DCMAKE_BUILD_TYPE=Release"] + (["-GNinja"] if shutil.which("ninja") else [])
        self.steps.run("configure", "cmake", "-S", SOURCE, "-B", self.folder, *options)

    def build(self, target):
        self.steps.run(target, "cmake", "--build", self.folder, "-j", CORES, "--target", target)

    def plan(self, model, size):
        path = self.folder / f"{model.spec}_{size}.json"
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

    def sanitize(self, model, tool):
        once = [*self.spgen("bench", model, "tiny"), self.on, "--warmup=0", "--repeat=1"]
        if self.rehearsal:
            self.steps.run(f"{model.spec}_{tool}", *once)
            return "rehearsed without it"
        if not shutil.which("compute-sanitizer"):
            return "left out: not installed"
        options = [f"--tool={tool}", "--target-processes=all", "--error-exitcode=1"]
        self.steps.run(f"{model.spec}_{tool}", "compute-sanitizer", *options, *once)
        return "clean"

    def compare(self, model):
        plan = self.plan(model, "checked")
        self.steps.run(f"{plan.stem}_record", *TORCH, plan, "--record")
        files = [f"--{kind}={plan.with_suffix(f'.{kind}')}" for kind in ("weights", "reference")]
        said = self.steps.run(plan.stem, *self.spgen("check", model, "checked"), self.on, *files)
        return f"relative error {json.loads(said)['outputs'][0]['relative_error']:.1e}"

    def time_spgen(self, model, repeat):
        words = [*self.spgen("bench", model, "timed"), self.on, f"--repeat={repeat}"]
        report = json.loads(self.steps.run(f"{model.spec}_bench", *words))
        self.device = report["device"]
        return report["total"]["milliseconds"]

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


def check_and_warm_up(bench, plans):
    """All that may share the GPU. Compiling for the timed runs is slowest, so it goes first."""
    with ThreadPoolExecutor(CORES) as pool:
        for model in MODELS:
            pool.submit(attempt, bench.time_torch, plans[model], 1, "--compile")
        bench.build("spgen_gpu_tests")
        for model in MODELS:
            pool.submit(attempt, bench.time_spgen, model, 1)
        checks = {"tests labelled gpu": [bench.gpu_tests]}
        checks["spgen.parallelize, against diffusers in f32"] = [bench.check_parallelize]
        for model in MODELS:
            checks[f"{model.title}, against PyTorch in f32"] = [bench.compare, model]
            for tool in ("memcheck", "racecheck"):
                checks[f"{model.title}, compute-sanitizer {tool}"] = [bench.sanitize, model, tool]
        started = {title: pool.submit(attempt, *check) for title, check in checks.items()}
    return {title: future.result() for title, future in started.items()}


def time_in_turn(bench, plans):
    """Compiled PyTorch goes last, since it alone may use up the time."""
    contenders = {
        "spgen": lambda model: bench.time_spgen(model, REPEAT),
        "PyTorch": lambda model: bench.time_torch(plans[model], REPEAT),
        "PyTorch, compiled": lambda model: bench.time_torch(plans[model], REPEAT, "--compile"),
    }
    times = {(m, who): attempt(time, m) for who, time in contenders.items() for m in MODELS[::-1]}
    return {
        f"{model.title}, {who}": describe(times[model, who], times[model, "spgen"], plans[model])
        for model in MODELS
        for who in contenders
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
        print(f"{title:<44} {result}")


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
