"""From the bytes handed to a log to the pieces that it writes. The records are neither read nor copied."""

import struct
from typing import NamedTuple

from emberlog_broker.log.errors import MalformedAppendError
from emberlog_broker.log.partition.producers import ProducerState
from emberlog_common.kafka.records.batch import (
    LOG_OVERHEAD,
    NO_TIMESTAMP,
    BatchHeader,
    iter_headers,
    read_header,
    stamp,
)
from emberlog_common.kafka.records.compression import Buffer
from emberlog_common.kafka.records.record import Marker, read_marker

_PREFIX = struct.Struct(">qii")  # base offset, length and leader epoch: what the checksum leaves out

Incoming = tuple[memoryview, BatchHeader, Marker | None]
Placed = tuple[int, BatchHeader, Marker | None]
"""A batch's base offset in the log, which its header may not show."""


class Appended(NamedTuple):
    base_offset: int
    last_offset: int
    log_append_time: int = NO_TIMESTAMP
    duplicate: bool = False


def split_batches(batches: Buffer) -> list[Incoming]:
    view = memoryview(batches)
    header = read_header(view)
    if header.size == len(view) and not header.is_control:
        return [(view, header, None)]
    found = [(view[at : at + header.size], header, read_marker(view, at, header)) for at, header in iter_headers(view)]
    if sum(header.size for _, header, _ in found) != len(view):
        raise MalformedAppendError("the records end inside a batch")
    return found


def check_producers(
    producers: ProducerState, incoming: list[Incoming], *, from_client: bool, stamps_time: bool
) -> Appended | None:
    """Raises if the batches may not be stored. Returns their earlier place if all of them are resends."""
    _, header, marker = incoming[0]
    if from_client and (first := producers.find_duplicate(header)):
        resent = [producers.find_duplicate(header) for _, header, _ in incoming]
        if all(resent) and (last := resent[-1]):
            timestamp = first.timestamp if stamps_time else NO_TIMESTAMP
            return Appended(first.last_offset - first.offset_delta, last.last_offset, timestamp, duplicate=True)
    if len(incoming) == 1:
        producers.check(header, marker, sequenced=from_client)
    else:
        producers.check_all([batch[1:] for batch in incoming], sequenced=from_client)
    return None


def place(
    incoming: list[Incoming], offset: int, leader_epoch: int, append_time: int | None
) -> tuple[list[Buffer], list[Placed]]:
    pieces: list[Buffer] = []
    placed: list[Placed] = []
    for batch, header, marker in incoming:
        if append_time is None:
            pieces += (_PREFIX.pack(offset, header.size - LOG_OVERHEAD, leader_epoch), batch[_PREFIX.size :])
        else:
            copy = bytearray(batch)
            stamp(copy, 0, base_offset=offset, leader_epoch=leader_epoch, append_time=append_time)
            pieces.append(copy)
            header = read_header(copy)
        placed.append((offset, header, marker))
        offset += header.last_offset_delta + 1
    return pieces, placed
