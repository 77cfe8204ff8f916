"""What one partition of `__consumer_offsets` says, and which of its offsets are still needed.

Loading and live writes go through the same `apply`.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from emberlog_broker.groups.machines import records
from emberlog_broker.groups.machines.group import Group
from emberlog_broker.groups.machines.messages import GroupState
from emberlog_broker.groups.machines.records import Commit, GroupRecord, OffsetRecord
from emberlog_broker.metadata.topics import TopicPartition
from emberlog_common.kafka.protocol.codec import Codec
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.protocol.layout import Field
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.record import read_marker, read_records

logger = logging.getLogger(__name__)
CONSUMER = "consumer"  # the protocol type whose subscriptions we can read

_SUBSCRIPTION = Codec((Field("version", "int16"), Field("topics", "string", array=True)), flexible=False)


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


class GroupLedger:
    def __init__(self) -> None:
        self.replayed_to = 0
        self.groups: dict[str, GroupRecord] = {}
        self.offsets: dict[str, GroupOffsets] = {}  # no entry is empty
        self._open_transactions: defaultdict[int, set[str]] = defaultdict(set)  # the groups, by producer id

    def offsets_of(self, group_id: str) -> GroupOffsets:
        return self.offsets.get(group_id) or GroupOffsets()

    def replay(self, batches: Buffer) -> None:
        for position, header in iter_headers(batches):
            self.replayed_to = header.last_offset + 1
            if header.is_control:
                if marker := read_marker(batches, position, header):
                    self.end_transaction(header.producer_id, committed=marker.committed)
                continue
            for stored in read_records(batches, position, header):
                try:
                    record = records.decode(stored.key or b"", stored.value)
                except MalformedMessageError as error:
                    logger.warning("skipped the group record at offset %d: %s", stored.offset, error)
                    continue
                if record:
                    self.apply(record, stored.offset, header.producer_id if header.is_transactional else None)

    def apply(self, record: OffsetRecord | GroupRecord, log_offset: int, producer_id: int | None = None) -> None:
        group_id = record.group_id
        if isinstance(record, GroupRecord):
            if record.snapshot:
                self.groups[group_id] = record
            else:
                self.groups.pop(group_id, None)
        elif record.commit:
            if group_id not in self.offsets:
                self.offsets[group_id] = GroupOffsets()
            self.offsets[group_id].put(record.partition, record.commit, log_offset, producer_id)
            if producer_id is not None:
                self._open_transactions[producer_id].add(group_id)
        else:
            self.offsets_of(group_id).delete(record.partition)
            self._drop_if_empty(group_id)

    def end_transaction(self, producer_id: int, *, committed: bool) -> None:
        for group_id in self._open_transactions.pop(producer_id, ()):
            self.offsets_of(group_id).end_transaction(producer_id, committed=committed)
            self._drop_if_empty(group_id)

    def _drop_if_empty(self, group_id: str) -> None:
        if not self.offsets.get(group_id):
            self.offsets.pop(group_id, None)


def subscribed_topics(group: Group) -> set[str] | None:
    """Returns None when there is no telling, so that every topic counts as in use."""
    if group.state is GroupState.EMPTY:
        return set()
    if group.protocol_type != CONSUMER:
        return None
    subscriptions = (metadata for member in group.members for metadata in member.profile.protocols.values())
    try:
        return {topic for subscription in subscriptions for topic in _SUBSCRIPTION.decode(subscription).topics}
    except MalformedMessageError:
        return None


def expired_offsets(
    group: Group, offsets: GroupOffsets, stored_at: int, retention: int, now: int
) -> list[TopicPartition]:
    """Retention counts from an offset's commit or from when the group became empty, whichever is later."""
    in_use = subscribed_topics(group)
    if in_use is None or group.state not in (GroupState.EMPTY, GroupState.STABLE):
        return []
    emptied_at = stored_at if group.state is GroupState.EMPTY else -1
    return [
        partition
        for partition, commit in offsets.items()
        if partition[0] not in in_use
        and not offsets.is_pending(partition)
        and now >= (commit.expires_at or max(commit.timestamp, emptied_at) + retention)
    ]
