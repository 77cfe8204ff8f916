"""Turns what Spark reports of each micro-batch into metrics."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

import msgspec
from prometheus_client import Metric
from pyspark.sql import SparkSession

from emberlog_common.http.families import counter, gauge
from emberlog_connectors.monitoring import QueryTotals, query_families
from emberlog_connectors.spark.running import Supervised
from emberlog_connectors.spark_internals.jvm import JvmError
from emberlog_connectors.spark_internals.listening import JsonListener
from emberlog_pipelines.runtime.spark.query import USAGE
from emberlog_pipelines.stages.messages import Usage


class BatchMetrics(JsonListener):
    def __init__(self, queries: Sequence[Supervised]) -> None:
        self._queries = {query.name: query for query in queries}
        self._totals = {name: QueryTotals() for name in self._queries}
        self._store_bytes = dict.fromkeys(self._queries, 0)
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
            observed = progress.get("observedMetrics", {}).get(USAGE)
            rows = self._count_usage(observed[USAGE]) if observed else progress["numInputRows"]
            totals.count_batch(rows, progress["batchDuration"] / 1000)
            self._store_bytes[progress["name"]] = sum(each["memoryUsedBytes"] for each in progress["stateOperators"])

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
        yield gauge("emberlog_job_state_bytes", "Memory of the state stores.", self._store_bytes, "query")
        yield from query_families(self._queries, self._totals)
