"""Timing whole processes, start-up included."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mib: float
    output: str


def timed(*commands: list[str]) -> Timing:
    """Runs the commands one after another. Any failure ends the benchmark."""
    seconds, peak_kib = 0.0, 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        for command in commands:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=out, stderr=errors, stdin=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds += time.perf_counter() - start
            process.returncode = status
            peak_kib = max(peak_kib, usage.ru_maxrss)
            if status != 0:
                out.seek(0)
                errors.seek(0)
                raise RuntimeError(f"{command[0]} failed: {errors.read()}{out.read()}")
        out.seek(0)
        return Timing(seconds, peak_kib / 1024, out.read())
