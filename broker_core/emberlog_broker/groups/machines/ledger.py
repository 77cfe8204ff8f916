"""What one partition of `__consumer_offsets` says. Loading and live writes go through the same `apply`. No I/O."""

import logging
from collections import defaultdict

from emberlog_broker.groups.machines import records
from emberlog_broker.groups.machines.offsets import GroupOffsets
from emberlog_broker.groups.machines.records import GroupRecord, OffsetRecord
from emberlog_common.kafka.protocol.errors import MalformedMessageError
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.control import read_marker
from emberlog_common.kafka.records.record import read_records

logger = logging.getLogger(__name__)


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
