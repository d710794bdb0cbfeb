"""An application that goes on writing while old tickets are archived."""

import itertools
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from databases import Database
from timing import Timing
from workload import Shape

WRITES_PER_SECOND = 200


def statements(shape: Shape) -> Iterator[str]:
    """Opens a ticket and changes a recent one, in turn. It touches none that is eligible."""
    dice = random.Random(6)
    for key in itertools.count(shape.tickets + 1):
        values = f"{key}, 'INC{key:08}', 'new', 3, {dice.randrange(50_000)}, 'It does not start', '2024-01-01 09:00:00'"
        yield f"INSERT INTO ticket (id, number, state, priority, caller_id, title, opened_at) VALUES ({values})"
        yield f"UPDATE ticket SET cost = cost + 1 WHERE id = {shape.tickets - dice.randrange(shape.tickets // 5)}"


def p99_during(database: Database, shape: Shape, work: Callable[[], Timing]) -> tuple[float, Timing]:
    """In seconds. A write counts from when it was due, so that a stall counts for every write that it holds up."""
    connected, ended = threading.Event(), threading.Event()

    def write() -> list[float]:
        latencies = []
        with database.writer() as commit:
            connected.set()
            due, end = time.perf_counter(), None
            for statement in statements(shape):
                time.sleep(max(0, due - time.perf_counter()))
                commit(statement)
                latencies.append(time.perf_counter() - due)
                due += 1 / WRITES_PER_SECOND
                if ended.is_set() and due > (end := end or time.perf_counter()) and len(latencies) > 1:
                    break
        return latencies

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        writing.add_done_callback(lambda _: connected.set())
        connected.wait()
        try:
            timing = work()
        finally:
            ended.set()
        return statistics.quantiles(writing.result(), n=100, method="inclusive")[98], timing
