"""The decoder's growing columns for an Arrow type, and the arrays that they become with no copy."""

import numpy as np
import pyarrow as pa

from emberlog_connectors.avro.decode_kernel import Column


def new_column(kind: pa.DataType) -> Column:
    children = [new_column(kind.field(index).type) for index in range(kind.num_fields)]
    if pa.types.is_struct(kind) or pa.types.is_null(kind):
        return Column(0, False, children)
    if _has_offsets(kind):
        return Column(0, True, children)
    return Column(max(kind.bit_width // 8, 1))


def null_size(kind: pa.DataType) -> int:
    """Returns how many bytes one value takes before its text or items."""
    if pa.types.is_struct(kind) or pa.types.is_null(kind):
        return 1 + sum(null_size(kind.field(index).type) for index in range(kind.num_fields))
    return 4 if _has_offsets(kind) else max(int(kind.bit_width) // 8, 1)


def release(column: Column, kind: pa.DataType) -> pa.Array:
    """Turn what the column holds into an array, and leave it empty."""
    children = [release(child, kind.field(index).type) for index, child in enumerate(column.children)]
    length, nulls, values, data = column.release()
    if pa.types.is_null(kind):
        return pa.nulls(length)
    validity = None
    if nulls:
        validity = _bitmap(~np.frombuffer(nulls.ljust(length, b"\0"), np.bool_))
    if pa.types.is_struct(kind):
        return pa.Array.from_buffers(kind, length, [validity], children=children)
    if pa.types.is_boolean(kind):
        return pa.Array.from_buffers(kind, length, [validity, _bitmap(np.frombuffer(values, np.bool_))])
    if kind in (pa.string(), pa.binary()):
        return pa.Array.from_buffers(kind, length, [validity, pa.py_buffer(values), pa.py_buffer(data)])
    return pa.Array.from_buffers(kind, length, [validity, pa.py_buffer(values)], children=children or None)


def _has_offsets(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_map(kind) or kind in (pa.string(), pa.binary()))


def _bitmap(flags: np.typing.NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
