"""The faults. Each is let loose on a command under way, and gives the proof that it hit, to be asked afterwards."""

import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from random import Random

from command import Command
from databases import Server
from relay import Relay, Request, Trap
from scene import Scene

Proof = Callable[[], bool]

HOUR, YEAR = 3600, 365 * 86400
NO_SPACE = re.compile(r"no space left|disk is full|disk full|table .* is full|os error 28", re.IGNORECASE)


def kill(scene: Scene, command: Command, random: Random) -> Proof:
    with command.suspended() as at_work:
        if at_work:
            command.process.kill()
    return lambda: at_work


def set_trap(where: Callable[[Trap], None], trap: Trap) -> Proof:
    sprung = threading.Event()

    def spring(request: Request) -> None:
        sprung.set()
        trap(request)

    where(spring)
    return sprung.is_set


def relay_of(command: Command) -> Relay:
    assert command.relay
    return command.relay


def server_crash(scene: Scene, command: Command, random: Random) -> Proof:
    """With a request in flight, half of the time a commit."""
    relay, server, delay = relay_of(command), scene.database, random.choice([0, 0.001, 0.005])
    assert isinstance(server, Server)

    def trap(request: Request) -> None:
        request.deliver()
        time.sleep(delay)
        server.crash()

    return set_trap(random.choice([relay.on_request, relay.on_commit]), trap)


def cut_connection(scene: Scene, command: Command, random: Random) -> Proof:
    relay, arrives, all_of_them = relay_of(command), random.random() < 0.5, random.random() < 0.5

    def trap(request: Request) -> None:
        if arrives:
            request.deliver()
        request.hang_up()
        if all_of_them:
            relay.cut()

    return set_trap(relay.on_request, trap)


def lost_commit(scene: Scene, command: Command, random: Random) -> Proof:
    """The client hears nothing. The server commits, never hears of it, or commits when the client has given up."""
    fate, delay = random.choice(["commits", "commits", "never", "late"]), random.uniform(0.05, 0.5)

    def trap(request: Request) -> None:
        if fate != "commits":
            request.hang_up()
        if fate == "late":
            time.sleep(delay)
        if fate != "never":
            request.deliver()
        request.swallow_reply()

    return set_trap(relay_of(command).on_commit, trap)


def full_disk(scene: Scene, command: Command, random: Random) -> Proof:
    """The database, the ledger and a folder of Parquet files share it. It counts if the command complains."""
    scene.disk.fill(random.choice([0, 0, 4096, 16384]))
    try:
        for _ in range(50):
            if not command.has_ended():
                time.sleep(0.02)
    finally:
        scene.disk.free()
    return lambda: bool(NO_SPACE.search(command.output))


def clock_jump(scene: Scene, command: Command, random: Random) -> Proof:
    """A run fixes "now" when it begins, so thirty years more make nothing due. It counts if the report shows it."""
    jump = random.choice([-1, 1]) * random.choice([2 * HOUR, 48 * HOUR, 30 * YEAR])
    with command.suspended() as at_work:
        command.set_clock(jump)

    def proof() -> bool:
        ended = command.report.get("ended")
        return at_work and bool(ended) and abs(datetime.fromisoformat(str(ended)).timestamp() - time.time()) > HOUR

    return proof


def lost_ledger(scene: Scene, command: Command, random: Random) -> Proof:
    with command.suspended() as at_work:
        existed = command.state.exists()
        shutil.rmtree(command.state, ignore_errors=True)
    return lambda: at_work and existed


def rolled_back_ledger(scene: Scene, command: Command, random: Random) -> Proof:
    """The copy takes the folder's place, or is written over the files that are open."""
    hit = False
    with command.suspended() as at_work, suppress(OSError):
        if random.random() < 0.5:
            shutil.rmtree(command.state, ignore_errors=True)
        shutil.copytree(scene.old_ledger, command.state, dirs_exist_ok=True)
        hit = at_work
    return lambda: hit


def cut_store(scene: Scene, command: Command, random: Random) -> Proof:
    """The S3 client itself tries three times, so it takes that many for rowvault to see an error."""
    assert scene.bucket
    sprung, lands = threading.Event(), random.random() < 0.5

    def drop() -> bool:
        sprung.set()
        return lands

    scene.bucket.drops += [drop] * random.choice([1, 3, 9])
    return sprung.is_set


def garbled_upload(scene: Scene, command: Command, random: Random) -> Proof:
    assert scene.bucket
    sprung, where, cut_short = threading.Event(), random.random(), random.random() < 0.5

    def garble(content: bytes) -> bytes:
        sprung.set()
        at = int(where * len(content))
        return content[:at] if cut_short else content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :]

    scene.bucket.garbles.append(garble)
    return sprung.is_set


@dataclass(frozen=True)
class Fault:
    name: str
    strike: Callable[[Scene, Command, Random], Proof]
    applies: Callable[[Scene], bool] = lambda scene: True


def has_server(scene: Scene) -> bool:
    return isinstance(scene.database, Server)


KILL, CLOCK_JUMP = Fault("Kill", kill), Fault("Clock jump", clock_jump)
FAULTS = [
    KILL,
    Fault("Server crash", server_crash, has_server),
    Fault("Cut connection", cut_connection, has_server),
    Fault("Lost commit or reply", lost_commit, has_server),
    Fault("Full disk", full_disk, lambda scene: scene.disk.mounted),
    CLOCK_JUMP,
    Fault("Lost ledger", lost_ledger),
    Fault("Rolled-back ledger", rolled_back_ledger),
    Fault("Cut S3 connection", cut_store, lambda scene: scene.bucket is not None),
    Fault("Garbled upload", garbled_upload, lambda scene: scene.bucket is not None),
]
