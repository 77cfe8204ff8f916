"""Columns in Arrow's memory layout, named without importing Arrow.

The fields follow `pyarrow.Array.buffers()`: `BinaryColumn(*array.buffers(), array.offset)` describes an array, and
`pyarrow.Array.from_buffers` wraps a column with no copy. A `validity` of None means that nothing is null.
"""

from typing import NamedTuple

from emberlog_common.kafka.records.compression import Buffer


class BinaryColumn(NamedTuple):
    """Arrow's `binary` or `string`: the offsets are int32."""

    validity: Buffer | None
    offsets: Buffer
    data: Buffer | None
    offset: int = 0


class TimestampColumn(NamedTuple):
    """Int64 microseconds since 1970."""

    validity: Buffer | None
    values: Buffer
    offset: int = 0


class HeadersColumn(NamedTuple):
    """Arrow's `list<struct<string, binary>>`. The int32 offsets index `names` and `values`."""

    validity: Buffer | None
    offsets: Buffer
    names: BinaryColumn
    values: BinaryColumn
    offset: int = 0
