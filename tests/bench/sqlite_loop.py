"""The peer for SQLite: insert and delete by key range, 1,000 rows a transaction."""

import sqlite3
import sys
import time


def main(path: str, condition: str, interval: float) -> None:
    connection = sqlite3.connect(path, isolation_level=None, timeout=600)
    connection.execute("PRAGMA synchronous = FULL")
    next_end = f"SELECT max(id) FROM (SELECT id FROM ticket WHERE id > ? AND {condition} ORDER BY id LIMIT 1000)"
    # The plus keeps the planner on the primary key, and off the index on closed_at.
    chunk = f"FROM ticket WHERE id > ? AND id <= ? AND +({condition})"
    last: int | str = 0
    due = time.monotonic()
    while True:
        connection.execute("BEGIN IMMEDIATE")
        (end,) = connection.execute(next_end, [last]).fetchone()
        if end is None:
            break
        connection.execute(f"INSERT INTO ar_ticket SELECT * {chunk}", [last, end])
        connection.execute(f"DELETE {chunk}", [last, end])
        connection.execute("COMMIT")
        last, due = end, due + interval
        time.sleep(max(0, due - time.monotonic()))
    connection.close()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]))
