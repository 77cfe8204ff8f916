"""Turns what Spark reports of each micro-batch into metrics."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import time
from typing import Self

import msgspec
from prometheus_client import Metric
from pyspark.sql import SparkSession

from emberlog_common.http.families import counter, gauge, histogram
from emberlog_connectors.spark.running import Supervised
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_connectors.spark_internals.listening import JsonListener
from emberlog_pipelines.runtime.spark.query import USAGE
from emberlog_pipelines.stages.messages import Usage

_BUCKET_SECONDS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0)


@dataclass
class _Totals:
    rows: int = 0
    seconds: float = 0
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKET_SECONDS) + 1))
    last_at: float = 0
    state_bytes: int = 0


class BatchMetrics(JsonListener):
    def __init__(self, queries: Sequence[Supervised]) -> None:
        self._queries = queries
        self._totals = {query.name: _Totals() for query in queries}
        self._check_seconds: dict[str, float] = {}
        self._state_bytes: dict[str, int] = {}  # by validator

    @contextmanager
    def listening(self, spark: SparkSession) -> Iterator[Self]:
        spark.streams.addListener(self)
        try:
            yield self
        finally:
            with suppress(JvmError, OSError):  # the JVM may have gone first
                spark.streams.removeListener(self)

    def on_progress(self, progress_json: str) -> None:
        progress = json.loads(progress_json)
        totals = self._totals.get(progress["name"] or "")
        if totals and "addBatch" in progress["durationMs"]:  # else it only looked for records, and found none
            seconds = progress["batchDuration"] / 1000
            observed = progress.get("observedMetrics", {}).get(USAGE)
            totals.rows += self._count_usage(observed[USAGE]) if observed else progress["numInputRows"]
            totals.seconds += seconds
            totals.counts[bisect_left(_BUCKET_SECONDS, seconds)] += 1
            totals.last_at = time()
            totals.state_bytes = sum(operator["memoryUsedBytes"] for operator in progress["stateOperators"])

    def _count_usage(self, reports: list[str]) -> int:
        """Returns how many records a validation's batch read. Spark can count only their parcels."""
        usages = [usage for report in reports for usage in msgspec.json.decode(report, type=list[Usage])]
        seconds, sizes = Counter(self._check_seconds), defaultdict[str, dict[int, int]](dict)
        for usage in usages:
            seconds.update(usage.seconds)
            for validator, size in usage.state_bytes.items():
                sizes[validator][usage.bucket] = size  # of a replay's rounds, the last counts
        # Both are replaced whole, since another thread reads them.
        self._check_seconds = dict(seconds)
        self._state_bytes = self._state_bytes | {name: sum(buckets.values()) for name, buckets in sizes.items()}
        return sum(usage.inputs for usage in usages)

    def families(self) -> Iterator[Metric]:
        yield counter("emberlog_job_check_seconds", "Time spent in a validator's code.", self._check_seconds, "check")
        yield gauge("emberlog_job_check_state_bytes", "Size of a validator's stored state.", self._state_bytes, "check")
        totals, queries = self._totals.items(), self._queries
        for kind, name, about, values in (
            (gauge, "query_running", "1 while the query runs.", {each.name: not each.trouble for each in queries}),
            (counter, "query_failures", "Failures of the query.", {each.name: each.failures for each in queries}),
            (counter, "input_rows", "Records that were read.", {name: each.rows for name, each in totals}),
            (gauge, "state_bytes", "Memory of the state stores.", {name: each.state_bytes for name, each in totals}),
            (
                gauge,
                "last_batch_timestamp_seconds",
                "When the last batch ended.",
                {name: each.last_at for name, each in totals if each.last_at},
            ),
        ):
            yield kind(f"emberlog_job_{name}", about, values, "query")
        rows = ((name, each.counts, each.seconds) for name, each in totals)
        yield histogram(
            "emberlog_job_batch_duration_seconds", "Time a micro-batch took.", _BUCKET_SECONDS, rows, "query"
        )
