"""rowvault as the benchmarks run it: default properties, and a rule that goes through plugins."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from databases import Database
from timing import Timing, weighed
from workload import Shape

RULE = "tickets"


@dataclass(frozen=True)
class Rowvault:
    database: Database
    shape: Shape
    parquet: bool = False
    # Further entries of the rule's lists, which may name the `measured` plugin.
    select: str = ""
    on_archive: str = ""
    state: str = ".rowvault"
    max_rows_per_second: int | None = None

    @property
    def name(self) -> str:
        return f"{self.database.name}/{'Parquet' if self.parquet else 'table'}"

    @property
    def config(self) -> Path:
        return self.folder / "rowvault.toml"

    @property
    def folder(self) -> Path:
        return self.database.folder / "site"

    @property
    def files(self) -> str:
        """Its Parquet archive, as DuckDB names it."""
        return f"'{self.folder}/archive/ticket/**/*.parquet'"

    def reset(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        related = ", ".join(
            f'{{ table = "{table.name}", column = "{table.columns[1][0]}", '
            f'parent = "{table.parent}", action = "archive" }}'
            for table in self.shape.tables()[1:]
        )
        uses_measured = "measured" in self.select + self.on_archive
        # The rule is inactive so that `serve` starts nothing unasked. Every command names it.
        self.config.write_text(f"""
            database = "{self.database.url}"
            state = "{self.state}"
            {f"limits.max_rows_per_second = {self.max_rows_per_second}" if self.max_rows_per_second else ""}
            {f"plugins.measured.path = '{measured_plugin()}'" if uses_measured else ""}
            [rules.{RULE}]
            active = false
            table = "ticket"
            select = [
                {{ plugin = "age", column = "closed_at", before = "{self.shape.cutoff}" }},
                {{ plugin = "query", query = "state=closed" }},
                {self.select}
            ]
            on_archive = [{self.on_archive}]
            related = [{related}]
            store = "{"file:archive" if self.parquet else "table"}"
            retention = {{ for = "1d", from = "closed_at" }}
        """)
        self.database.reset(self.shape)

    def command(self, *arguments: str) -> list[str]:
        return [os.environ["ROWVAULT"], *arguments, "--json", "--config", str(self.config)]

    def __call__(self, *arguments: str) -> Timing:
        return weighed(self.command(*arguments))

    def archive(self) -> Timing:
        self.reset()
        return self("run", RULE)

    def backlog(self) -> int:
        return int(self.database.sql(f"SELECT count(*) FROM ticket WHERE {self.shape.condition}"))

    def typical_ticket(self) -> tuple[str, str]:
        """The key and the caller of a live, eligible ticket from the middle."""
        place = f"FROM ticket WHERE {self.shape.condition} ORDER BY id LIMIT 1 OFFSET {self.backlog() // 2}"
        key, caller = self.database.sql(f"SELECT id, caller_id {place}").replace("|", " ").split()
        return key, caller


def measured_plugin() -> Path:
    return Path(os.environ["ROWVAULT_TEST_PLUGINS"], "measured.wasm")


def driver(*arguments: object) -> list[str]:
    """The command of the Rust program in driver/."""
    return [os.environ["ROWVAULT_BENCH"], *map(str, arguments)]


def rows_moved(timing: Timing) -> int:
    return sum(sum(rule["rows"].values()) for rule in json.loads(timing.output)["rules"])
