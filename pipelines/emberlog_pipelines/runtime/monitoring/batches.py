"""Turns what Spark reports of each micro-batch into metrics."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import time
from typing import Self

from prometheus_client import Metric
from pyspark.sql import SparkSession

from emberlog_common.http.families import counter, gauge, histogram
from emberlog_connectors.spark.running import Supervised
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_connectors.spark_internals.listening import JsonListener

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
            totals.rows += progress["numInputRows"]
            totals.seconds += seconds
            totals.counts[bisect_left(_BUCKET_SECONDS, seconds)] += 1
            totals.last_at = time()
            totals.state_bytes = sum(operator["memoryUsedBytes"] for operator in progress["stateOperators"])

    def families(self) -> Iterator[Metric]:
        totals, queries = self._totals.items(), self._queries
        for kind, name, about, values in (
            (gauge, "query_running", "1 while the query runs.", {each.name: not each.trouble for each in queries}),
            (counter, "query_failures", "Failures of the query.", {each.name: each.failures for each in queries}),
            (counter, "input_rows", "Rows that Spark read.", {name: each.rows for name, each in totals}),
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
