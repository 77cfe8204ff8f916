"""Where each partition stands on both sides, and the copying of one."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from emberlog.mirror.batches import as_copied
from emberlog.mirror.route import SOURCE, TARGET, MirrorError, Sides
from emberlog.mirror.topics import Copy, is_compacted
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import raise_on_error
from emberlog_common.kafka.client.reading import EARLIEST, LATEST, list_offsets, read_chunk
from emberlog_common.kafka.protocol.extensions import MIRROR_APPEND
from emberlog_common.kafka.ranges import OffsetsDeletedError, RangeReader
from emberlog_common.kafka.records.batch import NO_LEADER_EPOCH, iter_headers
from emberlog_common.kafka.records.errors import RecordError

_TURN_SECONDS = 1.0  # for one partition, before the others get theirs
_TAIL_OFFSETS = 1000


class DivergedError(MirrorError):
    """The two logs have different records at the same offsets, or will have."""

    def __str__(self) -> str:
        return f"{self.args[0]}. The source has lost records that were copied: delete the copy to begin again"


class Standing(NamedTuple):
    """The offsets that each side holds, or None where the partition is missing or has no leader."""

    partition: TopicPartition
    copy: Copy
    source: range | None
    target: range | None

    @property
    def lag(self) -> int | None:
        """The source's offsets that are still to be copied."""
        if self.source is None:
            return None
        copied = 0 if self.target is None else self.target.stop
        return len(range(max(copied, self.source.start), self.source.stop))

    @property
    def obstacle(self) -> str | None:
        place = "on the source" if self.source is None else "here" if self.target is None else None
        return place and f"is missing or has no leader {place}"

    @property
    def is_level(self) -> bool:
        source, target = self.source, self.target
        return source is not None and target is not None and source.start <= target.start and source.stop == target.stop

    def reader(self, sides: Sides, side: int) -> RangeReader:
        topic = (self.copy.source, self.copy.target)[side]
        return RangeReader.of(sides[side], self.partition, topic.id if topic else None)


def survey(sides: Sides, copies: Sequence[Copy], *, committed: bool = True) -> list[Standing]:
    """The target is asked first, so it can be ahead only if the source has lost records."""
    targets = _ranges(sides.target, copies, committed, is_source=False)
    sources = _ranges(sides.source, copies, committed, is_source=True)
    return [
        Standing(partition, copy, sources.get(partition), targets.get(partition))
        for copy in copies
        if copy.source
        for partition in map(partial(TopicPartition, copy.name), sorted(copy.source.leaders))
    ]


def _ranges(cluster: Cluster, copies: Sequence[Copy], committed: bool, is_source: bool) -> dict[TopicPartition, range]:
    ids = {copy.name: known.id for copy in copies if (known := copy.source if is_source else copy.target)}

    def attempt() -> dict[TopicPartition, range]:  # each try looks again, since a topic may go at any moment
        topics = [(name, topic) for name, topic in cluster.topics(ids).items() if topic.id == ids[name]]
        led = [TopicPartition(name, at) for name, topic in topics for at, node in topic.leaders.items() if node >= 0]
        starts, ends = (list_offsets(cluster, dict.fromkeys(led, time), committed) for time in (EARLIEST, LATEST))
        return {each: range(starts[each], max(starts[each], ends[each])) for each in led}

    return cluster.retrying(attempt)


class PartitionCopier:
    """Threads may share one, if each copies other partitions.

    A source can lose records and write others at their offsets, as after an unclean election. So a copy's tail is
    compared with the source before it is first extended, and again whenever the source's leader epoch changes.
    """

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn
        self._epochs: dict[TopicPartition, int] = {}  # of the last batch copied, where the tail is known to match

    def is_due(self, standing: Standing) -> bool:
        return not standing.obstacle and not (standing.is_level and standing.partition in self._epochs)

    def copy_some(self, sides: Sides, standing: Standing) -> bool:
        """Copies for one turn. Returns False if it got nowhere, because the source has changed since the survey."""
        try:
            return self._copy_some(sides, standing)
        except OffsetsDeletedError:
            return False
        except DivergedError:
            self._epochs.pop(standing.partition, None)
            _append(sides.target, standing, 0, b"")  # which is refused if it is the cut-over that has let others write
            raise

    def _copy_some(self, sides: Sides, standing: Standing) -> bool:
        partition, copy, source, target = standing
        assert copy.source
        assert source is not None
        assert target is not None
        if target.stop > source.stop:
            raise DivergedError(f"{partition} ends at {source.stop} on the source, and at {target.stop} here")
        if 0 < target.stop < source.start:
            lost = f"offsets {target.stop} to {source.start - 1} of {partition}"
            self._warn(f"the source deleted {lost} before they were copied")
        offset = first = max(target.stop, source.start)
        if offset == source.stop:
            _check_tail(sides, standing, offset)
            self._epochs.setdefault(partition, NO_LEADER_EPOCH)
            _append(sides.target, standing, source.start, b"")
            return True
        turn_ends = time.monotonic() + _TURN_SECONDS
        while offset < source.stop and (offset == first or time.monotonic() < turn_ends):
            chunk = read_chunk(sides.source, partition, copy.source.id, range(offset, source.stop), committed=True)
            try:
                if chunk is None or not (batches := as_copied(chunk, offset)):
                    break
            except RecordError as damage:
                raise MirrorError(f"{partition} can't be read from offset {offset} of the source: {damage}") from None
            epochs = [header.partition_leader_epoch for _, header in iter_headers(chunk.batches)] or [NO_LEADER_EPOCH]
            if epochs[0] != self._epochs.get(partition):
                _check_tail(sides, standing, offset)
            end = _append(sides.target, standing, source.start, batches)
            if end == offset:
                raise DivergedError(f"the copy of {partition} ends at {end}, inside a batch of the source")
            if end < offset:
                break
            offset, self._epochs[partition] = end, epochs[-1]
        return offset > first


def _check_tail(sides: Sides, standing: Standing, end: int) -> None:
    partition, copy, source, target = standing
    assert source is not None
    assert target is not None
    tail = range(max(source.start, target.start, end - _TAIL_OFFSETS), end)
    theirs, ours = (  # only hashes are kept, since the records may take gigabytes
        {one.offset: hash(one) for one in standing.reader(sides, side).records(tail)} for side in (SOURCE, TARGET)
    )
    if theirs != ours:  # each side compacts in its own time
        offsets = theirs.keys() & ours.keys() if is_compacted(sides, copy.name) else theirs.keys() | ours.keys()
        if differing := [offset for offset in offsets if theirs.get(offset) != ours.get(offset)]:
            raise DivergedError(f"{partition} has another record at offset {min(differing)} on the source")


def _append(target: Cluster, standing: Standing, start_offset: int, batches: bytes) -> int:
    """Returns the copy's committed end."""
    partition = standing.partition
    request = {
        **partition._asdict(),
        "source": standing.copy.origin,
        "start_offset": start_offset,
        "timeout_ms": int(target.connection.request_timeout * 1000),
        "records": batches,
    }

    def attempt() -> int:
        answer = target.leader(partition).call(MIRROR_APPEND, 0, request)
        needs = f"Write and Delete on the topic {partition.topic}"
        raise_on_error(answer.error_code, f"{partition} refused the copy", answer.error_message, needs=needs)
        return int(answer.end_offset)

    return target.retrying(attempt)
