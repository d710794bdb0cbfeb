"""What is compared with what. Each pair ends by checking that both sides did the same work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import peers
from databases import Database, MariaDb, Postgres, Sqlite, output
from product import Rowvault, rows_moved
from timing import timed
from workload import Shape


@dataclass(frozen=True)
class Pair:
    ours: float
    theirs: float
    peak_mib: float


@dataclass(frozen=True)
class Comparison:
    name: str
    unit: str
    pair: Callable[[], Pair]


def comparisons(folder: Path, rows: int) -> Iterator[Comparison]:
    postgres, main = Postgres(folder), Shape(rows)
    for database, shape in [(postgres, main), (Sqlite(folder), main), (MariaDb(folder), Shape(rows * 3 // 10))]:
        name = database.name
        yield Comparison(f"{name} to table, against its peer", "rows/s", partial(against_peer, Rowvault(database, shape)))
    yield Comparison("postgres, nothing to do, against psql", "ms", partial(idle, Rowvault(postgres, Shape(1000)), postgres))


def same(ours: object, theirs: object) -> None:
    if ours != theirs:
        raise RuntimeError(f"the two sides differ: {ours} against {theirs}")


def tickets(database: Database, table: str) -> str:
    """Enough of a table's contents to tell that it has the same tickets as another."""
    return database.sql(f"SELECT count(*), sum(caller_id * priority), sum(length(body)), min(number), max(number) FROM {table}")


def against_peer(rowvault: Rowvault) -> Pair:
    database, tables = rowvault.database, ["ticket", "ar_ticket"]
    ours = rowvault.archive()
    left = [tickets(database, table) for table in tables]
    database.reset(rowvault.shape)
    theirs = peers.to_table(database, rowvault.shape)
    same(left, [tickets(database, table) for table in tables])
    return Pair(rows_moved(ours) / ours.seconds, rows_moved(ours) / theirs.seconds, ours.peak_mib)


def idle(rowvault: Rowvault, database: Postgres) -> Pair:
    rowvault.archive()
    ours, theirs = rowvault("run"), timed(["psql", "-XqAt", database.url, "-cSELECT 1"])
    same(rows_moved(ours), 0)
    return Pair(ours.seconds * 1000, theirs.seconds * 1000, ours.peak_mib)
