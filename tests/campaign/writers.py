"""The application. It keeps changing the live rows, and remembers each change that it made.

A writer has tickets of its own, so its history is a plain sequence, and no value in it was read from the database.
Each transaction also adds its number to `journal`, which settles those whose commit a fault left in doubt.
"""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from random import Random

from databases import ERRORS, Connection, Database
from helpdesk import COLUMNS, CUSTOMERS, OLD, Row, years_ago

# A power of two.
WRITERS = 2
WORDS = ["printer", "größe", "it's", '"quoted"', "back\\slash", "tab\t", "line\n", "🙂", "NULL", "\\N", "50%", ""]


@dataclass
class Transaction:
    number: int
    # A table, an id, and the columns that were set. `None` is a delete.
    changes: list[tuple[str, int, Row | None]] = field(default_factory=list)
    acknowledged: bool = False


class Writer:
    def __init__(self, database: Database, place: int, random: Random, lone: bool) -> None:
        self.database, self.place, self.random, self.lone = database, place, random, lone
        self.ids = itertools.count(WRITERS + place, WRITERS)
        self.history: list[Transaction] = []
        self.connection: Connection

    def add_tickets(self, count: int) -> None:
        rows: dict[str, list[Row]] = {table: [] for table in COLUMNS}
        for _ in range(count):
            ticket, customer = next(self.ids), self.random.randrange(CUSTOMERS)
            state = self.closure() if self.random.random() < 0.9 else self.reopening()
            rows["ticket"].append({"id": ticket, "customer": customer, **state, **self.content()})
            if self.lone:
                continue
            # The first comment never leaves its ticket, so a hold on its matter covers the customer's records.
            for matter in [customer, None, None][: self.random.randint(1, 3)]:
                rows["comment"].append(self.comment(ticket, matter))
                rows["reaction"] += [self.reaction(rows["comment"][-1]["id"])] if self.random.random() < 0.4 else []
            if self.random.random() < 0.15:
                rows["asset"].append({"id": ticket, "ticket_id": ticket, "name": self.text()})
        with closing(self.database.connect()) as self.connection, self.transaction():
            for table in rows:
                self.insert(table, *rows[table])

    def work(self, cue: threading.Event, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                with closing(self.database.connect()) as self.connection:
                    while not stop.is_set():
                        cue.wait(0.2)
                        cue.clear()
                        try:
                            self.change()
                        # Its row has just been archived, or it met a deadlock or a fault.
                        except ERRORS:
                            self.connection.execute("ROLLBACK")
            except ERRORS:
                stop.wait(0.1)

    def change(self) -> None:
        """Mostly among the first candidates, which is where a run is at work."""
        random, mine = self.random, f"SELECT id FROM ticket WHERE (id & {WRITERS - 1}) = ?"
        old = f"{mine} AND state = 'closed' AND closed_at < '{OLD}' ORDER BY id LIMIT {random.choice([10, 100])}"
        candidates = self.connection.column(old, [self.place])
        others = self.connection.column(f"{mine} AND (state = 'open' OR closed_at > '{OLD}') LIMIT 50", [self.place])
        if not candidates or not others:
            return
        ticket, other = random.choice(candidates), random.choice(others)
        comments = self.connection.rows("SELECT id, matter FROM comment WHERE ticket_id = ?", [ticket])
        if not comments and not self.lone:
            return
        comment, matter = random.choice(comments or [(0, None)])
        with self.transaction():
            for _ in range(random.randint(1, 2)):
                match random.randrange(5 if self.lone else 10):
                    case 0 | 1:
                        self.update("ticket", ticket, self.reopening())
                    case 2 | 3:
                        self.update("ticket", other, self.closure())
                    case 4:
                        self.update("ticket", ticket, self.content())
                        self.update("asset", ticket, {"name": self.text()})
                    case 5:
                        self.insert("comment", self.comment(ticket, None))
                    case 6:
                        self.insert("reaction", self.reaction(comment))
                    case 7 if matter is None:
                        self.update("comment", comment, {"ticket_id": random.choice([other, *candidates[:2]])})
                    case 8 if matter is None:
                        self.delete("comment", comment)
                    case _:
                        self.update("comment", comment, {"body": self.text()})
            if random.random() < 0.2:
                # With its locks held.
                time.sleep(random.uniform(0, 0.02))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        transaction = Transaction(next(self.ids))
        self.history.append(transaction)
        self.connection.execute(self.database.begin)
        yield
        self.connection.execute("INSERT INTO journal VALUES (?)", [transaction.number])
        self.connection.execute("COMMIT")
        transaction.acknowledged = True

    def insert(self, table: str, *rows: Row) -> None:
        if rows:
            places = ", ".join([f"({', '.join('?' * len(COLUMNS[table]))})"] * len(rows))
            values = [row[column] for row in rows for column in COLUMNS[table]]
            self.connection.execute(f"INSERT INTO {table} VALUES {places}", values)
            self.history[-1].changes += [(table, row["id"], row) for row in rows]

    def update(self, table: str, key: int, values: Row) -> None:
        assignments = ", ".join(f"{column} = ?" for column in values)
        if self.connection.execute(f"UPDATE {table} SET {assignments} WHERE id = ?", [*values.values(), key]):
            self.history[-1].changes.append((table, key, values))

    def delete(self, table: str, key: int) -> None:
        if self.connection.execute(f"DELETE FROM {table} WHERE id = ?", [key]):
            self.history[-1].changes.append((table, key, None))

    def closure(self) -> Row:
        return {"state": "closed", "closed_at": years_ago(self.random.choice([7, 17]) + 5 * self.random.random())}

    def reopening(self) -> Row:
        return self.random.choice([{**self.closure(), "state": "open"}, {"state": "closed", "closed_at": years_ago(1)}])

    def content(self) -> Row:
        scan = self.random.choice([None, b"", self.random.randbytes(self.random.randrange(400))])
        return {"subject": self.text(), "score": self.random.uniform(-1e6, 1e6), "scan": scan}

    def comment(self, ticket: int, matter: int | None) -> Row:
        return {"id": next(self.ids), "ticket_id": ticket, "matter": matter, "body": self.text()}

    def reaction(self, comment: int) -> Row:
        return {"id": next(self.ids), "comment_id": comment, "emoji": self.text()}

    def text(self) -> str | None:
        return " ".join(self.random.choices(WORDS, k=self.random.randrange(6))) if self.random.random() < 0.9 else None
