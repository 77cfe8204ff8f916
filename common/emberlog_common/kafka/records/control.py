"""End-transaction markers: control batches of one record that commit or abort a producer's open transaction."""

import struct
from typing import NamedTuple

from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.errors import InvalidRecordError
from emberlog_common.kafka.records.record import Record, build_batch, read_records

_VERSION = 0
_ABORT, _COMMIT = 0, 1
_KEY = struct.Struct(">hh")  # version, type
_VALUE = struct.Struct(">hi")  # version, coordinator epoch


class Marker(NamedTuple):
    committed: bool
    coordinator_epoch: int


def build_marker(
    producer_id: int, producer_epoch: int, *, committed: bool, coordinator_epoch: int = 0, timestamp: int
) -> bytearray:
    record = Record(
        timestamp=timestamp,
        key=_KEY.pack(_VERSION, _COMMIT if committed else _ABORT),
        value=_VALUE.pack(_VERSION, coordinator_epoch),
    )
    return build_batch(
        [record], producer_id=producer_id, producer_epoch=producer_epoch, transactional=True, control=True
    )


def read_marker(buffer: Buffer, position: int, header: BatchHeader) -> Marker | None:
    """None for a data batch, a marker that the cleaner has emptied, and control records of other types."""
    if not header.is_control or not (records := read_records(buffer, position, header)):
        return None
    try:
        _, control_type = _KEY.unpack_from(records[0].key or b"")
        if control_type not in (_ABORT, _COMMIT):
            return None
        _, coordinator_epoch = _VALUE.unpack_from(records[0].value or b"")
    except struct.error:
        raise InvalidRecordError(f"the control record at offset {header.base_offset} is cut short") from None
    return Marker(control_type == _COMMIT, coordinator_epoch)
