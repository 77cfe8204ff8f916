"""Replicate, which is a follower's fetch, and the leader's end of one follower's session.

A full request opens a session. Later ones name only the partitions whose position has moved, and answers only those
with news, so that idle partitions cost nothing.
"""

import asyncio
from time import monotonic

from emberlog_broker.log.errors import LogError
from emberlog_broker.metadata.topics import TopicCache
from emberlog_broker.replication.machines.requests import FetchAnswer, FetchPosition
from emberlog_broker.replication.machines.roles import Leader
from emberlog_broker.replication.partition import Partition, refusal
from emberlog_broker.replication.partitions import Partitions
from emberlog_broker.tasks import Tasks
from emberlog_common.kafka.protocol.codec import Api, Body, Message
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.layout import Field

REPLICATE = Api.extension(
    10010,
    "replicate",
    request=(
        Field("node_id", "int32"),
        Field("broker_epoch", "int64"),
        Field("session_id", "int64"),
        Field("is_full", "bool"),
        Field("max_wait", "int32"),
        Field(
            "partitions",
            (
                Field("topic_id", "uuid"),
                Field("partition", "int32"),
                Field("leader_epoch", "int32"),
                Field("offset", "int64"),
                Field("last_epoch", "int32"),
                Field("log_start_offset", "int64"),
                Field("cleaned_offset", "int64"),
            ),
            array=True,
        ),
    ),
    response=(
        Field("error_code", "int16"),
        Field(
            "partitions",
            (
                Field("topic_id", "uuid"),
                Field("partition", "int32"),
                Field("error_code", "int16"),  # takes the partition out of the session
                Field("high_watermark", "int64"),
                Field("log_start_offset", "int64"),
                Field("cleaned_by_all", "int64"),
                Field("diverging_epoch", "int32", default=-1),
                Field("diverging_offset", "int64", default=-1),
                Field("records", "records"),
            ),
            array=True,
        ),
    ),
)
_PARTITION_BYTES = 4 << 20
_ANSWER_BYTES = 16 << 20
_LONGEST_WAIT_MS = 30_000


class FetchSession:
    def __init__(self, opening: Message, topics: TopicCache, partitions: Partitions, tasks: Tasks) -> None:
        self.session_id, self._node_id, self._broker_epoch = opening.session_id, opening.node_id, opening.broker_epoch
        self._topics, self._partitions, self._tasks = topics, partitions, tasks
        self._positions: dict[Partition, tuple[Leader, FetchPosition]] = {}
        self._told: dict[Partition, FetchAnswer] = {}
        self._changed: dict[Partition, None] = {}  # longest waiting first, so that a busy one starves no other
        self._urgent = asyncio.Event()  # a moved watermark alone can wait for the next answer

    def close(self) -> None:
        for partition in list(self._positions):
            self._drop(partition)
        self._urgent.set()

    async def answer(self, positions: list[Message], max_wait_ms: int) -> list[Body]:
        answers = [refused for asked in positions if (refused := self._take(asked))]
        if not answers and not self._urgent.is_set():
            timer = self._tasks.call_later(min(max_wait_ms, _LONGEST_WAIT_MS), self._urgent.set)
            await self._urgent.wait()
            timer.cancel()
        self._urgent.clear()
        room = _ANSWER_BYTES
        for partition in list(self._changed):
            if room <= 0:
                self._urgent.set()
                break
            if partition in self._changed and (news := await self._news(partition, room)):
                answers.append({"topic_id": partition.topic_id, "partition": partition.index, **news})
                room -= len(news.get("records", b""))
        return answers

    def _take(self, asked: Message) -> Body | None:
        """Notes a follower's position. Returns an answer only if the position is refused."""
        name = {"topic_id": asked.topic_id, "partition": asked.partition}
        topic = self._topics.by_id(asked.topic_id)
        partition = self._partitions.by_name.get((topic.name, asked.partition)) if topic else None
        if partition is None or partition.topic_id != asked.topic_id or partition.leader is None:
            return name | {"error_code": ErrorCode.not_leader_or_follower}
        position = FetchPosition(
            asked.leader_epoch, asked.offset, asked.last_epoch, asked.log_start_offset, asked.cleaned_offset
        )
        try:
            diverging = partition.leader.on_fetch(self._node_id, self._broker_epoch, position, monotonic())
        except ProtocolError as error:
            self._drop(partition)
            return name | {"error_code": error.code}
        if diverging:
            self._drop(partition)
            return name | diverging._asdict()
        self._positions[partition] = partition.leader, position
        partition.watchers.add(self._on_change)
        partition.append_watchers.add(self._on_change)
        partition.follower_moved()
        self._on_change(partition)
        return None

    def _on_change(self, partition: Partition) -> None:
        if partition in self._positions:
            self._changed[partition] = None
            log, position, told = partition.log, self._positions[partition][1], self._told.get(partition)
            moved_start = told is not None and told.log_start_offset != log.log_start_offset
            if partition.closed or position.offset < log.log_end_offset or moved_start:
                self._urgent.set()

    async def _news(self, partition: Partition, room: int) -> Body | None:
        del self._changed[partition]
        leader, position = self._positions[partition]
        try:
            records = await self._read(partition, position.offset, min(room, _PARTITION_BYTES))
        except ProtocolError as error:
            self._drop(partition)
            return {"error_code": error.code}
        offsets = leader.offsets()
        if not records and offsets == self._told.get(partition) and position.offset >= offsets.log_start_offset:
            return None
        self._told[partition] = offsets
        return offsets._replace(records=records)._asdict()

    async def _read(self, partition: Partition, offset: int, max_bytes: int) -> bytes:
        """Returns a copy: these records are uncommitted, and could be cut and rewritten while being sent."""
        partition.check_open()
        if offset < partition.log.log_start_offset:
            return b""
        # A follower refuses a damaged batch, and that may be why it is behind. Only we can have it repaired.
        is_behind = self._node_id not in partition.state.isr
        found = partition.read(offset, max_bytes, partition.log_end_offset, recheck=is_behind)
        try:
            if found and not found.is_cached():
                await self._tasks.off_loop(found.prefetch)
                partition.check_open()
            return found.read() if found else b""
        except LogError as error:
            raise refusal(error) from error

    def _drop(self, partition: Partition) -> None:
        self._positions.pop(partition, None)
        self._told.pop(partition, None)
        self._changed.pop(partition, None)
        partition.watchers.discard(self._on_change)
        partition.append_watchers.discard(self._on_change)
