"""One group's offsets, as its records in `__consumer_offsets` leave them. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from emberlog_broker.metadata.topics import TopicPartition


class Commit(NamedTuple):
    offset: int
    leader_epoch: int = -1
    metadata: str = ""
    timestamp: int = -1
    expires_at: int | None = None  # only old clients choose a retention of their own


class _Entry(NamedTuple):
    log_offset: int
    commit: Commit


class GroupOffsets:
    def __init__(self) -> None:
        self._committed: dict[TopicPartition, _Entry] = {}
        self._pending: dict[int, dict[TopicPartition, _Entry]] = {}  # by producer id, until its marker

    def __bool__(self) -> bool:
        return bool(self._committed or self._pending)

    def get(self, partition: TopicPartition) -> Commit | None:
        entry = self._committed.get(partition)
        return entry.commit if entry else None

    def items(self) -> Iterator[tuple[TopicPartition, Commit]]:
        return ((partition, entry.commit) for partition, entry in self._committed.items())

    def partitions(self) -> list[TopicPartition]:
        """Returns the partitions that have a committed or a pending offset."""
        return sorted(set(self._committed).union(*self._pending.values()))

    def is_pending(self, partition: TopicPartition) -> bool:
        return any(partition in pending for pending in self._pending.values())

    def put(self, partition: TopicPartition, commit: Commit, log_offset: int, producer_id: int | None = None) -> None:
        entries = self._committed if producer_id is None else self._pending.setdefault(producer_id, {})
        entries[partition] = _Entry(log_offset, commit)

    def delete(self, partition: TopicPartition) -> None:
        for entries in (self._committed, *self._pending.values()):
            entries.pop(partition, None)
        self._pending = {producer_id: pending for producer_id, pending in self._pending.items() if pending}

    def end_transaction(self, producer_id: int, *, committed: bool) -> None:
        """The later record wins, not the later marker, because that is the one that compaction keeps."""
        for partition, entry in self._pending.pop(producer_id, {}).items():
            current = self._committed.get(partition)
            if committed and (current is None or current.log_offset < entry.log_offset):
                self._committed[partition] = entry
