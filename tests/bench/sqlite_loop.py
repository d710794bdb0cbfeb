"""The peer for SQLite: insert and delete by key range, 1,000 rows a transaction."""

import sqlite3
import sys


def main(path: str, condition: str) -> None:
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA synchronous = FULL")
    next_end = f"SELECT max(id) FROM (SELECT id FROM ticket WHERE id > ? AND {condition} ORDER BY id LIMIT 1000)"
    # The plus keeps the planner on the primary key, and off the index on closed_at.
    chunk = f"FROM ticket WHERE id > ? AND id <= ? AND +({condition})"
    last: int | str = 0
    while True:
        connection.execute("BEGIN IMMEDIATE")
        (end,) = connection.execute(next_end, [last]).fetchone()
        if end is None:
            break
        connection.execute(f"INSERT INTO ar_ticket SELECT * {chunk}", [last, end])
        connection.execute(f"DELETE {chunk}", [last, end])
        connection.execute("COMMIT")
        last = end
    connection.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
