"""Runs Emberlog and its peers in turn, as docs/reference/benchmarks.md says. The ratios go to build/bench.json."""

import argparse
import os
import platform
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import psutil

from benchmarks.results import RESULTS, Comparison, Row, describe, failure, replace_rows, score
from benchmarks.sides import SIDES

# Those that start Spark in this process come last, so that no idle JVM runs beside them.
BENCHMARKS = {
    "broker": "broker:single",
    "clients": "clients:clients",
    "heap": "broker:smallest_heap",
    "cluster": "broker:replicated",
    "startup": "starting:startup",
    "partitions": "scaling:partitions",
    "log_size": "scaling:log_size",
    "tiering": "tiering:tiering",
    "outage": "outage:outage",
    "mirror": "mirror:mirror",
    "orders": "orders:orders",
    "payments": "payments:payments",
    "capture": "lake:capture",
    "delta_memory": "lake:delta_memory",
    "delta": "lake:delta",
    "connector": "connector:scan_and_copy",
    "avro_scan": "typed_scans:avro_scan",
    "protobuf_scan": "typed_scans:protobuf_scan",
    "state": "state:state",
    "waiting": "waiting:waiting",
}
_TIME_LIMIT_SECONDS = 7200
_LEAST = {"rounds": 1, "records": 10, "seconds": 0}


def record(name: str, benchmark: Callable[[], Iterator[Comparison]], file: Path, labels: dict[str, str]) -> list[Row]:
    """Saves each result as it comes, and a failure as a result.

    `steal` is the share of the processors' time that a virtual machine's host has kept since the benchmark began.
    """
    rows: list[Row] = []
    started, stolen_before = time.monotonic(), getattr(psutil.cpu_times(), "steal", 0)

    def keep(row: Row) -> None:
        stolen = getattr(psutil.cpu_times(), "steal", 0) - stolen_before
        rows.append(row | {"steal": stolen / (time.monotonic() - started) / psutil.cpu_count()})
        replace_rows(file, name, rows, labels)
        print("  " + " | ".join(filter(None, describe(row))), f"| steal {rows[-1]['steal']:.0%}", flush=True)

    try:
        with closing(benchmark()) as comparisons:
            for comparison in comparisons:
                keep(comparison.as_row())
    except Exception as cause:
        traceback.print_exc()
        keep(failure(name, cause))
    return rows


def _run(name: str, quick: bool, given: dict[str, Any]) -> Iterator[Comparison]:
    from benchmarks.rig import Rig

    def give_up(*_: object) -> None:
        raise TimeoutError(f"{name} took more than {_TIME_LIMIT_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_TIME_LIMIT_SECONDS)
    with TemporaryDirectory(prefix="emberlog-bench-", ignore_cleanup_errors=True) as folder:
        try:
            rig = Rig(Path(folder), RESULTS.with_name("bench-spark.log"), quick, **given)
            yield from resolve_name(f"benchmarks.{BENCHMARKS[name]}")(rig)
        finally:
            signal.alarm(0)


def _machine() -> str:
    described = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    model = next((line.partition(":")[2].strip() for line in described if "model name" in line), platform.machine())
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores ({model}), {memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="a trial too short to measure with, to bench-quick.json")
    parser.add_argument("--rounds", type=int, help="the turns that each side takes (default: 5)")
    parser.add_argument("--records", type=int, help="the backlog of orders and of payments (default: 300000)")
    parser.add_argument("--seconds", type=int, help="how long orders' waits are timed, if at all (default: 30)")
    parser.add_argument("--sides", help=f"with commas between, any of {', '.join(SIDES)}; by default, all")
    options = parser.parse_args()
    given = {flag: value for flag in (*_LEAST, "sides") if (value := getattr(options, flag)) is not None}
    for flag, least in _LEAST.items():
        if given.get(flag, least) < least:
            parser.error(f"--{flag} must be at least {least}")
    if unknown := [side for side in given.get("sides", "ours").split(",") if side not in SIDES]:
        parser.error(f"there is no side {unknown[0]}; choose from {', '.join(SIDES)}")
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    file = RESULTS.with_name("bench-quick.json") if options.quick else RESULTS
    flags = " ".join(f"--{flag} {value}" for flag, value in given.items())
    labels, rows = {"machine": _machine(), "date": datetime.now(UTC).date().isoformat(), "flags": flags}, []
    for name in options.names or BENCHMARKS:
        print(name, flush=True)
        started = time.monotonic()
        rows += record(name, lambda name=name: _run(name, options.quick, given), file, labels)
        print(f"  took {time.monotonic() - started:.0f} s", flush=True)
    print(f"{score(rows)}; see {file}")
    return int(any("error" in row for row in rows))


if __name__ == "__main__":
    sys.exit(main())
