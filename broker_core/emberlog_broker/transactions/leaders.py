"""Finds who leads a transaction's partitions, and calls them side by side."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING

from emberlog_broker.transactions.machines.state import TopicPartition
from emberlog_common.kafka.protocol.api import Api
from emberlog_common.kafka.protocol.codec import Body, Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

if TYPE_CHECKING:
    from emberlog_broker.server.broker import Broker

_TIMEOUT_MS = 10_000
_RECHECK_SECONDS = 0.1


def leader_of(broker: "Broker", name: TopicPartition) -> int | None:
    """None if the partition does not exist, and -1 while it has no leader."""
    topic = broker.topics.get(name[0])
    return topic.partitions[name[1]].leader if topic and 0 <= name[1] < len(topic.partitions) else None


async def at_each_leader(
    broker: "Broker", names: Collection[TopicPartition], work: Callable[[int, list[TopicPartition]], Awaitable[None]]
) -> None:
    """Passes over deleted partitions. A failure is raised once all have had their turn."""
    if any(leader_of(broker, name) is None for name in names):
        await broker.controller.refresh()  # it may be new, and not deleted
    by_leader: dict[int, list[TopicPartition]] = {}
    for name in sorted(names):
        if (leader := leader_of(broker, name)) is not None:
            by_leader.setdefault(leader, []).append(name)
    if len(by_leader) == 1:
        await work(*by_leader.popitem())
        return
    outcomes = await asyncio.gather(*(work(*share) for share in by_leader.items()), return_exceptions=True)
    for failure in sorted(filter(None, outcomes), key=lambda failure: isinstance(failure, ProtocolError)):
        raise failure


async def call_leader(
    broker: "Broker", leader: int, names: Collection[TopicPartition], api: Api, version: int, body: Body
) -> Message:
    """Gives up once it leads no more, so that a silent broker delays nobody past its failover."""
    call = broker.tasks.track(broker.peers.call(leader, api, version, body, timeout_ms=_TIMEOUT_MS))
    try:
        while not (await asyncio.wait([call], timeout=_RECHECK_SECONDS))[0]:
            if any(leader_of(broker, name) != leader for name in names):
                raise ProtocolError(ErrorCode.not_leader_or_follower, "it leads no more")
        return call.result()
    except ProtocolError as error:
        raise ProtocolError(ErrorCode.network_exception, f"no answer from broker {leader}: {error}") from error
    finally:
        call.cancel()
