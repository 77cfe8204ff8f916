"""An Arrow array to framed Avro records: binds the array's buffers to the encode kernel's steps.

A column is cast to the Arrow type that its Avro scalar is written from, or refused: no cast may change a value.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.schema import NO_DEFAULT, AvroError, AvroField, Node, default_bytes, join, parse
from emberlog_connectors.avro.type_mapping import column_type, has_member_columns, is_list, items_of, whole
from emberlog_connectors.errors import at
from emberlog_connectors.framed import encode_kernel as kernel
from emberlog_connectors.framed.columns import encode_records, presence, rows_of, spans_of
from emberlog_connectors.framed.encode_kernel import Step
from emberlog_registry.formats.avro_types import CLOCKS

_NULL = "it is null, and the schema allows no null there"

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


class AvroEncoder:
    def __init__(self, schema: Any, schema_id: int, *, recursion_depth: int | None = None) -> None:
        if not 0 <= schema_id < 2**31:
            raise AvroError(f"{schema_id} is not a schema id")
        self._node = parse(schema, recursion_depth)
        self._frame = Step(b"\0" + schema_id.to_bytes(4, "big"))

    def encode(self, values: pa.Array | pa.ChunkedArray) -> pa.Array:
        """A null value gives a null record, which is a tombstone. A value that does not fit fails the whole call."""
        values = whole(values)
        if self._node.kind == "bytes" and values.null_count < len(values):
            # Confluent's serializers write a schema of just bytes with no length.
            body = _bind_scalar(self._node, values, "", kernel.REST)
        else:
            body = _bind(self._node, values, "")
        return encode_records([self._frame, body], values, AvroError)


def _bind(node: Node, array: pa.Array, path: str) -> Step:
    """Returns the step that writes a row. It refuses a null only on reaching it, as its parent may be null too."""
    array = whole(array)
    if node.kind == "union":
        return _bind_union(node, array, path)
    null = Step(b"") if node.kind == "null" else kernel.Refuse(path, _NULL)
    step = _bind_present(node, array, path)
    return kernel.Choice(presence(array).astype(np.int32), [null, step], False) if array.null_count else step


def _bind_present(node: Node, array: pa.Array, path: str) -> Step:
    if pa.types.is_null(array.type):
        return kernel.Refuse(path, _NULL)
    if node.kind in ("null", "cut"):
        return kernel.Refuse(path, "the schema allows only null there" if node.kind == "null" else "it nests too deep")
    if node.kind == "record":
        return _bind_record(node, array, path)
    if node.kind in ("array", "map"):
        return _bind_collection(node, array, path)
    return _bind_scalar(node, array, path, node.size if node.kind == "fixed" else kernel.SIZED)


def _bind_record(node: Node, array: pa.Array, path: str) -> Step:
    if not pa.types.is_struct(array.type):
        raise mismatch(node, array, path)
    columns = dict(zip(array.type.names, array.flatten(), strict=True))
    if len(columns) < array.type.num_fields:
        raise AvroError(at(path, "two fields have one name"))
    if unknown := columns.keys() - {field.name for field in node.fields}:
        raise AvroError(at(join(path, min(unknown)), f"the schema's {node} has no such field"))
    return kernel.Sequence([_bind_field(field, columns, len(array), join(path, field.name)) for field in node.fields])


def _bind_field(field: AvroField, columns: dict[str, pa.Array], rows: int, path: str) -> Step:
    if field.name in columns:
        return _bind(field.type, columns[field.name], path)
    if field.default is not NO_DEFAULT:
        return Step(default_bytes(field, path))
    if field.type.kind in ("union", "null") and len(field.type.members) < max(len(field.type.children), 1):
        return _bind(field.type, pa.nulls(rows), path)
    raise AvroError(at(path, "the data lacks it and the schema gives no default"))


def _bind_collection(node: Node, array: pa.Array, path: str) -> Step:
    if not (pa.types.is_map(array.type) if node.kind == "map" else is_list(array.type)):
        raise mismatch(node, array, path)
    bounds, items = items_of(array)  # without the items of null and sliced-off rows, which a cast must not judge
    offsets = bounds.astype(np.int64)
    if node.kind == "array":
        return kernel.Block(offsets, _bind(node.children[0], items, path))
    keys, values = items.flatten()
    return kernel.Block(
        offsets, kernel.Sequence([_bind(Node("string"), keys, path), _bind(node.children[0], values, path)])
    )


def _bind_union(node: Node, array: pa.Array, path: str) -> Step:
    """After the branches' steps come two that refuse: a null with no branch for it, and two members at once."""
    kinds = [branch.kind for branch in node.children]
    choices = np.full(len(array), kinds.index("null") if "null" in kinds else len(kinds), np.int32)
    steps = [Step(b"")] * len(kinds) + [kernel.Refuse(path, _NULL), kernel.Refuse(path, "two members are set")]
    taken = np.zeros(len(array), np.bool_)
    for branch, column, step in _bind_branches(node, array, path):
        index, present = node.children.index(branch), presence(column)
        steps[index] = step
        choices[present] = index
        choices[present & taken] = len(kinds) + 1
        taken |= present
    return kernel.Choice(choices, steps, True)


