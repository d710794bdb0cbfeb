"""Runs the benchmarks, and prints them as Markdown tables, a line at a time. README.md says what each line means."""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import figures
import operations
from comparisons import comparisons, tours
from databases import Sqlite
from figures import Pairs
from product import Rowvault, measured_plugin
from workload import Shape

# By name, what measures some lines of a table.
Entries = dict[str, Callable[[], str]]


def compare(name: str, pairs: Pairs, count: int) -> str:
    return "\n".join(figures.row(name, figure) for figure in zip(*islice(pairs, count), strict=True))


def print_table(headings: list[str], entries: Entries) -> int:
    """Gives the number of entries that failed. A failure does not cost the others their turn."""
    failures = 0
    print(f"\n{figures.head(headings)}", flush=True)
    for name, measure in entries.items():
        try:
            print(measure(), flush=True)
        except (RuntimeError, OSError) as error:
            failures += 1
            print(figures.line([name, "**failed**", *[""] * (len(headings) - 2)]), flush=True)
            print(f"{name}: {error}", file=sys.stderr)
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="tickets in the main workload; all sizes follow")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--list", action="store_true", help="print the names, and run nothing")
    parser.add_argument("filters", nargs="*", help="regular expressions; a name must match one")
    arguments = parser.parse_intermixed_args()
    if arguments.rows < 5000 or arguments.pairs < 1:
        parser.error("give at least 5000 rows and one pair")

    def chosen(entries: Entries) -> Entries:
        return {name: entry for name, entry in entries.items() if re.search("|".join(arguments.filters), name)}

    start = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="rowvault-bench-") as scratch:
        folder, rows, count = Path(scratch), arguments.rows, arguments.pairs
        compared = chosen({name: partial(compare, name, pairs, count) for name, pairs in comparisons(folder, rows)})
        toured = chosen(
            {f"operations, {tour[0]}": partial(operations.row, *tour, count) for tour in tours(folder, rows)}
        )
        if not compared and not toured:
            parser.error("no name matches; see --list")
        if arguments.list:
            print(*compared, *toured, sep="\n")
            return
        # Plugins are compiled once on a machine, and that is not what is timed.
        Rowvault(Sqlite(folder), Shape(100), on_archive='{ plugin = "redact", columns = ["email"] }').archive()
        if measured_plugin().exists():
            Rowvault(Sqlite(folder), Shape(100), select='{ plugin = "measured" }').archive()
        tables = [(figures.HEADINGS, compared), (operations.HEADINGS, toured)]
        failures = sum(print_table(headings, entries) for headings, entries in tables if entries)
    print(f"\nIt took {time.monotonic() - start:.0f} s, and {failures} failed.", file=sys.stderr)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
