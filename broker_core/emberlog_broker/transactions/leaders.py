"""Finds who leads a transaction's partitions, and calls them side by side.

An audit is what a sink's commit needs of them: that they sync its rows, and say how many they hold.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence

from emberlog_broker.metadata.controller import Controller
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.replication.peers import Peers
from emberlog_broker.tasks import Tasks
from emberlog_broker.transactions.machines.state import ProducerEpoch
from emberlog_broker.transactions.storage import by_topic
from emberlog_common.kafka.protocol.codec import Api, Body, Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import SINK_AUDIT
from emberlog_common.kafka.records.batch import advance_sequence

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


async def audit(
    leaders: Leaders, partitions: Collection[TopicPartition], producers: Sequence[ProducerEpoch] = (), *, fsync: bool
) -> Counter[ProducerEpoch]:
    """Returns each producer's rows, as a sum of sequence numbers. A deleted partition holds none."""
    rows: Counter[ProducerEpoch] = Counter()

    async def ask(leader: int, names: list[TopicPartition]) -> None:
        if leader == leaders.node_id:
            counts = await audit_here(leaders.hosted, names, producers, fsync=fsync)
        else:
            request = {
                "fsync": fsync,
                "topics": [{"name": topic, "partitions": indexes} for topic, indexes in by_topic(names).items()],
                "producers": [{"producer_id": one.id, "producer_epoch": one.epoch} for one in producers],
            }
            answer = await leaders.call(leader, names, SINK_AUDIT, 0, request)
            if answer.error_code:
                code = ErrorCode(answer.error_code)
                raise ProtocolError(code, f"broker {leader} cannot vouch for the rows: {code.name}")
            counts = answer.record_counts
        rows.update(dict(zip(producers, counts, strict=True)))

    await leaders.at_each(partitions, ask)
    return rows


async def audit_here(
    hosted: Partitions, names: Iterable[TopicPartition], producers: Sequence[ProducerEpoch], *, fsync: bool
) -> list[int]:
    partitions = [hosted.led(*name) for name in names]
    rows: Counter[ProducerEpoch] = Counter()
    for partition in partitions if producers else ():
        for writer in partition.log.producers.all():
            rows[ProducerEpoch(writer.producer_id, writer.epoch)] += advance_sequence(writer.last_sequence, 1)
    if fsync:
        await asyncio.gather(*(partition.flush() for partition in partitions))
    return [rows[producer] for producer in producers]
