"""One rowvault process, with a relay and a clock of its own."""

import glob
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from databases import Database, Server
from relay import Relay

FAKETIME = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")[0]


class Command:
    def __init__(self, arguments: list[str], folder: Path, database: Database, state: str, own_clock: bool) -> None:
        self.arguments, self.state = arguments, folder / state
        self.relay = Relay(database.port) if isinstance(database, Server) else None
        # What it prints, and its clock, are not on the disk that gets full.
        self.aside = tempfile.TemporaryDirectory(prefix="rowvault-command.")
        self.out, self.err, self.clock = (Path(self.aside.name, name) for name in ["out", "err", "clock"])
        environment = {name: os.environ[name] for name in ["PATH", "HOME", "XDG_CACHE_HOME"] if name in os.environ}
        environment |= {"DATABASE": database.url(self.relay.port if self.relay else 0), "STATE": state}
        if own_clock:
            self.set_clock(0)
            environment |= {"LD_PRELOAD": FAKETIME, "FAKETIME_TIMESTAMP_FILE": str(self.clock)}
            environment |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
        with self.out.open("wb") as out, self.err.open("wb") as err:
            line = [os.environ["ROWVAULT"], *arguments, "--json"]
            self.process = subprocess.Popen(
                line, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )
        self.began_at: float | None = None
        self.effort = 0.0
        # The machine stood still meanwhile, which lets time limits run out.
        self.overslept = False
        self.report: dict[str, Any] = {}
        self.output = ""

    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def has_begun(self) -> bool:
        """Whether it has announced its run. From then on, `effort` is the processor time that it has used.

        Faults are timed by that, so they spread over the work however busy the machine is.
        """
        with suppress(OSError):
            used = time.clock_gettime(~self.process.pid << 3 | 2)
            if self.began_at is None and re.search(r"^run \S+$", self.err.read_text(), re.MULTILINE):
                self.began_at = used
            self.effort = 0 if self.began_at is None else used - self.began_at
        return self.began_at is not None

    @contextmanager
    def suspended(self) -> Iterator[bool]:
        """Gives whether it was caught at work: not ended, and with no report begun."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield self.process.returncode is None and self._has_stopped() and not self.out.stat().st_size
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _has_stopped(self) -> bool:
        event = os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        return event is not None and event.si_code == os.CLD_STOPPED

    def set_clock(self, seconds_ahead: int) -> None:
        self.clock.with_suffix(".new").write_text(f"{seconds_ahead:+}\n")
        self.clock.with_suffix(".new").replace(self.clock)

    def finish(self) -> None:
        self.process.kill()
        self.process.wait()
        if self.relay:
            self.relay.close()
        self.output = self.err.read_text() + self.out.read_text()
        with suppress(ValueError):
            self.report = json.loads(self.out.read_text())
        self.aside.cleanup()

    def __str__(self) -> str:
        return f"rowvault {' '.join(self.arguments)}"
