"""Which Arrow type holds an Avro type, and the other way round. It follows spark-avro."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from emberlog_connectors.avro.schema import AvroError, Node, join, parse
from emberlog_connectors.errors import at
from emberlog_registry.formats.avro_names import NAME
from emberlog_registry.formats.avro_types import MAX_PRECISION

_PLAIN = {
    "null": pa.null(),
    "cut": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL = {
    "date": pa.date32(),
    "timestamp-millis": pa.timestamp("us", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-millis": pa.timestamp("us"),
    "local-timestamp-micros": pa.timestamp("us"),
}
_AVRO_TYPES: list[tuple[list[Any], Any]] = [
    ([pa.null()], "null"),
    ([pa.bool_()], "boolean"),
    ([pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()], "int"),
    ([pa.int64(), pa.uint32(), pa.uint64()], "long"),
    ([pa.float32()], "float"),
    ([pa.float64()], "double"),
    ([pa.string(), pa.large_string(), pa.string_view()], "string"),
    ([pa.binary(), pa.large_binary(), pa.binary_view()], "bytes"),
]


def arrow_type(schema: Any, *, recursion_depth: int | None = None) -> pa.DataType:
    """Returns the type of the values that `AvroDecoder` gives for this reader schema."""
    return column_type(parse(schema, recursion_depth))


def column_type(node: Node) -> pa.DataType:
    if node.kind == "record":
        return pa.struct([(field.name, column_type(field.type)) for field in node.fields])
    if node.kind == "array":
        return pa.list_(pa.field("element", column_type(node.children[0])))
    if node.kind == "map":
        return pa.map_(pa.string(), column_type(node.children[0]))
    if node.kind == "union":
        if has_member_columns(node):
            return pa.struct([(f"member{index}", column_type(member)) for index, member in enumerate(node.members)])
        widest = max(node.members, key=lambda member: member.kind in ("long", "double"), default=Node("null"))
        return column_type(widest)
    if node.logical == "decimal":
        if node.scale > MAX_PRECISION:
            raise AvroError(f"{node} has a larger scale than Spark's limit of {MAX_PRECISION}")
        return pa.decimal128(min(node.precision, MAX_PRECISION), node.scale)
    return _LOGICAL.get(node.logical, _PLAIN[node.kind])


def has_member_columns(node: Node) -> bool:
    """Tells whether this is a union that becomes a struct with a field for each branch."""
    kinds = [member.logical or member.kind for member in node.members]
    return len(kinds) > 1 and sorted(kinds) not in (["int", "long"], ["double", "float"])


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType)) and not pa.types.is_map(kind)


def whole(array: pa.Array) -> pa.Array:
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def items_of(array: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Returns offsets, and a list's items or a map's entries without those of null and sliced-off rows."""
    if pa.types.is_map(array.type):
        entries = pa.list_(array.type.field(0))
        array = pa.Array.from_buffers(entries, len(array), array.buffers()[:2], -1, array.offset, [array.values])
    offsets = np.zeros(len(array) + 1, np.int32)
    np.cumsum(array.value_lengths().fill_null(0).to_numpy(), out=offsets[1:])
    return offsets, array.flatten()


def avro_schema(kind: pa.DataType, name: str) -> Any:
    """Returns a schema for values of this type. `name`, with or without a namespace, names the outermost record."""
    if not all(NAME.fullmatch(part) for part in name.split(".")):
        raise AvroError(f"{name!r} can't name an Avro record: use letters, digits and underscores")
    return _derive(kind, name, "")


def _derive(kind: pa.DataType, name: str, path: str) -> Any:
    if pa.types.is_struct(kind):
        if len({field.name for field in kind}) < kind.num_fields:
            raise AvroError(at(path, "two fields have one name"))
        return {"type": "record", "name": name, "fields": [_derive_field(field, name, path) for field in kind]}
    if pa.types.is_map(kind):
        if _derive(kind.key_type, name, path) != "string":
            raise AvroError(at(path, f"an Avro map has string keys, not {kind.key_type}"))
        return {"type": "map", "values": _derive_slot(kind.item_field, name, path)}
    if is_list(kind):
        return {"type": "array", "items": _derive_slot(kind.value_field, name, path)}
    if pa.types.is_dictionary(kind):
        return _derive(kind.value_type, name, path)
    if pa.types.is_fixed_size_binary(kind):
        return {"type": "fixed", "name": name, "size": kind.byte_width}
    return _derive_scalar(kind, path)


def _derive_scalar(kind: pa.DataType, path: str) -> Any:
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= MAX_PRECISION:
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    if pa.types.is_timestamp(kind):
        unit = "nanos" if kind.unit == "ns" else "micros"
        return {"type": "long", "logicalType": f"timestamp-{unit}" if kind.tz else f"local-timestamp-{unit}"}
    if pa.types.is_date(kind):
        return {"type": "int", "logicalType": "date"}
    if pa.types.is_time(kind):
        return {"type": "long", "logicalType": "time-micros"}
    for kinds, avro in _AVRO_TYPES:
        if kind in kinds:
            return avro
    raise AvroError(at(path, f"Avro has no type for {kind}"))


def _derive_field(field: pa.Field, record: str, path: str) -> dict[str, Any]:
    if not NAME.fullmatch(field.name):
        raise AvroError(at(path, f"{field.name!r} can't name an Avro field: use letters, digits and underscores"))
    # A nested record is named by its path. The suffix keeps a field called "string" from naming a type so.
    derived = {"name": field.name, "type": _derive_slot(field, f"{record}.{field.name}_type", join(path, field.name))}
    return derived | {"default": None} if field.nullable else derived


def _derive_slot(field: pa.Field, name: str, path: str) -> Any:
    schema = _derive(field.type, name, path)
    return ["null", schema] if field.nullable and schema != "null" else schema
