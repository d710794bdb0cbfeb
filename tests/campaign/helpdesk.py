"""The application's tables, and what the rule means for their rows."""

from datetime import UTC, datetime, timedelta
from typing import Any

from databases import Database

Row = dict[str, Any]
# By table and id.
Rows = dict[str, dict[int, Row]]

RULE = "tickets"
CUSTOMERS = 12

COLUMNS = {
    "ticket": ["id", "customer", "state", "closed_at", "subject", "score", "scan"],
    "comment": ["id", "ticket_id", "matter", "body"],
    "reaction": ["id", "comment_id", "emoji"],
    "asset": ["id", "ticket_id", "name"],
}
# The tables of a record.
MOVING = ["ticket", "comment", "reaction"]


def years_ago(years: float) -> str:
    return f"{datetime.now(UTC) - timedelta(days=365.25 * years):%Y-%m-%d %H:%M:%S}"


# No ticket is closed within a year of either.
OLD, DUE = years_ago(5), years_ago(15)


def is_old(ticket: Row) -> bool:
    return bool(ticket["state"] == "closed" and ticket["closed_at"] < OLD)


def is_due(ticket: Row) -> bool:
    return is_old(ticket) and ticket["closed_at"] < DUE


def schema(database: Database, lone: bool) -> list[str]:
    """The rule lists only `comment`. A reaction that a move missed would be cascaded away unnoticed.

    Nothing refers to `lone` tickets.
    """
    untie = [f"ALTER TABLE {table} DROP CONSTRAINT {table}_ticket_id_fkey" for table in ["comment", "asset"] if lone]
    return [
        f"""CREATE TABLE ticket (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, state VARCHAR(10) NOT NULL,
            closed_at {database.timestamp}, subject TEXT, score DOUBLE PRECISION, scan {database.blob})""",
        """CREATE TABLE comment (id INTEGER PRIMARY KEY, ticket_id INTEGER NOT NULL, matter INTEGER, body TEXT,
            FOREIGN KEY (ticket_id) REFERENCES ticket (id))""",
        """CREATE TABLE reaction (id INTEGER PRIMARY KEY, comment_id INTEGER NOT NULL, emoji TEXT,
            FOREIGN KEY (comment_id) REFERENCES comment (id) ON DELETE CASCADE)""",
        """CREATE TABLE asset (id INTEGER PRIMARY KEY, ticket_id INTEGER, name TEXT,
            FOREIGN KEY (ticket_id) REFERENCES ticket (id) ON DELETE SET NULL)""",
        "CREATE TABLE journal (id INTEGER PRIMARY KEY)",
        "CREATE INDEX comment_ticket ON comment (ticket_id)",
        "CREATE INDEX reaction_comment ON reaction (comment_id)",
        "CREATE INDEX asset_ticket ON asset (ticket_id)",
        *untie,
    ]


# Ways to say `is_old`.
SELECTIONS = [
    f"where = \"state = 'closed' AND closed_at < '{OLD}'\"",
    """select = [
        { plugin = "age", column = "closed_at", older_than = "5y" },
        { plugin = "query", query = "state=closed" },
    ]""",
]


def rule(selection: str, store: str, lone: bool) -> str:
    related = "" if lone else '{ table = "comment", column = "ticket_id", action = "archive" }'
    return f"""
        [rules.{RULE}]
        table = "ticket"
        {selection}
        related = [{related}]
        retention = {{ for = "15y", from = "closed_at" }}
        rearchive_after = "1s"
        store = "{store}"
    """
