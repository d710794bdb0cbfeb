"""Timing whole processes, start-up included."""

import subprocess
import tempfile
import time
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Timing:
    seconds: float
    output: str
    peak_mib: float = 0


def output(command: list[str]) -> str:
    """What the command prints. Its failure ends the comparison."""
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if ended.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {ended.returncode}: {ended.stderr}{ended.stdout[:2000]}")
    return ended.stdout.strip()


def timed(*commands: list[str]) -> Timing:
    """Runs the commands one after another."""
    start = time.perf_counter()
    printed = [output(command) for command in commands]
    return Timing(time.perf_counter() - start, printed[-1])


def weighed(command: list[str]) -> Timing:
    """With its peak memory. GNU time stands in between, since a child of this process starts with this one's peak."""
    with tempfile.NamedTemporaryFile("r") as peak_kib:
        timing = timed(["time", "--format=%M", f"--output={peak_kib.name}", *command])
        return replace(timing, peak_mib=int(peak_kib.read()) / 1024)