def _bind_branches(node: Node, array: pa.Array, path: str) -> list[tuple[Node, pa.Array, Step]]:
    if pa.types.is_null(array.type):
        return []
    members = {f"member{index}": member for index, member in enumerate(node.members)}
    names = array.type.names if pa.types.is_struct(array.type) else []
    if has_member_columns(node) and names and members.keys() >= set(names):
        columns = zip(names, map(whole, array.flatten()), strict=True)
        return [(members[name], column, _bind_present(members[name], column, path)) for name, column in columns]
    if len(members) == 1:
        return [(node.members[0], array, _bind_present(node.members[0], array, path))]
    for branch in sorted(node.members, key=lambda member: column_type(member) != array.type):
        with suppress(AvroError):
            return [(branch, array, _bind_present(branch, array, path))]
    raise mismatch(node, array, path)


def _bind_scalar(node: Node, array: pa.Array, path: str, size: int) -> Step:
    array = cast_scalars(array, node, path)
    if node.logical == "decimal":
        return kernel.Decimal(path, rows_of(array, 16), size)
    if node.kind == "enum":
        indices = pc.index_in(array, pa.array(node.symbols, array.type))
        if indices.null_count > array.null_count:
            symbol = array.filter(indices.is_null()).drop_null()[0].as_py()
            raise AvroError(at(path, f"{symbol[:100]!r} is not a symbol of {node}"))
        array = indices
    if node.kind in ("int", "long", "enum"):
        return kernel.Integer(rows_of(array.cast(pa.int64()), 8).reshape(-1).view(np.int64))
    if node.kind in ("boolean", "float", "double"):
        array = array.cast(pa.uint8()) if node.kind == "boolean" else array
        return kernel.Verbatim(rows_of(array, array.type.byte_width))
    return kernel.Bytes(path, *spans_of(array), size)


def mismatch(node: Node, array: pa.Array, path: str) -> AvroError:
    return AvroError(at(path, f"{array.type} can't be written as Avro's {node}"))


def cast_scalars(array: pa.Array, node: Node, path: str) -> pa.Array:
    """Dates and times come back as the integers that Avro stores."""
    route = _route(array.type, node)
    if not route:
        raise mismatch(node, array, path)
    cast = array
    try:
        for kind in route:
            cast = cast.cast(kind)
        if array.type == pa.float64() and node.kind == "float":
            changed = pc.and_not(pc.not_equal(cast.cast(array.type), array), pc.is_nan(array))
            if pc.any(changed).as_py():
                raise pa.ArrowInvalid(f"{array.filter(changed)[0]} would be rounded")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise AvroError(at(path, f"a value of type {array.type} does not fit Avro's {node}: {error}")) from None
    return cast


def _route(source: pa.DataType, node: Node) -> list[pa.DataType]:
    """Returns the casts to make, each checked by Arrow, or none if the types don't go together."""
    is_integer = pa.types.is_integer(source)
    if node.logical == "decimal":
        if is_integer:
            return [pa.decimal128(38, 0), column_type(node)]
        return [column_type(node)] if pa.types.is_decimal(source) else []
    if node.logical:
        stored = pa.int32() if node.kind == "int" else pa.int64()
        clock = _clock_type(source, node)
        return [stored] if is_integer else [clock, stored] if clock else []
    if node.kind in ("int", "long"):
        return [column_type(node)] if is_integer or pa.types.is_floating(source) or pa.types.is_decimal(source) else []
    if node.kind in ("float", "double"):
        return [column_type(node)] if is_integer or pa.types.is_floating(source) else []
    if node.kind == "boolean":
        return [source] if pa.types.is_boolean(source) else []
    if source in _TEXT or source in _BINARY or pa.types.is_fixed_size_binary(source):
        return [pa.large_string() if node.kind in ("string", "enum") else pa.large_binary()]
    return []


def _clock_type(source: pa.DataType, node: Node) -> pa.DataType | None:
    clock = CLOCKS[node.logical]
    if clock.measures == "date" and pa.types.is_date(source):
        return pa.date32()
    if clock.measures == "time" and pa.types.is_time(source):
        return pa.time32("ms") if clock.unit == "ms" else pa.time64("us")
    if pa.types.is_timestamp(source) and clock.measures == ("instant" if source.tz else "local"):
        return pa.timestamp(clock.unit, source.tz)
    return None
