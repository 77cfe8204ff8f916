"""Serves a broker's `/health`, `/ready` and `/metrics`, if `metrics.listener` asks for it."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from emberlog_broker.monitoring.meter import Meter
from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving, split_listener

if TYPE_CHECKING:
    from emberlog_broker.server.broker import Broker

T = TypeVar("T")

_PATIENCE_SECONDS = 5


class Monitor:
    """It opens before the logs are recovered, so that a long start is healthy but not ready."""

    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._connections: Sized | None = None
        self._idle_reason = "the broker is starting"
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Self:
        broker, settings = self._broker, self._broker.settings
        if listener := settings["metrics.listener"]:
            host, port = split_listener(listener, "metrics.listener")
            serving = Serving(
                host=host,
                tls_cert=settings["metrics.tls.cert"] or None,
                tls_key=settings["metrics.tls.key"] or None,
                credentials=settings["metrics.credentials"] or None,
                allowed_hosts=settings["metrics.allowed.hosts"] or (),
            )
            self._meter = broker.meter = Meter(broker.node_id, broker.topics)
            server = serving.server(
                None,
                name="metrics listener",
                port=port,
                ready=lambda: self._on_loop(self._check),
                metrics=lambda: self._on_loop(self._collect),
            )
            self._meter.url = self._cleanup.enter_context(server).url
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._broker.meter:
            await asyncio.to_thread(self._cleanup.close)  # a scrape under way needs the loop

    @contextmanager
    def serving(self, connections: Sized) -> Iterator[None]:
        self._connections = connections
        try:
            yield
        finally:
            self._connections, self._idle_reason = None, "the broker is stopping"

    def _on_loop(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        future = asyncio.run_coroutine_threadsafe(work(), self._broker.tasks.loop)
        try:
            return future.result(_PATIENCE_SECONDS)
        except TimeoutError:
            future.cancel()
            raise EmberlogError(f"the broker has not answered for {_PATIENCE_SECONDS} s") from None

    async def _check(self) -> None:
        if reason := self._why_not_ready():
            raise EmberlogError(reason)

    def _why_not_ready(self) -> str | None:
        broker = self._broker
        if self._connections is None:
            return self._idle_reason
        if broker.controller.is_cut_off:
            return "the broker is fenced: it has no session with ZooKeeper"
        if broker.node_id not in broker.controller.image.active:
            return "the broker is not an active member of its cluster"
        return next(filter(None, (partition.log.durability.failure for partition in broker.partitions)), None)

    async def _collect(self) -> list[Any]:
        from emberlog_broker.monitoring.families import broker_families
        from emberlog_broker.monitoring.lag import group_families

        ready, connections = self._why_not_ready() is None, len(self._connections or ())
        return [*broker_families(self._broker, self._meter, connections, ready), *await group_families(self._broker)]
