"""What is compared with what. Each pair ends by checking that both sides did the same work."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import peers
from databases import Database, MariaDb, Postgres, Sqlite, output
from product import Rowvault, rows_moved
from timing import Timing, timed
from workload import Shape

# Enough of a table's contents to tell that it has the same tickets as another.
SUMS = "SELECT count(*), sum(caller_id * priority), sum(length(body)), min(number), max(number) FROM {}"
UNDOING = {"restore": ["restore", "tickets", "--all"], "destroy": ["destroy", "--yes"]}
PLUGINS = f"""
    on_archive = [{{ plugin = "redact", columns = ["email"] }}]
    [plugins.scripted]
    path = "{os.environ["ROWVAULT_TEST_PLUGINS"]}/scripted.wasm"
"""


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
        name, plain = database.name, Rowvault(database, shape)
        yield Comparison(f"{name} to table, against its peer", "rows/s", partial(against_peer, plain))
        if database is postgres:
            parquet = replace(plain, parquet=True)
            yield Comparison(
                f"{name} to Parquet, against its peer", "rows/s", partial(against_export, parquet, postgres)
            )
            yield Comparison("Parquet size after compact, against DuckDB's", "MiB", partial(size, parquet))
            yield Comparison("search by key in Parquet, against DuckDB", "ms", partial(search, parquet, postgres))
            yield Comparison("search by key in a table, against psql", "ms", partial(search, plain, postgres))
            for command in UNDOING:
                yield Comparison(
                    f"{name} Parquet {command}, against archiving", "rows/s", partial(undo, parquet, command)
                )
        for command in UNDOING:
            yield Comparison(f"{name} {command}, against archiving", "rows/s", partial(undo, plain, command))
        judged = replace(plain, select='{ plugin = "scripted", column = "priority" }', more=PLUGINS)
        yield Comparison(
            f"{name} with a per-record plugin and redact, against neither", "rows/s", partial(versus, judged, plain)
        )
        for levels, what in [(2, "comments"), (3, "three levels")]:
            related = replace(plain, shape=replace(shape, tickets=shape.tickets // levels**2, levels=levels))
            yield Comparison(f"{name} with {what}, against tickets alone", "rows/s", partial(versus, related, plain))
        tenth = replace(plain, shape=replace(shape, tickets=shape.tickets // 10))
        yield Comparison(f"{name} at ten times the rows", "rows/s", partial(versus, plain, tenth))
        for what, other in other_shapes(shape.tickets).items():
            yield Comparison(
                f"{name} with {what}, against its peer", "rows/s", partial(against_peer, Rowvault(database, other))
            )
    yield Comparison(
        "postgres with nothing to do, against psql", "ms", partial(idle, Rowvault(postgres, Shape(1000)), postgres)
    )


def other_shapes(rows: int) -> dict[str, Shape]:
    return {
        "100 rows": Shape(100),
        "UUID keys": Shape(rows // 4, uuid_keys=True),
        "100 columns": Shape(rows // 10, extra_columns=89),
        "100 KB values": Shape(rows // 300, body_words=(15_000, 16_000)),
        "1% eligible": Shape(rows, eligible=0.01),
    }


def same(ours: object, theirs: object) -> None:
    if ours != theirs:
        raise RuntimeError(f"the two sides differ: {ours} against {theirs}")


def tickets(database: Database, table: str) -> str:
    return database.sql(SUMS.format(table))


def rate(timing: Timing) -> float:
    return rows_moved(timing) / timing.seconds


def against_peer(rowvault: Rowvault) -> Pair:
    database, tables = rowvault.database, ["ticket", "ar_ticket"]
    ours = rowvault.archive()
    left = [tickets(database, table) for table in tables]
    database.reset(rowvault.shape)
    theirs = peers.to_table(database, rowvault.shape)
    same(left, [tickets(database, table) for table in tables])
    return Pair(rate(ours), rows_moved(ours) / theirs.seconds, ours.peak_mib)


def against_export(rowvault: Rowvault, database: Postgres) -> Pair:
    ours, file = rowvault.archive(), rowvault.folder / "peer.parquet"
    left = [tickets(database, "ticket"), duckdb(SUMS.format(rowvault.files))]
    database.reset(rowvault.shape)
    theirs = peers.to_parquet(database, rowvault.shape, file)
    same(left, [tickets(database, "ticket"), duckdb(SUMS.format(f"'{file}'"))])
    return Pair(rate(ours), rows_moved(ours) / theirs.seconds, ours.peak_mib)


def duckdb(statement: str) -> str:
    return output(["duckdb", "-csv", "-c", statement])


def size(rowvault: Rowvault) -> Pair:
    rowvault.archive()
    compaction, file = rowvault("compact"), rowvault.folder / "peer.parquet"
    columns = ", ".join(name for name, _ in rowvault.shape.tables()[0].columns)
    duckdb(f"COPY (SELECT {columns} FROM {rowvault.files} ORDER BY id) TO '{file}' (COMPRESSION zstd)")
    ours = sum(path.stat().st_size for path in (rowvault.folder / "archive").rglob("*.parquet"))
    return Pair(ours / 2**20, file.stat().st_size / 2**20, compaction.peak_mib)


def search(rowvault: Rowvault, database: Postgres) -> Pair:
    rowvault.archive()
    source = rowvault.files if rowvault.parquet else "ar_ticket"
    client = ["duckdb", "-csv", "-noheader", "-c"] if rowvault.parquet else ["psql", "-XqAt", database.url, "-c"]
    key = output([*client, f"SELECT min(id) FROM {source} WHERE id > {rowvault.shape.tickets // 3}"])
    ours, theirs = (
        rowvault("search", "tickets", "--key", key),
        timed([*client, f"SELECT * FROM {source} WHERE id = {key}"]),
    )
    same([f"INC{int(key):08}" in timing.output for timing in (ours, theirs)], [True, True])
    return Pair(ours.seconds * 1000, theirs.seconds * 1000, ours.peak_mib)


def undo(rowvault: Rowvault, command: str) -> Pair:
    archiving = rowvault.archive()
    undoing = rowvault(*UNDOING[command])
    same(rows_moved(undoing), rows_moved(archiving))
    return Pair(rate(undoing), rate(archiving), undoing.peak_mib)


def versus(first: Rowvault, second: Rowvault) -> Pair:
    """Two runs of rowvault, each of which must have left no eligible ticket behind."""
    timings = []
    for rowvault in (first, second):
        timings.append(rowvault.archive())
        same(rowvault.database.sql(f"SELECT count(*) FROM ticket WHERE {rowvault.shape.condition}"), "0")
    return Pair(rate(timings[0]), rate(timings[1]), timings[0].peak_mib)


def idle(rowvault: Rowvault, database: Postgres) -> Pair:
    rowvault.archive()
    ours, theirs = rowvault("run"), timed(["psql", "-XqAt", database.url, "-cSELECT 1"])
    same(rows_moved(ours), 0)
    return Pair(ours.seconds * 1000, theirs.seconds * 1000, ours.peak_mib)
