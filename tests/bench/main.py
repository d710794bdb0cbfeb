"""Runs the comparisons, and prints them as a Markdown table.

Each figure is the median of alternating pairs on identical copies of the data. A ratio above 1
means that the first of the pair did better.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from comparisons import Comparison, comparisons


def row(comparison: Comparison, pairs: int) -> str:
    results = [comparison.pair() for _ in range(pairs)]
    ours, theirs = statistics.median(pair.ours for pair in results), statistics.median(pair.theirs for pair in results)
    rate = comparison.unit.endswith("/s")
    ratios = sorted(pair.ours / pair.theirs if rate else pair.theirs / pair.ours for pair in results)
    figures = [f"{figure:,.{0 if figure >= 100 else 1}f} {comparison.unit}" for figure in (ours, theirs)]
    peak = max(pair.peak_mib for pair in results)
    ratio, spread = f"{statistics.median(ratios):.2f}×", f"{ratios[0]:.2f}–{ratios[-1]:.2f}"
    return f"| {' | '.join([comparison.name, *figures, ratio, spread, f'{peak:.0f} MiB'])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="tickets in the main workload")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("filters", nargs="*", help="run the comparisons whose name holds one of these")
    arguments = parser.parse_args()

    print("| Comparison | rowvault | Against | Ratio | Spread | Peak memory |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory(prefix="rowvault-bench-") as folder:
        for comparison in comparisons(Path(folder), arguments.rows):
            if not arguments.filters or any(text in comparison.name for text in arguments.filters):
                print(row(comparison, arguments.pairs), flush=True)


if __name__ == "__main__":
    main()
