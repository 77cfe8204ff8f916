"""`/health`, `/ready` and `/metrics`."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from emberlog_common.errors import EmberlogError
from emberlog_common.http.exchange import Refusal, Send, answer, answer_json

_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Probes:
    """Has a registry of its own, so that any number of servers can share a process."""

    def __init__(self, ready: Callable[[], object] | None, metrics: Callable[[], Iterable[Any]] | None) -> None:
        self._ready, self._metrics = ready, metrics
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self._requests = Counter(
            "emberlog_http_requests", "HTTP requests answered.", ["method", "route", "status"], registry=own
        )
        self._seconds = Histogram(
            "emberlog_http_request_duration_seconds",
            "Time until an answer began.",
            ["method", "route"],
            buckets=_SECONDS,
            registry=own,
        )

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        method = method if method in _METHODS else "other"
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        if self._metrics:
            yield from self._metrics()

    async def tell_metrics(self, send: Send) -> None:
        try:
            text = await asyncio.to_thread(generate_latest, self)
        except EmberlogError as error:
            raise Refusal(503, str(error)) from None
        await answer(send, 200, text, CONTENT_TYPE_PLAIN_0_0_4)

    async def tell_readiness(self, send: Send, *, with_reason: bool) -> None:
        try:
            if self._ready and await asyncio.to_thread(self._ready) is False:
                raise EmberlogError("not ready")
        except Exception as error:
            reason = {"reason": str(error) or type(error).__name__} if with_reason else {}
            await answer_json(send, 503, {"status": "not ready", **reason})
        else:
            await answer_json(send, 200, {"status": "ready"})
