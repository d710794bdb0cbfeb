"""Plays scenes on every pair of database and store at once, until enough faults have hit, and prints the figures.

The seed fixes the data, the commands and the faults. Where a fault lands also depends on the scheduler.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random

from databases import SERVERS
from disk import mount
from faults import FAULTS
from rounds import OPERATIONS, Director, Figures
from scene import Scene, Violation

PAIRS = [f"{database}/{store}" for database in ["sqlite", *SERVERS] for store in ["table", "folder", "s3"]]
# Then a fresh database, so that checks stay quick and first runs meet faults too.
ROUNDS_IN_A_SCENE = 8
COUNTS = {
    "commands": "Commands",
    "writes": "Writes",
    "holds": "Holds",
    "archive": "Archived",
    "restore": "Restored",
    "destroy": "Destroyed",
    "checks": "Checks",
    "rows": "Rows compared",
}


def play(pair: str, seed: int, faults: int, until: float, work: Path, mounts: bool) -> tuple[Figures, list[str]]:
    """Ends at the first check that fails, and gives what it found."""
    # The relays are threads, and every statement waits for them.
    sys.setswitchinterval(0.0005)
    figures = Figures()

    def goes_on(_: int) -> bool:
        return figures.hits.total() < faults and time.monotonic() < until

    try:
        for number in itertools.takewhile(goes_on, itertools.count()):
            random = Random(f"{seed} {pair} {number}")
            with ExitStack() as cleanup:
                director = Director(Scene(pair, work, mounts, random, cleanup), random, figures)
                cleanup.callback(director.count)
                director.play_round()
                for _ in itertools.takewhile(goes_on, range(1, ROUNDS_IN_A_SCENE)):
                    director.play_round()
                director.conclude()
            print(f"{pair}: {figures.hits.total()} faults", file=sys.stderr)
    except Violation as violation:
        print(f"{pair}: {violation.args[0]}", file=sys.stderr)
        return figures, list(violation.args)
    except Exception:
        return figures, [f"the campaign itself failed: {traceback.format_exc()}"]
    return figures, []


def print_table(heading: list[str], rows: dict[str, Sequence[int]]) -> None:
    rows["All"] = [sum(column) for column in zip(*rows.values(), strict=True)]
    print(f"| {' | '.join(heading)} |\n| --- |{' ---: |' * (len(heading) - 1)}")
    for name, figures in rows.items():
        print(f"| {name} | {' | '.join(f'{figure:,}' for figure in figures)} |")
    print()


def report(results: dict[str, tuple[Figures, list[str]]]) -> None:
    hits = sum((figures.hits for figures, _ in results.values()), Counter[tuple[str, str]]())
    by_fault = {fault.name: [hits[fault.name, operation] for operation in OPERATIONS] for fault in FAULTS}
    print_table(
        ["Fault", *map(str.capitalize, OPERATIONS), "All"], {name: [*row, sum(row)] for name, row in by_fault.items()}
    )
    by_pair: dict[str, Sequence[int]] = {
        pair: [figures.hits.total(), *(figures.counts[name] for name in COUNTS), len(problems)]
        for pair, (figures, problems) in results.items()
    }
    print_table(["Pair", "Faults", *COUNTS.values(), "Problems"], by_pair)
    print(
        f"{sum(figures.counts['missed'] for figures, _ in results.values())} more faults missed, and are not counted."
    )
    for pair, (_, problems) in results.items():
        for kind, group in itertools.groupby(sorted(problems), lambda problem: problem.split(":")[0]):
            first, *more = group
            print(f"{pair}: {first}" + (f" (and {len(more)} more {kind})" if more else ""))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=1500, help="how many must hit, shared among the pairs")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no round after this long")
    # Only for `run`, when it has made a mount namespace.
    parser.add_argument("--mounts", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("filters", nargs="*", help="play the pairs whose name holds one of these")
    arguments = parser.parse_args()
    pairs = [pair for pair in PAIRS if not arguments.filters or any(text in pair for text in arguments.filters)]
    if not pairs:
        parser.error(f"the pairs are {', '.join(PAIRS)}")

    if arguments.mounts:
        # libfaketime leaves files there when its process is killed.
        mount(Path("/dev/shm"))
    began, work = time.monotonic(), Path(tempfile.mkdtemp(prefix="rowvault-campaign."))
    # The servers may run under another account.
    work.chmod(0o711)
    # A build during the campaign must not change what is being tested.
    os.environ["ROWVAULT"] = str(shutil.copy(os.environ["ROWVAULT"], work / "rowvault"))
    for name, server in SERVERS.items():
        if any(pair.startswith(name) for pair in pairs):
            server.make_template(work / name)
    share, until = math.ceil(arguments.faults / len(pairs)), began + 60 * arguments.minutes
    # So that each scene stops its server.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with multiprocessing.get_context("fork").Pool(len(pairs)) as pool:
        playing = partial(play, seed=arguments.seed, faults=share, until=until, work=work, mounts=arguments.mounts)
        results = dict(zip(pairs, pool.map(playing, pairs, 1), strict=True))

    report(results)
    failed = sum(bool(problems) for _, problems in results.values())
    print(f"Seed {arguments.seed}, {time.monotonic() - began:.0f} s.")
    if failed:
        print(f"Each pair's last scene has left its logs in {work}.")
    else:
        shutil.rmtree(work)
    print(f"campaign: {len(pairs) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
