"""The part of the log that a condition on topic, partition, offset and timestamp can match.

It may cover more than the condition does, never less: Spark still applies the condition to every row that is read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_connectors.errors import OptionError
from emberlog_connectors.source.logs import Logs
from emberlog_connectors.source.tasks import OffsetRange

# Set by `emberlog.read`, and not meant for users.
PRUNING_OPTION = "emberlogRegions"

# The start is in, the end is out.
Interval = tuple[int, int]

ALL = (0, 2**63)
_MAX_REGIONS = 1000


class Region(msgspec.Struct, frozen=True, omit_defaults=True):
    """There is no last time: timestamps may go backwards, so an index can only say where they first reach one."""

    topics: frozenset[str] | None = None
    partitions: Interval = ALL
    offsets: Interval = ALL
    since_ms: int = 0

    def __and__(self, other: Region) -> Region:
        named = [topics for topics in (self.topics, other.topics) if topics is not None]
        return Region(
            frozenset.intersection(*named) if named else None,
            _overlap(self.partitions, other.partitions),
            _overlap(self.offsets, other.offsets),
            max(self.since_ms, other.since_ms),
        )

    def covers(self, partition: TopicPartition) -> bool:
        return (self.topics is None or partition.topic in self.topics) and partition.partition in range(
            *self.partitions
        )


@dataclass(frozen=True)
class Pruning:
    """A union of regions."""

    regions: tuple[Region, ...] = (Region(),)

    @classmethod
    def from_json(cls, text: str | None) -> Pruning:
        try:
            return cls() if text is None else cls(msgspec.json.decode(text, type=tuple[Region, ...]))
        except msgspec.DecodeError:
            raise OptionError(f"{PRUNING_OPTION} is set by emberlog.read; leave it out") from None

    def to_json(self) -> str:
        return msgspec.json.encode(self.regions).decode()

    def __and__(self, other: Pruning) -> Pruning:
        if len(self.regions) * len(other.regions) > _MAX_REGIONS:
            return self
        return Pruning(tuple(one & another for one in self.regions for another in other.regions))

    def __or__(self, other: Pruning) -> Pruning:
        regions = self.regions + other.regions
        return Pruning() if len(regions) > _MAX_REGIONS else Pruning(regions)

    def narrow(self, ranges: Sequence[OffsetRange], logs: Logs) -> list[OffsetRange]:
        if self == Pruning():
            return list(ranges)
        return [part for whole in ranges for part in _merge(sorted(self._parts(whole, logs), key=lambda p: p.start))]

    def _parts(self, whole: OffsetRange, logs: Logs) -> Iterator[OffsetRange]:
        for region in self.regions:
            start, end = _overlap((whole.start, whole.end), region.offsets)
            if start < end and region.covers(whole.partition):
                first = logs.offsets({whole.partition: region.since_ms})[whole.partition] if region.since_ms else start
                if 0 <= first < end:
                    yield whole._replace(start=max(start, first), end=end, open_end=False)


def _overlap(one: Interval, other: Interval) -> Interval:
    return max(one[0], other[0]), min(one[1], other[1])


def _merge(parts: list[OffsetRange]) -> list[OffsetRange]:
    merged = parts[:1]
    for part in parts[1:]:
        if part.start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(part.end, merged[-1].end))
        else:
            merged.append(part)
    return merged
