"""The course of a scene: rounds of commands under faults, each followed by a check."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random

from checker import LIVE, Checker, Hold
from command import Command
from databases import ERRORS, Server
from faults import CLOCK_JUMP, FAULTS, KILL, Fault, Proof
from helpdesk import CUSTOMERS, RULE, is_due, is_old
from relay import Request
from scene import Scene, Violation
from writers import WRITERS, Writer

OPERATIONS = ["archive", "restore", "destroy", "compact"]
IDLE = ["restore", RULE, "--query", "id=0"]
NEW_TICKETS = 100
MOST_HOLDS = 4


@dataclass
class Figures:
    # By fault and operation.
    hits: Counter[tuple[str, str]] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    # The processor time that each operation has lately taken.
    efforts: dict[str, float] = field(default_factory=dict)


class Director:
    def __init__(self, scene: Scene, random: Random, figures: Figures) -> None:
        self.scene, self.random, self.figures = scene, random, figures
        self.checker = Checker(scene.database)
        self.writers = [Writer(scene.database, place, self.fork(), scene.lone) for place in range(WRITERS)]
        self.operations = OPERATIONS[: 3 if scene.store == "table" else 4]
        self.deck: list[Fault] = []
        self.threads = scene.cleanup.enter_context(ThreadPoolExecutor(8))
        self.placing: list[Future[None]] = []
        self.hold_names = (f"hold-{number}" for number in range(1 << 30))
        self.reported: list[Command] = []

    def fork(self) -> Random:
        """For what draws at its own pace, so that the plan depends on the seed alone."""
        return Random(self.random.getrandbits(64))

    def play_round(self) -> None:
        for writer in self.writers:
            writer.add_tickets(NEW_TICKETS // WRITERS)
        with self.writing():
            for operation in ["archive", *self.random.sample(self.operations, len(self.operations))]:
                self.assail(operation)
        # Any of these finishes what a crash left undone. The first has nothing else to do.
        self.check(self.random.choice([IDLE, IDLE, self.arguments("archive"), ["compact"]]))
        self.release_holds(keep=self.random.randrange(2))

    def conclude(self) -> None:
        """With no fault and no hold, the work must get done, and leave nothing behind."""
        self.release_holds(keep=0)
        kept = self.scene.succeed("run").report["total"]["kept"]
        self.check(["destroy", "--yes"])
        # A restore under a clock that was ahead exempts its records until that time.
        exempt = sum(count["records"] for count in kept if count["code"] == "restored")
        tickets, places = self.checker.expected["ticket"], self.checker.places
        live = sum(is_old(tickets[key]) for key in places if places[key] is LIVE)
        due = sum(is_due(tickets[key]) for key in places if places[key] is not LIVE)
        staged = [path for path in self.scene.files() or [] if path.startswith("_staging/")]
        if live != exempt or due or staged:
            raise Violation(f"stuck: {live - exempt} records are not archived, {due} not destroyed; staged: {staged}")

    def count(self) -> None:
        logged = {action: len(self.checker.audit.records[action]) for action in OPERATIONS[:3]}
        self.figures.counts.update(logged, writes=self.checker.transactions, rows=self.checker.rows_compared)

    @contextmanager
    def writing(self) -> Iterator[None]:
        stop = threading.Event()
        working = [self.threads.submit(writer.work, self.scene.progress, stop) for writer in self.writers]
        try:
            yield
        finally:
            stop.set()
        for work in working:
            work.result()

    def arguments(self, operation: str) -> list[str]:
        customers = ",".join(map(str, self.random.sample(range(CUSTOMERS), 4)))
        words = {
            "archive": ["run", *self.random.choice([[], [], ["--once"]])],
            "restore": ["restore", RULE, "--query", f"customerIN{customers}"],
            "destroy": ["destroy", "--yes"],
            "compact": ["compact"],
        }[operation]
        chunk_size = f"glide.db.archive.chunk_size={self.random.choice([5, 10, 25])}"
        workers = f"glide.db.archiving.max_consumer_workers={self.random.choice([1, 2, 4])}"
        return [*words, "--set", chunk_size, "--set", workers]

    def draw(self) -> list[Fault]:
        """From a deck, so that even a short campaign tries every fault. A kill comes last."""
        if not self.deck:
            self.deck = [fault for fault in [*FAULTS, KILL] if fault.applies(self.scene)]
            self.random.shuffle(self.deck)
        count = self.random.randint(2, 3)
        drawn, self.deck = self.deck[:count], self.deck[count:]
        return sorted(dict.fromkeys(drawn), key=lambda fault: fault is KILL)

    def assail(self, operation: str) -> None:
        """Runs one command under faults, at times with a hold being placed, or beside another command."""
        scene, random, faults = self.scene, self.random, self.draw()
        command = scene.start(self.arguments(operation), own_clock=CLOCK_JUMP in faults)
        proofs: dict[str, Proof] = {}

        def strike(fault: Fault, random: Random) -> None:
            scene.note(f"{command.process.pid} meets: {fault.name}")
            proofs[fault.name] = fault.strike(scene, command, random)

        events: list[Callable[[], None]] = [partial(strike, fault, self.fork()) for fault in faults]
        if operation in ("archive", "destroy") and random.random() < 0.5:
            events.insert(0, partial(self.race_hold, command, self.fork()))
        if random.random() < 0.2 or not scene.old_ledger.exists():
            events.insert(0, partial(scene.back_up_ledger, command))
        rival = None
        if random.random() < 0.25:
            rival = scene.start(self.arguments(random.choice(self.operations)), random.choice(["state", "other-state"]))

        usual = self.figures.efforts.get(operation) or self.figures.efforts.get("archive", 0.1)
        for share, event in zip(sorted(random.random() for _ in events), events, strict=True):
            if self.reaches(command, share * usual):
                event()
        scene.wait(command)
        # One that was cut short would have taken longer, so later faults are tried later.
        whole = command.effort if command.process.returncode == 0 else max(command.effort, 1.5 * usual)
        self.figures.efforts[operation] = (usual + whole) / 2
        hits = [name for name, proof in proofs.items() if proof()]
        self.reported += [command, scene.wait(rival)] if rival else [command]
        while self.placing:
            self.placing.pop().result()
        scene.heal()
        self.figures.hits.update((name, operation) for name in hits)
        self.figures.counts.update(commands=1, missed=len(faults) - len(hits))

    def reaches(self, command: Command, effort: float) -> bool:
        for _ in range(100_000):
            if command.has_ended():
                break
            self.scene.watch(command)
            if command.has_begun() and command.effort >= effort:
                return True
            time.sleep(0.002)
        return False

    def race_hold(self, command: Command, random: Random) -> None:
        """On a server, a commit is kept waiting meanwhile. `hold add` must not return before it has gone through."""

        def place() -> Future[None]:
            self.placing.append(self.threads.submit(self.place_hold, next(self.hold_names), random))
            return self.placing[-1]

        def trap(request: Request) -> None:
            with suppress(TimeoutError):
                place().exception(timeout=1.5)
            request.deliver()

        if len(self.checker.holds) < MOST_HOLDS:
            command.relay.on_commit(trap) if command.relay else place()

    def place_hold(self, name: str, random: Random) -> None:
        customer, (table, column) = (
            random.randrange(CUSTOMERS),
            random.choice([("ticket", "customer"), ("comment", "matter")][: 1 if self.scene.lone else 2]),
        )
        placed = self.scene.wait(self.scene.start(["hold", "add", name, table, "--query", f"{column}={customer}"]))
        if placed.process.returncode == 0:
            with suppress(*ERRORS), closing(self.scene.database.connect()) as connection:
                self.checker.holds.append(Hold.witness(name, customer, self.scene.database, connection))
                self.figures.counts["holds"] += 1

    def release_holds(self, keep: int) -> None:
        """Also those that were placed although a fault kept `hold add` from saying so."""
        del self.checker.holds[keep:]
        kept = [hold.name for hold in self.checker.holds]
        with closing(self.scene.database.connect()) as connection:
            in_force = connection.column("SELECT name FROM rowvault_hold WHERE released_at IS NULL")
        for name in set(in_force) - set(kept):
            self.scene.succeed("hold", "release", name)

    def confirm_links(self) -> None:
        """On SQLite, restore asks whether the highest row, once edited, is still the same. No writer reuses a key."""
        waiting = []
        with suppress(*ERRORS), closing(self.scene.database.connect()) as connection:
            waiting = connection.column("SELECT id FROM rowvault_link WHERE record < 0")
        may_ask = waiting and not isinstance(self.scene.database, Server)
        if may_ask and "--unsure-links" in self.scene.succeed(*IDLE).output:
            self.scene.succeed("restore", RULE, "--unsure-links", "set")

    def check(self, settling: list[str]) -> None:
        scene = self.scene
        scene.heal()
        settled = scene.run_in_peace(*settling)
        self.confirm_links()
        history = [transaction for writer in self.writers for transaction in writer.history]
        with closing(scene.database.connect()) as connection:
            problems = self.checker.check(connection, history, scene.files())
        for command in [*self.reported, settled]:
            if command.arguments[0] != "compact" and "total" in command.report:
                said, logged = command.report["total"]["moved"], self.checker.audit.by_run[command.report["run"]]
                problems += [f"misreported: {command} moved {logged} records, not {said}"] if said != logged else []
        if settled.process.returncode:
            problems.append(f"stuck: {settled} fails with no fault in its way: {settled.output}")
        if problems:
            raise Violation(*problems)
        scene.succeed("verify")
        self.reported.clear()
        for writer in self.writers:
            writer.history.clear()
        self.figures.counts["checks"] += 1
