"""The tables that benchmarks run on: seeded, and the same for every database."""

import itertools
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

Row = tuple[str | int | None, ...]

START = datetime(2018, 1, 1)
SPAN = timedelta(days=6 * 365)
CLOSED_SHARE = 0.9


@dataclass(frozen=True)
class Table:
    name: str
    # Names and types. The first is the primary key. `moment` stands for the database's timestamp.
    columns: list[tuple[str, str]]
    unique: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    # The table that its second column refers to.
    parent: str | None = None


@dataclass(frozen=True)
class Shape:
    tickets: int
    # The share of the tickets that are closed and old.
    eligible: float = 0.6
    uuid_keys: bool = False
    extra_columns: int = 0
    body_words: tuple[int, int] = (10, 50)
    # 1 for tickets alone, 2 with comments, 3 with reactions to those.
    levels: int = 1

    @property
    def cutoff(self) -> str:
        return f"{START + SPAN * (self.eligible / CLOSED_SHARE):%Y-%m-%d}"

    @property
    def condition(self) -> str:
        return f"state = 'closed' AND closed_at < '{self.cutoff}'"

    def tables(self) -> list[Table]:
        ticket = [
            ("id", "uuid" if self.uuid_keys else "bigint"),
            ("number", "varchar(20)"),
            ("state", "varchar(20)"),
            ("priority", "int"),
            ("caller_id", "bigint"),
            ("email", "varchar(100)"),
            ("title", "varchar(200)"),
            ("body", "prose"),
            ("cost", "decimal(10,2)"),
            ("opened_at", "moment"),
            ("closed_at", "moment"),
            *((f"extra_{n}", "int") for n in range(self.extra_columns)),
        ]
        comment = [("id", "bigint"), ("ticket_id", "bigint"), ("body", "prose"), ("written_at", "moment")]
        reaction = [("id", "bigint"), ("comment_id", "bigint"), ("kind", "varchar(20)")]
        return [
            Table("ticket", ticket, unique=["number"], indexes=["closed_at", "caller_id"]),
            Table("comment", comment, indexes=["ticket_id"], parent="ticket"),
            Table("reaction", reaction, indexes=["comment_id"], parent="comment"),
        ][: self.levels]

    def rows(self, table: str) -> Iterator[Row]:
        return {"ticket": self._tickets, "comment": self._comments, "reaction": self._reactions}[table]()

    def _tickets(self) -> Iterator[Row]:
        dice, prose = random.Random(1), Prose(2)
        for n in range(1, self.tickets + 1):
            opened = START + SPAN * (n / self.tickets)
            closed = opened + timedelta(hours=dice.expovariate(1 / 72)) if dice.random() < CLOSED_SHARE else None
            caller = dice.randrange(50_000)
            yield (
                str(uuid.UUID(int=dice.getrandbits(128), version=4)) if self.uuid_keys else n,
                f"INC{n:08}",
                "closed" if closed else dice.choice(["new", "active", "waiting"]),
                dice.randint(1, 5),
                caller,
                f"caller{caller}@example.com",
                prose.words(3, 8),
                prose.words(*self.body_words),
                f"{dice.randrange(100_000) / 100:.2f}",
                opened.isoformat(" ", "seconds"),
                closed.isoformat(" ", "seconds") if closed else None,
                *(dice.randrange(1000) for _ in range(self.extra_columns)),
            )

    def _comments(self) -> Iterator[Row]:
        dice, prose, ids = random.Random(3), Prose(4), itertools.count(1)
        for ticket in range(1, self.tickets + 1):
            written = (START + SPAN * (ticket / self.tickets)).isoformat(" ", "seconds")
            for _ in range(dice.randint(0, 4)):
                yield next(ids), ticket, prose.words(5, 25), written

    def _reactions(self) -> Iterator[Row]:
        dice, ids = random.Random(5), itertools.count(1)
        for comment in self._comments():
            for _ in range(dice.randint(0, 2)):
                yield next(ids), comment[0], dice.choice(["like", "thanks", "unclear"])


class Prose:
    """Text from a vocabulary of 5,000 made-up words, some far more frequent than others."""

    def __init__(self, seed: int) -> None:
        letters = random.Random(0)
        self.vocabulary = ["".join(letters.choices("etaoinshrdlucmfw", k=letters.randint(3, 8))) for _ in range(5000)]
        self.weights = list(itertools.accumulate(1 / rank for rank in range(1, 5001)))
        self.dice = random.Random(seed)

    def words(self, least: int, most: int) -> str:
        return " ".join(self.dice.choices(self.vocabulary, cum_weights=self.weights, k=self.dice.randint(least, most)))
