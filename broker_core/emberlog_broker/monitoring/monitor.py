"""Serves a broker's `/health`, `/ready` and `/metrics`, if `metrics.listener` asks for it."""

import asyncio
from collections.abc import Coroutine, Iterator, Sized
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

from emberlog_broker.groups.coordinator import GroupCoordinator
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.monitoring.meter import Meter
from emberlog_broker.remote.tier import RemoteTier
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving, split_listener

T = TypeVar("T")

_PATIENCE_SECONDS = 5


class Monitor:
    """It opens before the logs are recovered, so that a long start is healthy but not ready."""

    def __init__(
        self, controller: Controller, partitions: Partitions, groups: GroupCoordinator, peers: Peers, remote: RemoteTier
    ) -> None:
        self.meter: Meter | None = None
        self._controller, self._metadata = controller, controller.metadata
        self._partitions, self._groups, self._peers, self._remote = partitions, groups, peers, remote
        self._connections: Sized | None = None
        self._idle_reason = "the broker is starting"
        self._cleanup = ExitStack()

    async def __aenter__(self) -> Self:
        settings, self._loop = self._metadata.settings, asyncio.get_running_loop()
        if listener := settings["metrics.listener"]:
            host, port = split_listener(listener, "metrics.listener")
            serving = Serving(
                host=host,
                tls_cert=settings["metrics.tls.cert"] or None,
                tls_key=settings["metrics.tls.key"] or None,
                credentials=settings["metrics.credentials"] or None,
                allowed_hosts=settings["metrics.allowed.hosts"] or (),
            )
            self.meter = meter = Meter(self._metadata)
            server = serving.server(
                None,
                name="metrics listener",
                port=port,
                ready=lambda: self._on_loop(self._check()),
                metrics=lambda: self._on_loop(self._collect(meter)),
            )
            meter.url = self._cleanup.enter_context(server).url
        return self

    async def __aexit__(self, *_: object) -> None:
        if self.meter:
            await asyncio.to_thread(self._cleanup.close)  # a scrape under way needs the loop

    @contextmanager
    def serving(self, connections: Sized) -> Iterator[None]:
        self._connections = connections
        try:
            yield
        finally:
            self._connections, self._idle_reason = None, "the broker is stopping"

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result(_PATIENCE_SECONDS)
        except TimeoutError:
            future.cancel()
            raise EmberlogError(f"the broker has not answered for {_PATIENCE_SECONDS} s") from None

    async def _check(self) -> None:
        if reason := self._why_not_ready():
            raise EmberlogError(reason)

    def _why_not_ready(self) -> str | None:
        if self._connections is None:
            return self._idle_reason
        if self._controller.is_cut_off:
            return "the broker is fenced: it has no session with ZooKeeper"
        if self._metadata.node_id not in self._metadata.image.active:
            return "the broker is not an active member of its cluster"
        return next(filter(None, (partition.log.durability.failure for partition in self._partitions)), None)

    async def _collect(self, meter: Meter) -> list[Any]:
        from emberlog_broker.monitoring.families import broker_families, group_families, remote_families

        ready, connections = self._why_not_ready() is None, len(self._connections or ())
        own = list(
            broker_families(self._controller, self._partitions, meter, self._groups.rebalances, connections, ready)
        )
        own += remote_families(self._remote)
        return own + await group_families(self._groups, self._metadata.topics, self._partitions, self._peers)
