"""Samples, the ratios between them, and the file that keeps them."""

import json
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Row = dict[str, Any]

RESULTS = Path(__file__).parent.parent / "build" / "bench.json"
# The most that a figure may grow, with ten times the data, and still be called flat.
FLAT = 1.25


@dataclass(frozen=True)
class Comparison:
    """`ratio` is our median over the peer's. A `target` is its least value if higher is better, or else its most.

    With no target, the ratio is only reported.
    """

    name: str
    unit: str
    ours: Sequence[float]
    theirs: Sequence[float]
    peer: str
    better: Literal["higher", "lower"]
    target: float | None

    def as_row(self) -> Row:
        ratio = statistics.median(self.ours) / statistics.median(self.theirs)
        met = self.target and (ratio >= self.target if self.better == "higher" else ratio <= self.target)
        return {
            "name": self.name,
            "ratio": ratio,
            "target": self.target,
            "met": met,
            "better": self.better,
            "unit": self.unit,
            "emberlog": _summary(self.ours),
            "peer": {"name": self.peer, **_summary(self.theirs)},
        }


def _summary(samples: Sequence[float]) -> Row:
    return {"median": statistics.median(samples), "min": min(samples), "max": max(samples), "samples": list(samples)}


def in_turns(ways: Sequence[Callable[[], T]], repeats: int, warm_ups: int = 1) -> list[list[T]]:
    """Each way's results. They take turns, so that a change in the machine's speed falls on all alike."""
    rounds = []
    for number in range(-warm_ups, repeats):
        started = time.monotonic()
        rounds.append([way() for way in ways])
        label = "warm-up" if number < 0 else f"round {number + 1}"
        print(f"    {label}, {time.monotonic() - started:.1f} s: {_shortened(rounds[-1])}", file=sys.stderr, flush=True)
    return [list(results) for results in zip(*rounds[warm_ups:], strict=True)]


def _shortened(result: object) -> str:
    if isinstance(result, list | tuple):
        return f"({'; '.join(map(_shortened, result))})"
    return figure(result) if isinstance(result, float) else str(result)


def percentile(samples: Sequence[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def failure(benchmark: str, cause: BaseException) -> Row:
    reason = f"{type(cause).__name__}: {cause}".splitlines()[0]
    return {"name": benchmark, "ratio": None, "target": None, "met": False, "error": reason}


def score(rows: Sequence[Row]) -> str:
    outcomes = [row["met"] for row in rows if row["met"] is not None]
    return f"{sum(outcomes)} of {len(outcomes)} targets were met"


def read_rows(file: Path) -> list[Row]:
    return json.loads(file.read_text()) if file.exists() else []


def replace_rows(file: Path, benchmark: str, rows: Sequence[Row], labels: Mapping[str, str]) -> None:
    """Replaces the benchmark's failure, and its rows against the same peers. It keeps its place among the others."""
    by_benchmark: dict[str, list[Row]] = {}
    for row in read_rows(file):
        by_benchmark.setdefault(row["benchmark"], []).append(row)
    peers = {row["peer"]["name"] for row in rows if "peer" in row}
    kept = [row for row in by_benchmark.get(benchmark, ()) if "peer" in row and row["peer"]["name"] not in peers]
    by_benchmark[benchmark] = [{**row, "benchmark": benchmark, **labels} for row in rows] + kept
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".tmp")
    draft.write_text("[\n" + ",\n".join(json.dumps(row) for some in by_benchmark.values() for row in some) + "\n]\n")
    draft.replace(file)


def figure(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}" if number >= 100 else f"{number:.3g}"


def describe(row: Row) -> tuple[str, ...]:
    """The name, our figure, the peer's name and figure, the ratio, the target and the outcome."""
    if "error" in row:
        return row["name"], "", "", "", "", "", f"FAILED: {row['error']}"
    ours, theirs = (
        f"{figure(side['median'])} {row['unit']}"
        + (f" ({figure(side['min'])} to {figure(side['max'])})" if side["min"] < side["max"] else "")
        for side in (row["emberlog"], row["peer"])
    )
    target = f"{'≥' if row['better'] == 'higher' else '≤'} {row['target']:g}" if row["target"] else "none"
    outcome = {True: "met", False: "MISS", None: "reported"}[row["met"]]
    return row["name"], ours, row["peer"]["name"], theirs, figure(row["ratio"]), target, outcome
