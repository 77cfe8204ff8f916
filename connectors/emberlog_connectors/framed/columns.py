"""Hands Arrow's arrays to the kernels as buffers, and makes arrays of the buffers that they fill."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberlog_connectors.errors import at
from emberlog_connectors.framed import encode_kernel
from emberlog_connectors.framed.columns_kernel import Column, Step, decode
from emberlog_connectors.framed.frames import SchemaId

TOO_LARGE = "a column of this batch decodes to more than 2 GiB: use smaller batches"


def decode_records(
    records: pa.Array | pa.ChunkedArray, root: Column, kind: pa.DataType, step_by_id: Callable[[SchemaId], Step]
) -> tuple[pa.Array, pa.Array]:
    """Returns the values and the errors, row for row. It raises OverflowError for a column that is TOO_LARGE."""
    records = records.cast(pa.large_binary())
    records = records.combine_chunks() if isinstance(records, pa.ChunkedArray) else records
    offsets, data = spans_of(records)
    try:
        # An unknown id is remembered for this batch only: it may be registered before the next.
        problems = decode(data, offsets, presence(records).view(np.uint8), root, cache(step_by_id))
        values = release(root, kind)
    finally:
        root.truncate(0)  # type: ignore[no-untyped-call]
    if not problems:
        return values, pa.nulls(len(records), pa.string())
    reasons = {row: at(path, problem) for row, (path, problem) in problems.items()}
    return values, pa.array(map(reasons.get, range(len(records))), pa.string())


def encode_records(steps: list[encode_kernel.Step], values: pa.Array, misfit: type[Exception]) -> pa.Array:
    """Returns what the steps write for each value, and a null for a null. It raises `misfit` if they refuse one."""
    present, offsets = presence(values), np.zeros(len(values) + 1, np.int32)
    try:
        data = encode_kernel.encode(encode_kernel.Sequence(steps), present.view(np.uint8), offsets)
    except encode_kernel.BadValueError as error:
        path, problem, row = error.args
        raise misfit(f"{at(path, problem)} (row {row} of the batch)") from None
    validity = _bitmap(present) if values.null_count else None
    return pa.Array.from_buffers(pa.binary(), len(values), [validity, pa.py_buffer(offsets), pa.py_buffer(data)])


def presence(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(array.is_valid().to_numpy(zero_copy_only=False))


def rows_of(array: pa.Array, width: int) -> NDArray[np.uint8]:
    """Returns a row of bytes for each value of a fixed width."""
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return data[array.offset * width : (array.offset + len(array)) * width].reshape(-1, width)


def spans_of(array: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Returns the offsets and the data of a large string or binary array."""
    _, offsets, data = array.buffers()
    return np.frombuffer(offsets or b"", np.int64)[array.offset :], np.frombuffer(data or b"", np.uint8)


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


def _bitmap(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
