"""Brings a column to the Arrow type that an Avro scalar is written from, or refuses: no cast may change a value."""

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.schema import CLOCKS, AvroError, Node, at
from emberlog_connectors.avro.type_mapping import column_type

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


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
