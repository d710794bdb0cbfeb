"""A fresh disk with a database, a store and a configuration on it."""

import shutil
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from random import Random

import helpdesk
from bucket import Bucket
from command import Command
from databases import SERVERS, Database, Server, Sqlite
from disk import Disk

# In steps and not by the clock, which runs on while a machine sleeps.
STEP, MOST_STEPS = 0.01, 18_000
EFFORT_PER_WRITE = 0.004


class Violation(Exception):
    """rowvault has broken a guarantee."""


class Scene:
    def __init__(self, pair: str, work: Path, mounts: bool, random: Random, cleanup: ExitStack) -> None:
        """`work` has the servers' templates, and gets the logs."""
        database, self.store = pair.split("/")
        # PostgreSQL has a shortcut for records of one row.
        self.lone = database == "postgres" and random.random() < 0.5
        self.home = work / pair.replace("/", "-")
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()
        self.old_ledger, self.began = self.home / "old-ledger", time.monotonic()
        self.log = cleanup.enter_context((self.home / "commands.log").open("w", buffering=1))
        self.disk = Disk(self.home / "disk", mounts)
        cleanup.callback(self.disk.remove)
        self.folder, self.cleanup = self.disk.path, cleanup
        # Set whenever a command has got on, so that the writers keep step with it on any machine.
        self.progress = threading.Event()

        self.database: Database
        if database in SERVERS:
            self.database = server = SERVERS[database](self.folder, work / database, self.home / "server.log", random)
            cleanup.callback(server.crash)
            server.wait_until_up()
        else:
            self.database = Sqlite(self.folder, random)
        with closing(self.database.connect()) as connection:
            for statement in helpdesk.schema(self.database, self.lone):
                connection.execute(statement)
            self.database.flush(connection)

        store = {"table": "table", "folder": "file:archive", "s3": "bucket"}[self.store]
        rule = helpdesk.rule(random.choice(helpdesk.SELECTIONS), store, self.lone)
        text = 'database = "${DATABASE}"\nstate = "${STATE}"' + rule
        self.bucket = Bucket() if self.store == "s3" else None
        if self.bucket:
            cleanup.callback(self.bucket.close)
            text += f"[stores.bucket]{self.bucket.settings()}"
        (self.folder / "rowvault.toml").write_text(text)

    def note(self, text: str) -> None:
        self.log.write(f"[{time.monotonic() - self.began:8.3f}] {text}\n")

    def start(self, arguments: list[str], state: str = "state", own_clock: bool = False) -> Command:
        command = Command(arguments, self.folder, self.database, state, own_clock)
        self.cleanup.callback(command.process.kill)
        self.note(f"{command.process.pid} starts, with {state}: {command}")
        return command

    def watch(self, command: Command) -> None:
        effort = command.effort
        if command.has_begun() and command.effort // EFFORT_PER_WRITE > effort // EFFORT_PER_WRITE:
            self.progress.set()
        if isinstance(self.database, Server):
            self.database.revive()

    def wait(self, command: Command) -> Command:
        """Whatever befalls a command, it ends, does not panic, and does not blame its configuration."""
        for _ in range(MOST_STEPS):
            self.watch(command)
            if command.has_ended():
                break
            asleep = time.monotonic()
            time.sleep(STEP)
            command.overslept |= time.monotonic() - asleep > 2
        status = command.process.poll()
        command.finish()
        self.note(f"{command.process.pid} ends with {status}:\n{' '.join(command.output.split())}")
        if status is None:
            raise Violation(f"hung: {command}")
        if status not in (0, 1, -9) or "panicked" in command.output:
            raise Violation(f"crashed: {command} ended with {status}: {command.output}")
        return command

    def run_in_peace(self, *arguments: str) -> Command:
        command = self.wait(self.start(list(arguments)))
        return self.run_in_peace(*arguments) if command.overslept and command.process.returncode else command

    def succeed(self, *arguments: str) -> Command:
        command = self.run_in_peace(*arguments)
        if command.process.returncode:
            raise Violation(f"stuck: {command} fails with no fault in its way: {command.output}")
        return command

    def heal(self) -> None:
        if self.bucket:
            self.bucket.heal()
        if isinstance(self.database, Server):
            self.database.wait_until_up()

    def back_up_ledger(self, command: Command) -> None:
        """In the middle of a run, with chunks waiting and running."""
        shutil.rmtree(self.old_ledger, ignore_errors=True)
        with command.suspended(), suppress(OSError):
            shutil.copytree(command.state, self.old_ledger)

    def files(self) -> dict[str, bytes] | None:
        """All that is in a Parquet store, by path."""
        if self.store == "table":
            return None
        if self.bucket:
            return self.bucket.files()
        root = self.folder / "archive"
        return {str(path.relative_to(root)): path.read_bytes() for path in root.rglob("*") if path.is_file()}
