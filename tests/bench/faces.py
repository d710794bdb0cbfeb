"""The three ways to ask for an operation. The library and the service are timed once they have started."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

from product import RULE, Rowvault, driver
from timing import Timing


class Request(NamedTuple):
    operation: str
    # "key" or "query", and its text.
    by: str = ""
    text: str = ""


# The output is a JSON document, as `--json` prints it.
Ask = Callable[[Request], Timing]
Face = Callable[[Rowvault], AbstractContextManager[Ask]]


@contextmanager
def command_line(rowvault: Rowvault) -> Iterator[Ask]:
    def ask(request: Request) -> Timing:
        rule = [] if request.operation in ("status", "verify") else [RULE]
        selection = [f"--{request.by}", request.text] if request.by else []
        consent = ["--yes"] if request.operation in ("erase", "destroy") else []
        return rowvault(request.operation, *rule, *selection, *consent)

    yield ask


@contextmanager
def library(rowvault: Rowvault) -> Iterator[Ask]:
    command = driver("library", rowvault.config)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def read() -> str:
            if not (answer := process.stdout and process.stdout.readline()):
                raise RuntimeError(f"{command[0]} ended without an answer")
            return answer

        def send(request: Request) -> str:
            print(request.operation, RULE, request.by, request.text, file=process.stdin, flush=True)
            return read()

        read()
        yield resident(process.pid, send)


@contextmanager
def http(rowvault: Rowvault) -> Iterator[Ask]:
    log = rowvault.folder / "serve.log"
    with log.open("w") as file, subprocess.Popen(rowvault.command("serve", "--listen", "0"), stderr=file) as process:
        try:
            while not (listening := re.search(r"listening on http://(\S+)\n", log.read_text())):
                if process.poll() is not None:
                    raise RuntimeError(f"the service did not start: {log.read_text()}")
                time.sleep(0.01)
            token = (rowvault.folder / ".rowvault/tokens/admin.token").read_text().strip()
            yield resident(process.pid, Api(listening[1], token).send)
        finally:
            process.terminate()


class Api:
    def __init__(self, address: str, token: str) -> None:
        self.connection = HTTPConnection(address)
        self.headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def send(self, request: Request) -> str:
        operation, rules = request.operation, {"rules": [RULE]}
        selection = {"keys": [request.text]} if request.by == "key" else {"query": request.text}
        posts: dict[str, tuple[str, object]] = {
            "plan": ("plan", rules),
            "verify": ("verify", {}),
            "run": ("runs", rules),
            "compact": ("compact", rules),
            "search": (f"rules/{RULE}/search", selection),
            "restore": (f"rules/{RULE}/restore", selection),
            "erase": ("erase", {**rules, **selection, "confirm": "erase"}),
            "destroy": ("destroy", {**rules, "confirm": "destroy"}),
        }
        status, answer = self.call(*posts.get(operation, (operation, None)))
        return json.dumps(self.outcome(answer["run"]) if status == 202 else answer)

    def outcome(self, run: str) -> Any:
        """Polls ever less often, which adds at most a millisecond or 2%."""
        start = time.perf_counter()
        while not (answer := self.call(f"runs/{run}", None)[1])["done"]:
            time.sleep(max(0.001, (time.perf_counter() - start) / 50))
        if answer["error"]:
            raise RuntimeError(f"run {run} failed: {answer['error']}")
        return answer["plan"] or answer["verification"] or answer["receipt"] or answer["report"]

    def call(self, path: str, body: object) -> tuple[int, Any]:
        payload = None if body is None else json.dumps(body).encode()
        self.connection.request("POST" if payload else "GET", f"/api/v1/{path}", payload, self.headers)
        response = self.connection.getresponse()
        answer = json.load(response)
        if response.status >= 300:
            raise RuntimeError(f"{path} answered {response.status}: {answer}")
        return response.status, answer


def resident(pid: int, send: Callable[[Request], str]) -> Ask:
    """Times requests to a process that stays. Its peak memory is that since it started."""

    def ask(request: Request) -> Timing:
        start = time.perf_counter()
        answer = send(request)
        seconds = time.perf_counter() - start
        peak_kib = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
        return Timing(seconds, answer, int(peak_kib) / 1024)

    return ask
