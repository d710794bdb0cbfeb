"""Generated data, kept from run to run for as long as its generator stays the same."""

import csv
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from workload import Shape, Table

FOLDER = Path.home() / ".cache/rowvault/bench-data"
NULL = r"\N"
GENERATOR = Path(__file__).with_name("workload.py").read_bytes()


def name_of(shape: Shape) -> str:
    return "workload_" + hashlib.sha256(GENERATOR + repr(shape).encode()).hexdigest()[:16]


def kept(name: str, make: Callable[[Path], None]) -> Path:
    """The file of that name, which is made under another so that nobody finds half of it."""
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = FOLDER / f"{name}.{os.getpid()}"
        make(draft)
        draft.rename(path)
    return path


def csv_of(shape: Shape, table: Table) -> Path:
    def write(path: Path) -> None:
        with path.open("w", newline="") as file:
            rows = ([NULL if value is None else value for value in row] for row in shape.rows(table.name))
            csv.writer(file, lineterminator="\n").writerows(rows)

    return kept(f"{name_of(shape)}_{table.name}.csv", write)
