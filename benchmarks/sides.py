"""The sides of a comparison between jobs, which take turns, and the rows that their figures give."""

import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from benchmarks.results import Comparison, figure

# Each side's name in the results, by its name for --sides.
SIDES = {
    "ours": "Emberlog",
    "tenth": "a tenth of the orders",
    "release": "Emberlog at f46da47",
    "pyspark": "plain PySpark on Kafka",
    "quix": "Quix Streams on Kafka",
    "streams": "Kafka Streams on Kafka",
    "spread": "a bucket for each core",
    "single": "one bucket on one core",
}


class Figures(NamedTuple):
    """What one run of a job measured. Times are in seconds."""

    first_status: float
    seconds: float
    rate: float
    megabytes: float
    p50: float | None = None
    p99: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name} {figure(value)}" for name, value in self._asdict().items() if value is not None)


class Measure(NamedTuple):
    """A row for each side in `targets`, which compares one field of the figures."""

    title: str
    field: str
    unit: str
    targets: Mapping[str, float | None]
    ours: str = "ours"


def compare(
    ways: Mapping[str, Callable[[], Figures]], rounds: int, measures: Iterable[Measure]
) -> Iterator[Comparison]:
    """Gives the rows whose sides both ran. A side that fails drops out, and its error is raised after the rows."""
    runs: dict[str, list[Figures]] = {side: [] for side in ways}
    failures = []
    for _ in range(rounds):
        for side in list(runs):
            started = time.monotonic()
            try:
                runs[side].append(ways[side]())
            except Exception as cause:
                traceback.print_exc()
                failures.append(f"{SIDES[side]}: {cause}")
                del runs[side]
            else:
                print(f"    {side}, in {time.monotonic() - started:.0f} s: {runs[side][-1]}", file=sys.stderr)
    for title, field, unit, targets, ours in measures:
        for peer, target in targets.items():
            samples = [[getattr(each, field) for each in runs.get(side, ())] for side in (ours, peer)]
            if all(some and None not in some for some in samples):
                yield Comparison(title, unit, *samples, SIDES[peer], "higher" if field == "rate" else "lower", target)
    if failures:
        raise RuntimeError("; ".join(failures))
