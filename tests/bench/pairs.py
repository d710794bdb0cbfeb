"""How each comparison is measured. Every pair ends by checking that both sides did the same work."""

import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import peers
from application import p99_during
from databases import Postgres
from figures import Figure, Pairs, Target, same
from product import RULE, Rowvault, driver, measured_plugin, rows_moved
from timing import Timing, output, timed, weighed

# Enough of a table's contents to tell that it has the same tickets as another.
SUMS = "SELECT count(*), sum(caller_id * priority), sum(length(body)), min(number), max(number) FROM {}"
DUCKDB = ["duckdb", "-csv", "-noheader", "-c"]
# A command that takes milliseconds is timed this often for one pair.
REPEATS = 9


def rate(timing: Timing) -> float:
    return rows_moved(timing) / timing.seconds


def size(rowvault: Rowvault) -> str:
    return f"{rowvault.shape.tickets:,} tickets"


def drained(rowvault: Rowvault) -> Timing:
    timing = rowvault.archive()
    same(rowvault.backlog(), 0)
    return timing


def resized(rowvault: Rowvault, tickets: int, levels: int = 1) -> Rowvault:
    return replace(rowvault, shape=replace(rowvault.shape, tickets=tickets, levels=levels))


def race(rowvault: Rowvault, target: Target | None) -> tuple[Figure, Timing]:
    database, file = rowvault.database, rowvault.folder / "peer.parquet"

    def contents(files: str) -> list[str]:
        archive = output([*DUCKDB, SUMS.format(files)]) if rowvault.parquet else database.sql(SUMS.format("ar_ticket"))
        return [database.sql(SUMS.format("ticket")), archive]

    ours = rowvault.archive()
    left = contents(rowvault.files)
    database.reset(rowvault.shape)
    if rowvault.parquet:
        assert isinstance(database, Postgres)
        theirs = peers.to_parquet(database, rowvault.shape, file)
    else:
        theirs = peers.to_table(database, rowvault.shape)
    same(left, contents(f"'{file}'"))
    their_rate = rows_moved(ours) / theirs.seconds
    return Figure("against the peer", size(rowvault), "rows/s", rate(ours), their_rate, ours.peak_mib, target), ours


def against_peer(rowvault: Rowvault) -> Pairs:
    while True:
        yield [race(rowvault, None)[0]]


