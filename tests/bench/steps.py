"""Running commands against a deadline, with a log for each."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


class StepError(Exception):
    pass


class Steps:
    def __init__(self, logs, environment):
        logs.mkdir(parents=True, exist_ok=True)
        self.logs, self.environment = logs, environment
        self.start = time.monotonic()
        self.allowed_seconds = 0

    def seconds(self):
        return time.monotonic() - self.start

    def run(self, name, *words):
        """Gives the command's standard output."""
        print(f"{self.seconds():4.0f} s  {name}", file=sys.stderr, flush=True)
        log = Path(self.logs, f"{name}.log")
        with log.open("w") as errors:
            process = subprocess.Popen(
                [str(word) for word in words],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                start_new_session=True,
            )
            try:
                said = process.communicate(timeout=self.allowed_seconds - self.seconds())[0]
                trouble = process.returncode and "FAILED"
            except subprocess.TimeoutExpired:
                said, trouble = stop(process), "OUT OF TIME"
            errors.write(said)
        if trouble:
            print(f"--- {log}\n{log.read_text()[-1500:]}", file=sys.stderr, flush=True)
            raise StepError(f"{trouble}: see {log.name}")
        return said


def stop(process):
    """Gently at first, so that spgen and mpiexec can end what they started."""
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, ending)
            return process.communicate(timeout=3)[0]
    return ""
