"""Serves an App's `/health`, `/ready` and `/metrics` from its driver, if `metrics_listener` asks for it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from pyspark.sql import SparkSession

from emberlog_connectors.monitoring import metrics_server
from emberlog_connectors.spark.running import Supervised
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.planning.settings import AppSettings


class JobMonitor:
    """Open it before the App claims its output: a port in use must not stop the driver that is running."""

    def __init__(self, settings: AppSettings) -> None:
        self._settings = settings
        self._queries: Sequence[Supervised] = ()
        self._sources: list[Any] = []
        self._cleanup = ExitStack()
        self.url: str | None = None

    def __enter__(self) -> Self:
        settings = self._settings
        if settings.metrics_listener:
            server = metrics_server(
                settings.metrics_listener,
                settings.metrics_tls_cert,
                settings.metrics_tls_key,
                settings.metrics_credentials,
                settings.metrics_allowed_hosts,
                queries=lambda: {query.name: query for query in self._queries},
                metrics=self._collect,
            )
            self.url = self._cleanup.enter_context(server).url
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def watching(self, spark: SparkSession, plan: Plan | None, queries: Sequence[Supervised]) -> Iterator[None]:
        """Collects the queries' metrics. Enter it before they start, so that it misses no batch."""
        with ExitStack() as stack:
            if self.url:
                from emberlog_pipelines.runtime.monitoring.batches import BatchMetrics
                from emberlog_pipelines.runtime.monitoring.tally import VerdictMetrics

                self._sources = [stack.enter_context(BatchMetrics(queries).listening(spark))]
                if plan:
                    tally = VerdictMetrics(plan, self._settings.connection)
                    self._sources.append(stack.enter_context(tally.following()))
                self._queries = queries
            yield

    def _collect(self) -> Iterator[Any]:
        for source in self._sources:
            yield from source.families()
