"""rowvault as the benchmarks run it: default properties, and a rule that goes through plugins."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from databases import Database
from timing import Timing, timed
from workload import Shape


@dataclass(frozen=True)
class Rowvault:
    database: Database
    shape: Shape
    parquet: bool = False
    # More entries for `select`, and more lines for the end of the file.
    select: str = ""
    more: str = ""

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
        (self.folder / "rowvault.toml").write_text(f"""
            database = "{self.database.url}"
            [rules.tickets]
            table = "ticket"
            select = [
                {{ plugin = "age", column = "closed_at", before = "{self.shape.cutoff}" }},
                {{ plugin = "query", query = "state=closed" }},
                {self.select}
            ]
            related = [{related}]
            store = "{"file:archive" if self.parquet else "table"}"
            retention = {{ for = "1d", from = "closed_at" }}
            {self.more}
        """)
        self.database.reset(self.shape)

    def __call__(self, *arguments: str) -> Timing:
        return timed([os.environ["ROWVAULT"], *arguments, "--json", "--config", str(self.folder / "rowvault.toml")])

    def archive(self) -> Timing:
        self.reset()
        return self("run")


def rows_moved(timing: Timing) -> int:
    return sum(sum(rule["rows"].values()) for rule in json.loads(timing.output)["rules"])
