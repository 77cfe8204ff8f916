"""Repairs a damaged replica from the others: CopyRange, its answer, and the steps of a repair."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import LogError, OffsetOutOfRangeError
from emberlog_broker.log.partition.damaged import DamagedLog
from emberlog_broker.log.steps import Work
from emberlog_broker.metadata.machines.image import Image, PartitionId
from emberlog_broker.metadata.topics import NO_EPOCH, NO_LEADER, PartitionState
from emberlog_broker.replication.machines import repair as rules
from emberlog_broker.replication.machines.repair import Copy
from emberlog_broker.replication.peers import Peers
from emberlog_broker.tasks import Tasks
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.codec import Api, Body
from emberlog_common.kafka.protocol.errors import ProtocolError
from emberlog_common.kafka.protocol.layout import Field

logger = logging.getLogger(__name__)

COPY_RANGE = Api.extension(
    10011,
    "copy_range",
    request=(Field("topic_id", "uuid"), Field("partition", "int32"), Field("offset", "int64")),
    response=(
        Field("error_code", "int16"),
        Field("epochs", (Field("epoch", "int32"), Field("start_offset", "int64")), array=True),
        Field("log_start_offset", "int64"),
        Field("log_end_offset", "int64"),
        Field("high_watermark", "int64"),
        Field("next_offset", "int64"),
        Field("records", "records"),
        Field("leader_epoch", "int32", default=NO_EPOCH),
    ),
)
_COPY_BYTES = 1 << 20
_COPY_TIMEOUT_MS = 10_000
_FIRST_REST, _LAST_REST, _REST_AFTER_FAILURE = 0.02, 2.0, 60.0  # seconds


@dataclass
class Question:
    """Whoever runs the repair asks that replica for its batches from `offset` on, and puts its answer here."""

    node_id: int
    offset: int
    answer: Copy | None = None


RepairSteps = Iterator[Work | Question | None]
"""Work for any thread, a question for another broker, or None for a rest."""
Standing = Callable[[], tuple[PartitionState, Image]]


def repair_steps(directory: DataDirectory, log: DamagedLog, node_id: int, standing: Standing) -> RepairSteps:
    """Ends when the log is whole, and the cluster no longer counts on it as it was."""
    yield from directory.isolate_damage(log)
    told = None
    while log.gaps:
        for gap in log.gaps.copy():
            if gap in log.gaps:
                yield from _close_gap(log, gap, node_id, standing)
        if log.gaps:
            missing = ", ".join(f"{gap.start} to {gap.stop - 1}" for gap in log.gaps)
            if missing != told:
                logger.warning("%s waits for a replica that has offsets %s", log, missing)
                told = missing
            yield None
    yield from log.recover()
    while not rules.has_withdrawn(standing()[0], node_id):
        yield None


def _close_gap(log: DamagedLog, gap: range, node_id: int, standing: Standing) -> RepairSteps:
    state, image = standing()
    lacking: dict[int, int] = {}
    epochs, excused = log.epochs.entries, set()
    uncommitted = range(log.checkpoint.high_watermark or 0, log.checkpoint.recovery_point or 0)
    committed = uncommitted.start if state.leader == NO_LEADER else 0  # a leader's copy needs no such proof
    for source in rules.sources(state, node_id, image):
        while gap:
            yield (question := Question(source, gap.start))
            if (copy := question.answer) is None:
                break
            if copy.log_start_offset > gap.start:
                gap = range(min(copy.log_start_offset, gap.stop), gap.stop)
                yield from log.trim_to(gap.start)
            elif rules.is_no_witness(epochs, copy, gap.start):
                excused.add(source)
                break
            elif rules.shared_end(epochs, copy, committed) <= gap.start:
                lacking[source] = copy.leader_epoch
                break
            else:
                end = rules.usable_end(epochs, copy, uncommitted)
                rest = yield from log.fill(gap, copy.records, end)
                if rest == gap:
                    break
                gap = rest
    if gap and rules.may_cut(standing()[0], node_id, lacking, excused, gap.start < uncommitted.start):
        logger.warning("cutting %s at offset %d: no replica that may lead is known to share what follows", log, gap[0])
        yield from log.cut_at(gap.start)


def copy_of(directory: DataDirectory, topic: str, key: PartitionId, offset: int, leader_epoch: int) -> Copy | None:
    """Returns this replica's answer to CopyRange, if it has a log to speak of."""
    name = topic, key.partition
    damaged = directory.repairs.get(name)
    log = damaged.sound_part if damaged else directory.logs.get(name)
    if log is None or log.topic_id != key.topic_id or (log.damage and not damaged):
        return None
    copy = Copy(log.epochs.entries.copy(), log.log_start_offset, log.log_end_offset, log.high_watermark, offset)
    try:
        if damaged:
            found = damaged.read(offset, _COPY_BYTES)
        else:
            copy = copy._replace(leader_epoch=leader_epoch)
            found = log.read(offset, _COPY_BYTES, log.log_end_offset, recheck=True)
        if found:
            return copy._replace(next_offset=found.next_offset, records=found.read())
    except OffsetOutOfRangeError:
        pass
    except LogError:  # damage that it meets here starts its own repair, and it is asked again
        return None
    return copy


def as_body(copy: Copy) -> Body:
    return copy._asdict() | {"epochs": [{"epoch": epoch, "start_offset": start} for epoch, start in copy.epochs]}


class Repairs:
    """Runs the repairs of one broker. They wait side by side, and use the disk in turn."""

    def __init__(
        self, directory: DataDirectory, node_id: int, image: Callable[[], Image], peers: Peers, tasks: Tasks
    ) -> None:
        self._directory, self._node_id, self._image, self._peers, self._tasks = directory, node_id, image, peers, tasks
        self._disk = asyncio.Lock()

    async def run(self, key: PartitionId, log: DamagedLog) -> None:
        def standing() -> tuple[PartitionState, Image]:
            return self._image().topics_by_id[key.topic_id].partitions[key.partition], self._image()

        def is_wanted() -> bool:
            return not log.is_abandoned and key.topic_id in self._image().topics_by_id

        rest = _FIRST_REST
        try:
            for step in repair_steps(self._directory, log, self._node_id, standing) if is_wanted() else ():
                if isinstance(step, Question):
                    step.answer = await self._ask(key, step)
                elif step:
                    async with self._disk:
                        await self._tasks.off_loop(self._directory.do_repair_work, step)
                else:
                    await asyncio.sleep(rest := min(rest * 2, _LAST_REST))
                if not is_wanted():
                    break
        except Exception as error:
            is_bug = not isinstance(error, EmberlogError)
            logger.error("cannot repair %s, and will try again: %s", log, error, exc_info=is_bug)
            rests_until = self._tasks.loop.time() + _REST_AFTER_FAILURE
            while is_wanted() and self._tasks.loop.time() < rests_until:
                await asyncio.sleep(_LAST_REST)
        self._directory.end_repair(log)

    async def _ask(self, key: PartitionId, question: Question) -> Copy | None:
        with suppress(ProtocolError):
            body = key._asdict() | {"offset": question.offset}
            answer = await self._peers.call(question.node_id, COPY_RANGE, 0, body, _COPY_TIMEOUT_MS)
            if not answer.error_code:
                copy = Copy(*(getattr(answer, name) for name in Copy._fields))
                return copy._replace(epochs=[(entry.epoch, entry.start_offset) for entry in answer.epochs])
        return None
