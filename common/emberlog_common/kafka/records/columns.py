"""Record batches to Arrow-layout columns and back: the bulk path, on which Python never touches a record."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from emberlog_common.clock import wall_clock_ms
from emberlog_common.kafka.records import batch
from emberlog_common.kafka.records.batch import BatchHeader
from emberlog_common.kafka.records.compression import Buffer, Compression
from emberlog_common.kafka.records.decode_kernel import Allocate, decode_selected, uninitialized
from emberlog_common.kafka.records.encode_kernel import RowEncoder, murmur2, partition_keys
from emberlog_common.kafka.records.layout import BinaryColumn, HeadersColumn, TimestampColumn
from emberlog_common.kafka.records.select_kernel import select_batches

__all__ = [
    "AbortedTransactions",
    "BinaryColumn",
    "Columns",
    "HeadersColumn",
    "TimestampColumn",
    "decode_columns",
    "encode_batches",
    "murmur2",
    "partition_keys",
]


class Columns(NamedTuple):
    row_count: int
    offsets: Buffer
    """Int64."""
    timestamps: Buffer
    """Int64 microseconds since 1970."""
    timestamp_types: Buffer
    """Int32: 0 for the producer's clock, 1 for the broker's."""
    keys: BinaryColumn
    values: BinaryColumn
    headers: HeadersColumn | None
    """None unless asked for. A record without headers has a null list."""
    consumed: int
    """Input bytes dealt with. 0 means that the input starts with no whole batch, or with one past the range."""
    next_offset: int
    """Where to go on, between the start and end offsets. It moves past markers and aborted data too."""


class AbortedTransactions:
    """Follows one pass over a partition's batches. Make one for each Fetch or Locate answer."""

    def __init__(self, aborted: Iterable[tuple[int, int]]) -> None:
        """Takes (producer id, first offset) pairs."""
        self._ahead = sorted(((first_offset, producer_id) for producer_id, first_offset in aborted), reverse=True)
        self._open: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._ahead or self._open)

    def covers(self, producer_id: int, last_offset: int, is_control: bool) -> bool:
        """Whether a batch is aborted data. Must see every transactional batch, markers included, in order."""
        while self._ahead and self._ahead[-1][0] <= last_offset:
            self._open.add(self._ahead.pop()[1])
        if is_control:
            self._open.discard(producer_id)
        return producer_id in self._open


def decode_columns(
    buffer: Buffer,
    start_offset: int,
    end_offset: int,
    *,
    aborted: AbortedTransactions | None = None,
    include_headers: bool = False,
    max_bytes: int = 4 * 1024 * 1024,
    allocate: Allocate = uninitialized,
) -> Columns:
    """Decode the data records in [start_offset, end_offset), checking checksums.

    Stops after the batch that brings the decompressed input to `max_bytes`. To go on, call again
    with `buffer[consumed:]` and the same `aborted`.

    Pass `pyarrow.allocate_buffer` as `allocate` where there is Arrow: its pool keeps its pages, whereas malloc hands
    large blocks back to the system, and faulting them in again costs more than the decoding.
    """
    view = memoryview(buffer).cast("B")
    is_aborted = aborted.covers if aborted else None
    batches, consumed, next_offset = select_batches(view, start_offset, end_offset, is_aborted, max_bytes)
    rows = decode_selected(batches, start_offset, end_offset, include_headers, allocate)
    return Columns._make((*rows, consumed, next_offset))


def encode_batches(
    rows: int | Buffer,
    *,
    keys: BinaryColumn | None = None,
    values: BinaryColumn | None = None,
    timestamps: TimestampColumn | None = None,
    headers: HeadersColumn | None = None,
    max_batch_bytes: int = 1_000_000,
    compression: int = Compression.NONE,
    producer_id: int = batch.NO_PRODUCER_ID,
    producer_epoch: int = batch.NO_PRODUCER_EPOCH,
    base_sequence: int = batch.NO_SEQUENCE,
    transactional: bool = False,
    now_ms: int | None = None,
) -> Iterator[bytearray]:
    """Yield batches of `rows`, which is a number of leading rows or a buffer of int64 row indices.

    A column left out is all nulls, and a null timestamp is `now_ms`. Sequence numbers run on from batch to batch.
    Only a single record that is too large for `max_batch_bytes` makes a larger batch, which the broker then judges.
    """
    now_ms = wall_clock_ms() if now_ms is None else now_ms
    encoder = RowEncoder(rows, keys, values, timestamps, headers, now_ms)
    max_body_bytes = max_batch_bytes - batch.HEADER_SIZE
    if compression:
        max_body_bytes -= max_batch_bytes // 128 + 64  # data that won't compress grows a little
    while encoded := encoder.next_body(max_body_bytes):
        body, count, base_timestamp, max_timestamp = encoded
        header = BatchHeader(
            base_offset=0,
            size=0,
            partition_leader_epoch=batch.NO_LEADER_EPOCH,
            magic=batch.MAGIC,
            crc=0,
            attributes=compression | transactional * batch.TRANSACTIONAL_FLAG,
            last_offset_delta=count - 1,
            base_timestamp=base_timestamp,
            max_timestamp=max_timestamp,
            producer_id=producer_id,
            producer_epoch=producer_epoch,
            base_sequence=base_sequence,
            record_count=count,
        )
        yield batch.assemble(header, body)
        if base_sequence != batch.NO_SEQUENCE:
            base_sequence = batch.advance_sequence(base_sequence, count)
