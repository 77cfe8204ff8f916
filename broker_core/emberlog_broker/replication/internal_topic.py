"""A coordinator's topic: which partition holds a key, and whether this broker has loaded it."""

import asyncio
import logging
import struct
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from emberlog_broker.log.errors import LogError
from emberlog_broker.log.partition.log import Log
from emberlog_broker.metadata.controller import Controller
from emberlog_broker.replication.partition import Partition
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError

logger = logging.getLogger(__name__)

_RELOAD_PAUSE = 1.0
_SMALLEST_ROLL_BYTES = 256 * 1024


def java_hash(text: str) -> int:
    """String.hashCode, made non-negative as Kafka's Utils.abs does."""
    value = 0
    for (unit,) in struct.iter_unpack(">H", text.encode("utf-16-be")):
        value = (31 * value + unit) & 0xFFFFFFFF
    return value if value < 2**31 else (2**32 - value) & 0x7FFFFFFF


@dataclass
class InternalTopic:
    controller: Controller
    hosted: Partitions
    tasks: Tasks
    name: str
    partitions: int
    replication_factor: int
    configs: Mapping[str, str]
    on_elected: Callable[[Partition], Awaitable[object]]
    on_resigned: Callable[[Partition], object]
    _loaded: set[int] = field(default_factory=set)
    _loads: dict[int, asyncio.Task[None]] = field(default_factory=dict)
    _creating: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def ensure(self) -> None:
        """Creates the topic on first need."""
        controller = self.controller
        async with self._creating:
            if self.controller.metadata.topics.get(self.name) is None:
                await controller.refresh()
                replicas = min(self.replication_factor, len(controller.metadata.live_brokers))
                try:
                    await controller.create_topic(self.name, controller.assign(self.partitions, replicas), self.configs)
                except ProtocolError as error:
                    if error.code != ErrorCode.topic_already_exists:  # another broker was first
                        raise

    def index_for(self, key: str) -> int:
        topic = self.controller.metadata.topics.get(self.name)
        return java_hash(key) % (len(topic.partitions) if topic else self.partitions)

    def leader_for(self, key: str) -> int:
        topic = self.controller.metadata.topics.get(self.name)
        if topic is None:
            raise ProtocolError(ErrorCode.coordinator_not_available)
        return topic.partitions[self.index_for(key)].leader

    def partition_for(self, key: str) -> Partition:
        if self.controller.metadata.topics.get(self.name) is None:
            raise ProtocolError(ErrorCode.coordinator_not_available)
        try:
            partition = self.hosted.led(self.name, self.index_for(key))
        except ProtocolError:
            raise ProtocolError(ErrorCode.not_coordinator) from None
        if partition.index not in self._loaded:
            raise ProtocolError(ErrorCode.coordinator_load_in_progress)
        return partition

    def roll_outgrown(self) -> list[Log]:
        """Seals each active segment that has outgrown the rest of its log, and returns those logs for compaction.

        A load replays all that compaction has left, and compaction never touches an active segment. This keeps a log
        near twice its live records, on followers too, since any of them may have to load it.
        """
        topic, rolled = self.controller.metadata.topics.get(self.name), []
        for index in range(len(topic.partitions) if topic else 0):
            if (partition := self.hosted.by_name.get((self.name, index))) and (log := partition.log).config.compact:
                active = log.segments[-1].size
                if active > _SMALLEST_ROLL_BYTES and 2 * active > log.size:
                    with suppress(LogError):  # the next append meets the same fault, and reports it
                        log.roll()
                        rolled.append(log)
        return rolled

    async def elect(self, partition: Partition) -> None:
        await self.on_elected(partition)
        self._loaded.add(partition.index)

    def elect_when_ready(self, partition: Partition) -> None:
        """A coordinator acts on what it loads, so the load waits until all of the log is committed."""

        async def load(earlier: asyncio.Task[None] | None) -> None:
            if earlier:
                await asyncio.wait([earlier])
            while not partition.closed:
                try:
                    await partition.watermark_known()
                    return await self.elect(partition)
                except EmberlogError as error:
                    logger.error("cannot load %s: %s", partition.log, error)
                    await asyncio.sleep(_RELOAD_PAUSE)
            return None

        self._loads[partition.index] = self.tasks.spawn(load(self._loads.get(partition.index)))

    def resign(self, partition: Partition) -> None:
        if load := self._loads.get(partition.index):
            load.cancel()
        if partition.index in self._loaded:
            self._loaded.remove(partition.index)
            self.on_resigned(partition)
