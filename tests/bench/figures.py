"""What a pair of measurements gives, and how several pairs become a line of the table."""

import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

HEADINGS = ["Comparison", "Size", "rowvault", "Against", "Ratio", "Spread", "Peak memory", "Floor", "Goal"]
MOST_MIB = 256


class Target(NamedTuple):
    """Bounds on the ratio: from below for a rate, and from above for anything else."""

    floor: float
    goal: float | None = None


@dataclass(frozen=True)
class Figure:
    name: str
    size: str
    unit: str
    ours: float
    theirs: float | None = None
    peak_mib: float | None = None
    target: Target | None = None


# A comparison sets itself up, and then gives the figures of one more pair for as long as it is asked.
Pairs = Iterator[list[Figure]]


def same(ours: object, theirs: object) -> None:
    if ours != theirs:
        raise RuntimeError(f"the two sides differ: {ours} against {theirs}")


def number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def memory(peak_mib: float) -> str:
    return f"{peak_mib:.0f} MiB" + (f", **over {MOST_MIB}**" if peak_mib > MOST_MIB else "")


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def head(headings: list[str]) -> str:
    return f"{line(headings)}\n{line(['---'] + ['---:'] * (len(headings) - 1))}"


def row(comparison: str, pairs: tuple[Figure, ...]) -> str:
    first, cells = pairs[0], dict.fromkeys(HEADINGS, "")
    ours = sorted(pair.ours for pair in pairs)
    cells["Comparison"], cells["Size"] = f"{comparison}: {first.name}", first.size
    cells["rowvault"] = f"{number(statistics.median(ours))} {first.unit}"
    cells["Spread"] = f"{number(ours[0])}–{number(ours[-1])}"
    if peaks := [pair.peak_mib for pair in pairs if pair.peak_mib]:
        cells["Peak memory"] = memory(max(peaks))
    if ratios := sorted(pair.ours / pair.theirs for pair in pairs if pair.theirs):
        ratio = statistics.median(ratios)
        cells["Against"] = f"{number(statistics.median(pair.theirs for pair in pairs if pair.theirs))} {first.unit}"
        cells["Ratio"], cells["Spread"] = f"{ratio:.2f}×", f"{ratios[0]:.2f}–{ratios[-1]:.2f}"
        for heading, missed, bound in zip(
            ["Floor", "Goal"], ["**missed**", "missed"], first.target or (), strict=False
        ):
            if bound is not None:
                sign, met = ("≥", ratio >= bound) if first.unit.endswith("/s") else ("≤", ratio <= bound)
                cells[heading] = f"{sign} {bound:g}: {'met' if met else missed}"
    return line(cells.values())
