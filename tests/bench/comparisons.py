"""What is compared with what, and at which size. Nothing happens until a comparison is asked for a pair."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pairs
from databases import MariaDb, Postgres, Sqlite
from faces import Face, command_line, http, library
from figures import Pairs, Target
from product import Rowvault
from workload import Shape


def comparisons(folder: Path, rows: int) -> Iterator[tuple[str, Pairs]]:
    postgres, mariadb, sqlite = Postgres(folder), MariaDb(folder), Sqlite(folder)
    full, medium, small = Shape(rows), Shape(rows * 3 // 10), Shape(rows // 10)
    headlines = [
        ("postgres to table", Rowvault(postgres, full), Target(1.3, 2)),
        ("postgres to Parquet", Rowvault(postgres, full, parquet=True), Target(2, 2.5)),
        ("sqlite to table", Rowvault(sqlite, full), Target(1.5, 2.5)),
        ("mariadb to table", Rowvault(mariadb, medium), Target(3, 4.2)),
    ]
    for name, rowvault, target in headlines:
        yield name, pairs.headline(rowvault, target)
    yield "nothing to do", pairs.idle(Rowvault(postgres, Shape(1000)), postgres)
    yield "select hook", pairs.hook(max(1, rows // 100))
    for rowvault in [Rowvault(postgres, full), Rowvault(postgres, full, parquet=True)]:
        yield f"reading, {rowvault.name}", pairs.reading(rowvault, postgres)

    paths = [replace(rowvault, shape=small) for _, rowvault, _ in headlines]
    for rowvault in paths:
        yield f"undoing, {rowvault.name}", pairs.undoing(rowvault)
    for rowvault in paths:
        yield f"variants, {rowvault.name}", pairs.variants(rowvault)
    # About a fifth and a third of what those peers can do. pt-archiver goes at its own pace.
    for database, shape, rate in [(postgres, medium, 40_000), (sqlite, small, 15_000), (mariadb, medium, 0)]:
        yield f"latency, {database.name}/table", pairs.latency(Rowvault(database, shape), rate)
    yield "nodes on a heavy plugin", pairs.nodes(Rowvault(postgres, Shape(rows // 20)), postgres)
    yield "ledger alone", pairs.ledgers(postgres, max(4, rows // 1000))
    for what, shape in untuned(small.tickets).items():
        for rowvault in paths:
            yield f"shape of {what}, {rowvault.name}", pairs.against_peer(replace(rowvault, shape=shape))


def tours(folder: Path, rows: int) -> Iterator[tuple[str, Rowvault, Face]]:
    """Where every operation is timed."""
    small = Shape(max(100, rows // 100))
    shapes = {
        "ten times the rows": Shape(small.tickets * 10),
        "three levels": replace(small, levels=3),
        **untuned(small.tickets),
    }
    for database in [Postgres(folder), Sqlite(folder), MariaDb(folder)]:
        for parquet in [False, True]:
            rowvault = Rowvault(database, small, parquet)
            for name, face in {"CLI": command_line, "library": library, "HTTP": http}.items():
                yield f"{rowvault.name}, {name}", rowvault, face
            for name, shape in shapes.items():
                yield f"{rowvault.name}, CLI, {name}", replace(rowvault, shape=shape), command_line


def untuned(rows: int) -> dict[str, Shape]:
    """The wide shapes have fewer rows, so that each takes about as long as `rows` plain ones."""
    return {
        "100 rows": Shape(100),
        "UUID keys": Shape(max(100, rows), uuid_keys=True),
        "100 columns": Shape(max(100, rows // 4), extra_columns=89),
        "100 KB values": Shape(max(30, rows // 100), body_words=(15_000, 16_000)),
        "1% eligible": Shape(max(1000, rows), eligible=0.01),
    }
