"""A tour of every operation on one copy of the data, each checked against counts that the database gave."""

import json
import statistics
from typing import Any

from faces import Face, Request
from figures import line, memory, number
from product import Rowvault
from timing import Timing

STEPS = ["plan", "run", "status", "search key", "search query", "verify", "compact", "erase", "restore", "destroy"]
HEADINGS = ["Operations, in ms", "Tickets", "Archived", *STEPS, "Widest spread", "Peak memory"]


def tour(rowvault: Rowvault, face: Face) -> tuple[int, list[Timing]]:
    """Gives the records archived, and a timing for each step."""
    rowvault.reset()
    eligible, (key, caller) = rowvault.backlog(), rowvault.typical_ticket()
    count = f"SELECT count(*) FROM ticket WHERE {rowvault.shape.condition} AND "
    callers = int(rowvault.database.sql(f"{count} caller_id = {caller}"))
    urgent = int(rowvault.database.sql(f"{count} priority < 3 AND id <> '{key}'"))
    steps = [
        (Request("plan"), eligible),
        (Request("run"), eligible),
        (Request("status"), eligible),
        (Request("search", "key", key), 1),
        (Request("search", "query", f"caller_id={caller}"), callers),
        (Request("verify"), eligible),
        (Request("compact"), None),
        (Request("erase", "key", key), 1),
        (Request("restore", "query", "priority<3"), urgent),
        (Request("destroy"), eligible - 1 - urgent),
    ]
    timings = []
    with face(rowvault) as ask:
        for request, expected in steps:
            timings.append(ask(request))
            found = records(request.operation, json.loads(timings[-1].output))
            if expected not in (None, found):
                raise RuntimeError(f"{request.operation} came to {found} records, where {expected} were due")
            if request.operation == "run":
                rowvault.database.settle()
    return eligible, timings


def records(operation: str, answer: Any) -> int:
    match operation:
        case "search":
            return len({row["record"] for row in answer["rows"]})
        case "verify" if answer["differences"]:
            raise RuntimeError(f"verify found {answer['differences']}")
        case "verify":
            return int(answer["records"])
        case "erase":
            return int(answer["erased"])
    if errors := [rule["error"] for rule in answer["rules"] if rule.get("error")]:
        raise RuntimeError(f"{operation} failed: {errors}")
    return sum(rule["archived" if operation == "status" else "moved"] for rule in answer["rules"])


def row(name: str, rowvault: Rowvault, face: Face, repeats: int) -> str:
    counts, tours = zip(*(tour(rowvault, face) for _ in range(repeats)), strict=True)
    steps: dict[str, tuple[Timing, ...]] = dict(zip(STEPS, zip(*tours, strict=True), strict=True))
    times = {step: sorted(timing.seconds * 1000 for timing in timings) for step, timings in steps.items()}
    peaks = {step: max(timing.peak_mib for timing in timings) for step, timings in steps.items()}
    widest, largest = max(STEPS, key=lambda step: times[step][-1] / times[step][0]), max(STEPS, key=peaks.__getitem__)
    return line(
        [
            name,
            f"{rowvault.shape.tickets:,}",
            f"{counts[0]:,}",
            *(number(statistics.median(times[step])) for step in STEPS),
            f"{number(times[widest][0])}–{number(times[widest][-1])} ({widest})",
            f"{memory(peaks[largest])} ({largest})",
        ]
    )
