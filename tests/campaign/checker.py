"""Compares the live tables and the archive with the writers' history.

It runs none of rowvault's code, and knows only what docs/formats.md and docs/parquet.md tell anybody: the `ar_` tables,
the `*.parquet` glob, `_rv_rule`, `_rv_record` and the audit log.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow
import pyarrow.parquet
from databases import Connection, Database
from helpdesk import COLUMNS, MOVING, RULE, Row, Rows, is_due, is_old
from writers import Transaction

# The place of a live row. That of an archived one is its `_rv_record`.
LIVE = None
Place = int | None
# By table and id.
Copies = dict[str, dict[int, list[tuple[Place, Row]]]]


@dataclass
class Audit:
    # The record ids of each action.
    records: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    by_run: Counter[str] = field(default_factory=Counter)

    @staticmethod
    def read(database: Database, connection: Connection) -> "Audit":
        audit = Audit()
        if "rowvault_audit" in connection.column(database.list_tables):
            for action, run, ranges in connection.rows("SELECT action, run, record_ids FROM rowvault_audit"):
                for span in filter(None, ranges.split(",")):
                    ends = [int(end) for end in span.split("-")]
                    audit.records[action] += range(ends[0], ends[-1] + 1)
                    audit.by_run[run] += ends[-1] + 1 - ends[0]
        return audit


@dataclass
class Hold:
    """What was seen just after `hold add` had returned. Nothing that it covers may leave from then on."""

    name: str
    customer: int
    live: set[int]
    destroyed: set[int]

    @staticmethod
    def witness(name: str, customer: int, database: Database, connection: Connection) -> "Hold":
        live = set(connection.column("SELECT id FROM ticket WHERE customer = ?", [customer]))
        destroyed = set(Audit.read(database, connection).records["destroy"])
        database.flush(connection)
        return Hold(name, customer, live, destroyed)


class Checker:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.expected: Rows = {table: {} for table in COLUMNS}
        self.holds: list[Hold] = []
        # As of the last check.
        self.places: dict[int, Place] = {}
        self.audit = Audit()
        self.crashes = 0
        self.destroyed = self.transactions = self.rows_compared = 0

    def check(
        self, connection: Connection, history: Iterable[Transaction], files: dict[str, bytes] | None
    ) -> list[str]:
        """Gives what is wrong. Nothing else may be running. `files` are those of a Parquet store, by path."""
        self.database.flush(connection)
        problems = list(self.replay(history, set(connection.column("SELECT id FROM journal"))))
        copies: Copies = {table: defaultdict(list) for table in COLUMNS}
        for table, columns in COLUMNS.items():
            for values in connection.rows(f"SELECT {', '.join(columns)} FROM {table}"):
                copies[table][values[0]].append((LIVE, as_row(table, values)))
        for table in MOVING:
            for rule, record, *values in self.archived(connection, table, files, problems):
                copies[table][values[0]].append((record, as_row(table, values)))
                problems += [f"altered: {table} {values[0]} belongs to the rule {rule!r}"] if rule != RULE else []
        self.audit = Audit.read(self.database, connection)
        problems += self.compare(copies)
        problems += self.check_audit()
        problems += self.check_holds()
        return problems

    def replay(self, history: Iterable[Transaction], committed: set[int]) -> Iterator[str]:
        for transaction in history:
            if transaction.number not in committed:
                if transaction.acknowledged and self.crashes == self.database.crashes:
                    yield f"lost: the application's transaction {transaction.number}"
                continue
            self.transactions += 1
            for table, key, values in transaction.changes:
                if values is not None:
                    self.expected[table].setdefault(key, {}).update(values)
                else:
                    self.expected[table].pop(key, None)
                    left = {id: row for id, row in self.expected["reaction"].items() if row["comment_id"] != key}
                    self.expected["reaction"] = left
        self.crashes = self.database.crashes

    def archived(
        self, connection: Connection, table: str, files: dict[str, bytes] | None, problems: list[str]
    ) -> Iterator[Any]:
        columns = ["_rv_rule", "_rv_record", *COLUMNS[table]]
        if files is None and f"ar_{table}" in connection.column(self.database.list_tables):
            yield from connection.rows(f"SELECT {', '.join(columns)} FROM ar_{table}")
        for path, content in (files or {}).items():
            if path.startswith(f"{table}/") and path.endswith(".parquet"):
                try:
                    read = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content)).read(use_threads=False)
                    yield from zip(*(read[column].to_pylist() for column in columns), strict=True)
                except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
                    problems.append(f"unreadable: {path}: {error}")

    def records(self) -> dict[int, list[tuple[str, Row]]]:
        """The rows that each ticket's record should have, its own first."""
        tickets, comments, reactions = (self.expected[table] for table in MOVING)
        records = {key: [("ticket", row)] for key, row in tickets.items()}
        for row in comments.values():
            records[row["ticket_id"]].append(("comment", row))
        for row in reactions.values():
            records[comments[row["comment_id"]]["ticket_id"]].append(("reaction", row))
        return records

    def compare(self, copies: Copies) -> Iterator[str]:
        before, self.places = self.places, {}
        for key, rows in self.records().items():
            found = [(table, row, copies[table].pop(row["id"], [])) for table, row in rows]
            places = {place for _, _, each in found for place, _ in each}
            if not places:
                yield from self.bury(rows, before.get(key))
                continue
            for table, row, each in found:
                yield from self.compare_row(table, row, each)
            if len(places) > 1:
                yield f"split: ticket {key} has rows in {', '.join(sorted(map(spell, places)))}"
            self.places[key] = places.pop()
            if self.places[key] is not LIVE and not is_old(rows[0][1]):
                yield f"misjudged: ticket {key} is archived, and does not satisfy the rule"
        for key, row in self.expected["asset"].items():
            link = key if self.places.get(key, 0) is LIVE else None
            yield from self.compare_row("asset", {**row, "ticket_id": link}, copies["asset"].pop(key, []))
        for table, rest in copies.items():
            for key, each in rest.items():
                yield f"revived: {table} {key} is in {spell(each[0][0])}, and was destroyed, deleted or never written"

    def compare_row(self, table: str, row: Row, copies: list[tuple[Place, Row]]) -> Iterator[str]:
        self.rows_compared += 1
        if not copies:
            yield f"lost: {table} {row['id']}"
        if len(copies) > 1:
            yield f"doubled: {table} {row['id']} is in {' and '.join(spell(place) for place, _ in copies)}"
        for place, copy in copies:
            for column in (column for column in row if copy[column] != row[column]):
                values = f"{copy[column]!r:.40}, not {row[column]!r:.40}"
                yield f"altered: {table} {row['id']} in {spell(place)} has the {column} {values}"

    def bury(self, rows: list[tuple[str, Row]], last_place: Place) -> Iterator[str]:
        """A record that is nowhere must have been destroyed, and rightly."""
        ticket = rows[0][1]
        self.destroyed += 1
        if not is_due(ticket):
            yield f"lost: ticket {ticket['id']} is nowhere, and was not due"
        for hold in (hold for hold in self.holds if hold.customer == ticket["customer"]):
            too_late = last_place not in hold.destroyed and last_place in self.audit.records["destroy"]
            if ticket["id"] in hold.live or too_late:
                yield f"held: ticket {ticket['id']} was destroyed under the hold {hold.name}"
        for table, row in rows:
            del self.expected[table][row["id"]]

    def check_audit(self) -> Iterator[str]:
        """This also finds the loss of a record that was due."""
        logged = self.audit.records
        if self.destroyed != len(logged["destroy"]):
            yield f"lost: {self.destroyed} records are nowhere, and the log has {len(logged['destroy'])} destroyed"
        archived = [place for place in self.places.values() if place is not LIVE]
        entered, accounted = Counter(logged["archive"]), Counter(archived + logged["restore"] + logged["destroy"])
        for record in (entered - accounted) + (accounted - entered):
            yield f"misreported: record {record} is logged {entered[record]} times, and found {accounted[record]}"

    def check_holds(self) -> Iterator[str]:
        for hold in self.holds:
            for key in sorted(hold.live):
                if self.places.get(key) is not LIVE:
                    yield f"held: ticket {key} was archived under the hold {hold.name}"
            # It goes on to cover what has been added or restored since.
            tickets = self.expected["ticket"]
            covered = (key for key in self.places if tickets[key]["customer"] == hold.customer)
            hold.live = {key for key in covered if self.places[key] is LIVE}


def as_row(table: str, values: Iterable[Any]) -> Row:
    plain = (str(value) if isinstance(value, datetime) else value for value in values)
    return dict(zip(COLUMNS[table], plain, strict=True))


def spell(place: Place) -> str:
    return "the live table" if place is LIVE else f"record {place}"
