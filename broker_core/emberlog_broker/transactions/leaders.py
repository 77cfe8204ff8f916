"""Finds who leads a transaction's partitions, and calls them side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.tasks import Tasks
from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.codec import Body, Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

_TIMEOUT_MS = 10_000
_RECHECK_SECONDS = 0.1


class Leaders:
    def __init__(self, controller: Controller, hosted: Partitions, peers: Peers, tasks: Tasks) -> None:
        self.node_id, self.hosted = controller.metadata.node_id, hosted  # this broker's own share needs no call
        self._controller, self._topics, self._peers, self._tasks = controller, controller.metadata.topics, peers, tasks

    async def at_each(
        self, names: Collection[TopicPartition], work: Callable[[int, list[TopicPartition]], Awaitable[None]]
    ) -> None:
        """Calls `work` with each leader's share, less deleted partitions. A failure is raised once all have ended."""
        if any(self._topics.leader_of(*name) is None for name in names):
            await self._controller.refresh()  # it may be new, and not deleted
        by_leader: dict[int, list[TopicPartition]] = {}
        for name in sorted(names):
            if (leader := self._topics.leader_of(*name)) is not None:
                by_leader.setdefault(leader, []).append(name)
        if len(by_leader) == 1:
            await work(*by_leader.popitem())
            return
        outcomes = await asyncio.gather(*(work(*share) for share in by_leader.items()), return_exceptions=True)
        for failure in sorted(filter(None, outcomes), key=lambda failure: isinstance(failure, ProtocolError)):
            raise failure

    async def call(self, leader: int, names: Collection[TopicPartition], api: Api, version: int, body: Body) -> Message:
        """Gives up once that broker leads no more, so that a silent broker delays nobody past its failover."""
        call = self._tasks.track(self._peers.call(leader, api, version, body, timeout_ms=_TIMEOUT_MS))
        try:
            while not (await asyncio.wait([call], timeout=_RECHECK_SECONDS))[0]:
                if any(self._topics.leader_of(*name) != leader for name in names):
                    raise ProtocolError(ErrorCode.not_leader_or_follower, "it leads no more")
            return call.result()
        except ProtocolError as error:
            raise ProtocolError(ErrorCode.network_exception, f"no answer from broker {leader}: {error}") from error
        finally:
            call.cancel()
