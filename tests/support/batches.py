"""Generated records, kafka-python as an independent codec, and Arrow wrappers for the column kernels."""

import pyarrow as pa
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords

from emberlog_common.kafka.records.columns import BinaryColumn, HeadersColumn, TimestampColumn
from emberlog_common.kafka.records.record import Record

HEADER_TYPE = pa.struct([("key", pa.string()), ("value", pa.binary())])

codecs = st.integers(0, 4)
# Repeating a short value crosses the varint boundaries, and gives the codecs something to compress.
fields = st.none() | st.builds(bytes.__mul__, st.binary(max_size=12), st.sampled_from([1, 1, 8, 1000]))
_headers = st.lists(st.tuples(st.text(max_size=5), fields), max_size=3).map(tuple)
record_lists = st.lists(st.tuples(st.integers(0, 2**50), fields, fields, _headers), min_size=1, max_size=12).map(
    lambda rows: [Record(offset, *row) for offset, row in enumerate(rows)]
)


def peer_encode(records, codec=0):
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**30)
    for record in records:
        builder.append(record.offset, record.timestamp, record.key, record.value, list(record.headers))
    return bytearray(builder.build())


def peer_decode(data):
    batches, records = MemoryRecords(bytes(data)), []
    while (batch := batches.next_batch()) is not None:
        assert batch.validate_crc()
        records += [Record(r.offset, r.timestamp, r.key, r.value, tuple(r.headers)) for r in batch]
    return records


def _wrap(arrow_type, count, buffers, children=None):
    buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    array = pa.Array.from_buffers(arrow_type, count, buffers, children=children)
    array.validate(full=True)
    return array


def from_columns(columns):
    """Read decoded columns through Arrow, which checks their layout."""
    count = columns.row_count
    headers = [None] * count
    if columns.headers:
        names, values = columns.headers.names, columns.headers.values
        total = len(names.offsets) // 4 - 1
        halves = [_wrap(pa.string(), total, names[:3]), _wrap(pa.binary(), total, values[:3])]
        pairs = pa.StructArray.from_arrays(halves, fields=list(HEADER_TYPE))
        headers = _wrap(pa.list_(HEADER_TYPE), count, columns.headers[:2], [pairs]).to_pylist()
    rows = zip(
        _wrap(pa.int64(), count, [None, columns.offsets]).to_pylist(),
        [microseconds // 1000 for microseconds in _wrap(pa.int64(), count, [None, columns.timestamps]).to_pylist()],
        _wrap(pa.binary(), count, columns.keys[:3]).to_pylist(),
        _wrap(pa.binary(), count, columns.values[:3]).to_pylist(),
        [tuple((pair["key"], pair["value"]) for pair in pairs or ()) for pairs in headers],
        strict=True,
    )
    return [Record(*row) for row in rows]


def binary_column(array):
    return BinaryColumn(*array.buffers(), array.offset)


def to_columns(records, skip=0):
    """The keyword arguments of `encode_batches`, as Arrow arrays sliced by `skip` rows."""
    timestamps = pa.array([record.timestamp * 1000 + 999 for record in records], pa.int64())[skip:]
    headers = pa.array([list(record.headers) or None for record in records], pa.list_(HEADER_TYPE))[skip:]
    names, values = (binary_column(headers.values.field(half)) for half in (0, 1))
    return {
        "keys": binary_column(pa.array([record.key for record in records], pa.binary())[skip:]),
        "values": binary_column(pa.array([record.value for record in records], pa.binary())[skip:]),
        "timestamps": TimestampColumn(*timestamps.buffers(), timestamps.offset),
        "headers": HeadersColumn(*headers.buffers()[:2], names, values, headers.offset),
    }
