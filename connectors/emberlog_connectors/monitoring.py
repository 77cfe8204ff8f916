"""The metrics and the readiness that Apps and connectors share. Both call what they run a query."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import time
from typing import TYPE_CHECKING, Any, Protocol

from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving, split_listener

if TYPE_CHECKING:
    from emberlog_common.http.server import WebServer

_BUCKET_SECONDS = (0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0)


class Running(Protocol):
    failures: int
    trouble: str | None  # why it is not running


@dataclass
class QueryTotals:
    rows: int = 0
    seconds: float = 0
    counts: list[int] = field(default_factory=lambda: [0] * (len(_BUCKET_SECONDS) + 1))
    last_at: float = 0

    def count_batch(self, rows: int, seconds: float) -> None:
        self.rows += rows
        self.seconds += seconds
        self.counts[bisect_left(_BUCKET_SECONDS, seconds)] += 1
        self.last_at = time()


def metrics_server(
    listener: str,
    tls_cert: str | None,
    tls_key: str | None,
    credentials: str | None,
    allowed_hosts: Sequence[str],
    *,
    queries: Callable[[], Mapping[str, Running]],
    metrics: Callable[[], Iterable[Any]],
) -> WebServer:
    """It is ready once there are queries, and while all of them run."""

    def check() -> None:
        if not (running := queries()):
            raise EmberlogError("the job is starting")
        for name, query in running.items():
            if query.trouble:
                raise EmberlogError(f"{name}: {query.trouble}")

    host, port = split_listener(listener, "metrics_listener")
    serving = Serving(
        host=host, tls_cert=tls_cert, tls_key=tls_key, credentials=credentials, allowed_hosts=allowed_hosts
    )
    return serving.server(None, name="metrics listener", port=port, ready=check, metrics=metrics)


def query_families(queries: Mapping[str, Running], totals: Mapping[str, QueryTotals]) -> Iterator[Any]:
    from emberlog_common.http.families import counter, gauge, histogram

    ended = {name: each.last_at for name, each in totals.items() if each.last_at}
    for kind, name, about, values in (
        (gauge, "query_running", "1 while the query runs.", {name: not each.trouble for name, each in queries.items()}),
        (counter, "query_failures", "Failures of the query.", {name: each.failures for name, each in queries.items()}),
        (counter, "input_rows", "Records that were read.", {name: each.rows for name, each in totals.items()}),
        (gauge, "last_batch_timestamp_seconds", "When the last batch ended.", ended),
    ):
        yield kind(f"emberlog_job_{name}", about, values, "query")
    rows = ((name, each.counts, each.seconds) for name, each in totals.items())
    yield histogram("emberlog_job_batch_duration_seconds", "Time a micro-batch took.", _BUCKET_SECONDS, rows, "query")