def headline(rowvault: Rowvault, target: Target) -> Pairs:
    tenth = resized(rowvault, rowvault.shape.tickets // 10)
    while True:
        (speed, large), small = race(rowvault, target), drained(tenth)
        growth = partial(Figure, size=f"{rowvault.shape.tickets:,} and {size(tenth)}")
        yield [
            speed,
            growth(
                "time at ten times the rows", unit="s", ours=large.seconds, theirs=small.seconds, target=Target(12, 10)
            ),
            growth(
                "memory at ten times the rows",
                unit="MiB",
                ours=large.peak_mib,
                theirs=small.peak_mib,
                target=Target(1.2),
            ),
        ]


def variants(plain: Rowvault) -> Pairs:
    """The runs with related tables have fewer tickets, and about as many rows."""
    judged = replace(plain, select='{ plugin = "measured" }', on_archive='{ plugin = "redact", columns = ["email"] }')
    tickets = plain.shape.tickets
    others = [
        ("a per-record plugin and redact, against neither", judged, Target(0.6, 0.85)),
        ("with comments, against tickets alone", resized(plain, tickets // 3, levels=2), Target(0.7, 1)),
        ("three levels, against tickets alone", resized(plain, tickets // 5, levels=3), None),
    ]
    while True:
        base, runs = drained(plain), [drained(other) for _, other, _ in others]
        same(rows_moved(runs[0]), rows_moved(base))
        yield [
            Figure(name, size(other), "rows/s", rate(run), rate(base), run.peak_mib, target)
            for (name, other, target), run in zip(others, runs, strict=True)
        ]


def undoing(rowvault: Rowvault) -> Pairs:
    def undo(command: str, option: str) -> Figure:
        archiving = drained(rowvault)
        rowvault.database.settle()
        undone = rowvault(command, RULE, option)
        same(rows_moved(undone), rows_moved(archiving))
        same(rowvault.backlog(), rows_moved(archiving) if command == "restore" else 0)
        name = f"{command}, against archiving"
        return Figure(name, size(rowvault), "rows/s", rate(undone), rate(archiving), undone.peak_mib, Target(0.5, 1))

    while True:
        yield [undo("restore", "--all"), undo("destroy", "--yes")]


def quick(name: str, size: str, ours: list[str], theirs: list[str], target: Target) -> tuple[Figure, str, str]:
    """With what each side printed. Memory is weighed apart, since that takes a millisecond."""
    timings = [(timed(ours), timed(theirs)) for _ in range(REPEATS)]
    our_ms, their_ms = (1000 * statistics.median(pair[side].seconds for pair in timings) for side in (0, 1))
    last = weighed(ours)
    return Figure(name, size, "ms", our_ms, their_ms, last.peak_mib, target), last.output, timings[-1][1].output


def reading(rowvault: Rowvault, database: Postgres) -> Pairs:
    """All on one archive, which is compacted if it is Parquet."""
    rowvault.reset()
    key, _ = rowvault.typical_ticket()
    archived, sizes = f"{rows_moved(rowvault('run', RULE)):,} archived", []
    name, query = "search by key, against psql", [*database.psql(), f"-cSELECT * FROM ar_ticket WHERE id = {key}"]
    if rowvault.parquet:
        name, query = "search by key, against DuckDB", [*DUCKDB, f"FROM {rowvault.files} WHERE id = {key}"]
        sizes = [compacted(rowvault, archived)]
    database.settle()
    while True:
        figure, ours, theirs = quick(
            name, archived, rowvault.command("search", RULE, "--key", key), query, Target(1, 0.5)
        )
        same([found.count(f"INC{int(key):08}") for found in (ours, theirs)], [1, 1])
        yield [figure, *sizes]


def compacted(rowvault: Rowvault, archived: str) -> Figure:
    """DuckDB's file has the table's own columns, and none of rowvault's."""
    compaction, file = rowvault("compact"), rowvault.folder / "peer.parquet"
    columns = ", ".join(name for name, _ in rowvault.shape.tables()[0].columns)
    output([*DUCKDB, f"COPY (SELECT {columns} FROM {rowvault.files} ORDER BY id) TO '{file}' (COMPRESSION zstd)"])
    ours = sum(path.stat().st_size for path in (rowvault.folder / "archive").rglob("*.parquet"))
    name = "size after compact, against DuckDB's file"
    return Figure(
        name, archived, "MiB", ours / 2**20, file.stat().st_size / 2**20, compaction.peak_mib, Target(1.1, 0.9)
    )


def idle(rowvault: Rowvault, database: Postgres) -> Pairs:
    drained(rowvault)
    database.settle()
    commands = rowvault.command("run", RULE), [*database.psql(), "-cSELECT 1"]
    while True:
        figure, report, _ = quick("against starting psql", size(rowvault), *commands, Target(3, 1.5))
        same(json.loads(report)["total"]["moved"], 0)
        yield [figure]


def latency(rowvault: Rowvault, rows_per_second: int) -> Pairs:
    """The peer goes first, and rowvault is then limited to the rate that the peer had."""
    database, shape = rowvault.database, rowvault.shape
    while True:
        database.reset(shape)
        their_p99, theirs = p99_during(database, shape, partial(peers.to_table, database, shape, rows_per_second))
        archived = database.sql(SUMS.format("ar_ticket"))
        their_rate = int(database.sql("SELECT count(*) FROM ar_ticket")) / theirs.seconds
        limited = replace(rowvault, max_rows_per_second=round(their_rate))
        limited.reset()
        our_p99, ours = p99_during(database, shape, partial(limited, "run", RULE))
        same(database.sql(SUMS.format("ar_ticket")), archived)
        yield [
            Figure(
                "p99 of writes", size(rowvault), "ms", our_p99 * 1000, their_p99 * 1000, ours.peak_mib, Target(1, 0.5)
            ),
            Figure("archiving meanwhile", size(rowvault), "rows/s", rate(ours), their_rate),
        ]


def nodes(rowvault: Rowvault, database: Postgres) -> Pairs:
    """Each node is held to one core, as a stand-in for a machine. Nodes beyond the cores have to share."""
    cores = sorted(os.sched_getaffinity(0))

    def drain(count: int) -> tuple[float, float]:
        node = replace(rowvault, state=database.empty_ledger(), on_archive='{ plugin = "measured", work = 100000 }')
        node.reset()
        commands = [["taskset", "-c", str(cores[n % len(cores)]), *node.command("run", RULE)] for n in range(count)]
        rows, start = node.backlog(), time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            timings = list(pool.map(weighed, commands))
        seconds, peak_mib = time.perf_counter() - start, max(timing.peak_mib for timing in timings)
        same([node.backlog(), int(database.sql("SELECT count(*) FROM ar_ticket"))], [0, rows])
        return rows / seconds, peak_mib

    while True:
        runs = {count: drain(count) for count in (1, 2, 3)}
        yield [
            Figure(f"{count} against 1", f"{size(rowvault)}, {len(cores)} cores", "rows/s", speed, runs[1][0], peak_mib)
            for count, (speed, peak_mib) in runs.items()
            if count > 1
        ]


def ledgers(database: Postgres, chunks: int) -> Pairs:
    def saturate(name: str, state: str, chunks: int) -> Figure:
        timing = weighed(driver("ledger", state, chunks))
        result = json.loads(timing.output)
        same(result["keys"], chunks * 1000)
        return Figure(
            name, f"{chunks:,} chunks", "keys/s", result["keys"] / result["seconds"], peak_mib=timing.peak_mib
        )

    while True:
        # Ten times the chunks keep sled busy through several of its writes to disk.
        folder = tempfile.mkdtemp(dir=database.folder)
        yield [saturate("sled", folder, chunks * 10), saturate("PostgreSQL", database.empty_ledger(), chunks)]


def hook(batches: int) -> Pairs:
    while True:
        ours, native = json.loads(output(driver("hook", measured_plugin(), batches)))
        yield [Figure("against native Rust", f"{batches * 1000:,} records", "ns", ours, native, target=Target(5, 2))]
