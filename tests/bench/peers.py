"""What people archive with when they do not have rowvault: 1,000 rows a durable transaction."""

import sys
from pathlib import Path

from databases import COPY, Database, MariaDb, Postgres, Sqlite
from timing import Timing, timed
from workload import Shape, Table


def to_table(database: Database, shape: Shape, rate: int = 0) -> Timing:
    """Moves the eligible tickets into `ar_ticket`, which has a primary key and no other index.

    The loops sleep between transactions to keep to a `rate` in rows a second. pt-archiver has no such option.
    """
    interval = 1000 / rate if rate else 0
    database.sql(database.create(Table("ar_ticket", shape.tables()[0].columns)))
    if isinstance(database, Postgres):
        return timed(database.client(keyset_loop(shape, ", i AS (INSERT INTO ar_ticket SELECT * FROM d)", interval)))
    if isinstance(database, MariaDb):
        server = database.server
        source = f"h={server.hostname},P={server.port},u={server.username},p={server.password},D={COPY},A=utf8mb4,L=1"
        tuning = ["--limit=1000", "--commit-each", "--bulk-insert", "--bulk-delete", "--nosafe-auto-increment"]
        tables = [f"--source={source},t=ticket", "--dest=t=ar_ticket", f"--where={shape.condition}"]
        return timed(["pt-archiver", "--no-version-check", *tables, *tuning])
    assert isinstance(database, Sqlite)
    loop = Path(__file__).with_name("sqlite_loop.py")
    return timed([sys.executable, "-I", "-S", str(loop), str(database.path), shape.condition, str(interval)])


def to_parquet(database: Postgres, shape: Shape, file: Path) -> Timing:
    rows = file.with_suffix(".csv")
    return timed(
        database.client(rf"\copy (SELECT * FROM ticket WHERE {shape.condition}) TO '{rows}' (FORMAT csv, HEADER)"),
        ["duckdb", "-c", f"COPY (FROM read_csv('{rows}')) TO '{file}' (COMPRESSION zstd)"],
        ["sync", str(file)],
        database.client(keyset_loop(shape, "", 0)),
    )


def keyset_loop(shape: Shape, insert: str, interval: float) -> str:
    """Loops inside the server, so that no round trip slows it."""
    first = "'00000000-0000-0000-0000-000000000000'" if shape.uuid_keys else "0"
    pause = f"due := due + interval '{interval:f} s'; PERFORM pg_sleep_until(due);" if interval else ""
    return f"""
        DO $$ DECLARE last ticket.id%TYPE := {first}; due timestamptz := clock_timestamp(); BEGIN LOOP
            WITH d AS (
                DELETE FROM ticket WHERE id = ANY (ARRAY(
                    SELECT id FROM ticket WHERE id > last AND {shape.condition} ORDER BY id LIMIT 1000))
                RETURNING {"*" if insert else "id"}
            ){insert} SELECT id INTO last FROM d ORDER BY id DESC LIMIT 1;
            EXIT WHEN last IS NULL;
            COMMIT;
            {pause}
        END LOOP; END $$"""
