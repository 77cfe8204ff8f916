"""An Arrow array to framed Protobuf records: binds the array's buffers to the encode kernel's steps.

A null is a field that is not set. A column is cast to its field's type or refused: no cast may change a value.
"""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import Descriptor
from numpy.typing import NDArray

from emberlog_connectors.avro.schema import join
from emberlog_connectors.avro.type_mapping import is_list, items_of, whole
from emberlog_connectors.errors import BadDataError, at
from emberlog_connectors.framed import encode_kernel as kernel
from emberlog_connectors.framed.columns import encode_records, presence, rows_of, spans_of
from emberlog_connectors.framed.encode_kernel import Step
from emberlog_connectors.protobuf.casts import cast_scalars, mismatch, time_parts
from emberlog_connectors.protobuf.files import from_json, write_indexes
from emberlog_connectors.protobuf.schema import (
    DELIMITED,
    GROUP,
    GROUP_END,
    SCALARS,
    TIME_BOUNDS,
    TOO_DEEP,
    VARINT,
    Field,
    unroll,
    wire_of,
)

Mask = NDArray[np.bool_]

_NOTHING = Step(b"")


class ProtobufEncoder:
    def __init__(self, message: Descriptor, schema_id: int, recursion_depth: int | None = None) -> None:
        self._root = unroll(message, recursion_depth)
        self._frame = Step(b"\0" + schema_id.to_bytes(4) + write_indexes(message))

    def encode(self, values: pa.Array | pa.ChunkedArray) -> pa.Array:
        """A null value gives a null record, which is a tombstone. A value that does not fit fails the whole call."""
        values = whole(values)
        body = _NOTHING if pa.types.is_null(values.type) else _message(self._root, values, "")
        return encode_records([self._frame, body], values, BadDataError)


def _message(message: Field, array: pa.Array, path: str) -> Step:
    """Returns the step that writes a row's fields, in the order of their numbers as Google's writers do."""
    if not pa.types.is_struct(array.type):
        raise mismatch(message, array, path)
    names = [field.name for field in message.fields] if message.kind != "message" else array.type.names
    columns = dict(zip(names, map(whole, array.flatten()), strict=True))
    if len(columns) < len(names):
        raise BadDataError(at(path, "two fields have one name"))
    if unknown := columns.keys() - {field.name for field in message.fields}:
        raise BadDataError(at(join(path, min(unknown)), "the schema's message has no such field"))
    steps, members = [], defaultdict[str, list[Mask]](list)
    for field in sorted(message.fields, key=lambda field: field.descriptor.number):
        where = join(path, field.name) if message.kind == "message" else path
        if field.name in columns:
            steps.append(_field(field, columns[field.name], where, in_map=message.kind == "entry"))
            if oneof := field.descriptor.containing_oneof:
                members[oneof.name].append(presence(columns[field.name]))
        elif field.descriptor.is_required:
            raise BadDataError(at(where, "it is required, and the data lacks it"))
    for name, masks in members.items():
        if (clashes := np.sum(masks, axis=0) > 1).any():
            steps.append(_where(clashes, kernel.Refuse(join(path, name), "two members of this oneof are set")))
    return kernel.Sequence(steps)


def _field(field: Field, array: pa.Array, path: str, in_map: bool) -> Step:
    declared, is_set = field.descriptor, presence(array)
    null = _NOTHING
    if declared.is_required or in_map:
        null = kernel.Refuse(path, "it is null, and the schema allows no null there")
    if pa.types.is_null(array.type):
        return null
    if field.is_repeated:
        return _repeated(field, array, path)
    step, is_zero = _value(field, array, path)
    step = _tagged(field, step)
    if is_zero is not None and not declared.has_presence and not in_map:
        return _where(is_set & ~is_zero, step)
    return _where(is_set, step, null)


def _repeated(field: Field, array: pa.Array, path: str) -> Step:
    if not (pa.types.is_map(array.type) if field.kind == "entry" else is_list(array.type)):
        raise mismatch(field, array, path)
    bounds, items = items_of(array)
    items, null = whole(items), kernel.Refuse(path, "an item is null, and Protobuf has no null items")
    is_packed = field.descriptor.is_packed and wire_of(field.descriptor) not in (DELIMITED, GROUP)
    item = null if pa.types.is_null(items.type) else _value(field, items, path)[0]
    item = _where(presence(items), item if is_packed else _tagged(field, item), null)
    block = kernel.Block(bounds.astype(np.int64), item, False)
    if not is_packed:
        return block
    return _where(np.diff(bounds) > 0, kernel.Sequence([_tag(field, DELIMITED), kernel.Delimited(block)]))


def _value(field: Field, array: pa.Array, path: str) -> tuple[Step, Mask | None]:
    """Returns the step that writes a value with no tag and no length, and for a scalar the rows that are zero."""
    if field.kind == "cut":
        return kernel.Refuse(path, TOO_DEEP), None
    if field.kind == "json":
        return _bytes(_from_json(field, array, path), path), None
    if field.kind in TIME_BOUNDS:
        return _message(field, time_parts(field, array, path), path), None
    if field.kind == "wrapper":
        return _message(field, pa.StructArray.from_arrays([array], ["value"]), path), None
    if field.kind not in SCALARS:
        return _message(field, array, path), None
    scalar, array = SCALARS[field.kind], cast_scalars(field, array, path)
    if scalar.wire == DELIMITED:
        return _bytes(array, path), np.asarray(pc.binary_length(array).fill_null(0)) == 0
    if scalar.wire != VARINT:
        rows = rows_of(array, scalar.size // 8)
        return kernel.Verbatim(rows), np.asarray(~rows.any(axis=1))
    numbers = rows_of(array if array.type.bit_width == 64 else array.cast(pa.int64()), 8).reshape(-1).view(np.int64)
    return kernel.Integer(numbers, scalar.family == "zigzag"), numbers == 0


def _bytes(array: pa.Array, path: str) -> Step:
    return kernel.Bytes(path, *spans_of(array), kernel.REST)


def _from_json(field: Field, array: pa.Array, path: str) -> pa.Array:
    texts, message = cast_scalars(field, array, path).to_pylist(), field.descriptor.message_type
    try:
        return pa.array([None if text is None else from_json(message, text) for text in texts], pa.large_binary())
    except ValueError as error:
        raise BadDataError(at(path, f"a value is not the JSON of a {message.name}: {error}")) from None


def _tagged(field: Field, value: Step) -> Step:
    wire = wire_of(field.descriptor)
    if wire == GROUP:
        return kernel.Sequence([_tag(field, GROUP), value, _tag(field, GROUP_END)])
    return kernel.Sequence([_tag(field, wire), kernel.Delimited(value) if wire == DELIMITED else value])


def _tag(field: Field, wire: int) -> Step:
    tag = field.descriptor.number << 3 | wire
    shifts = range(0, tag.bit_length(), 7)
    return Step(bytes(tag >> shift & 0x7F | 0x80 * (shift != shifts[-1]) for shift in shifts))


def _where(chosen: Mask, step: Step, otherwise: Step = _NOTHING) -> Step:
    return step if chosen.all() else kernel.Choice(chosen.astype(np.int32), [otherwise, step], False)
