"""Which columns can be written as which Protobuf types, and a schema for columns that have none."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emberlog_connectors.avro.schema import join
from emberlog_connectors.avro.type_mapping import is_list
from emberlog_connectors.errors import BadDataError, OptionError, at
from emberlog_connectors.protobuf.schema import SCALARS, TIME_BOUNDS, UNSIGNED_LONG, Field

_TEXT = [pa.string(), pa.large_string(), pa.string_view()]
_BINARY = [pa.binary(), pa.large_binary(), pa.binary_view()]
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DERIVED = {
    "bool": [pa.bool_()],
    "int32": [pa.int8(), pa.int16(), pa.int32()],
    "int64": [pa.int64()],
    "uint32": [pa.uint8(), pa.uint16(), pa.uint32()],
    "uint64": [pa.uint64(), UNSIGNED_LONG],
    "float": [pa.float32()],
    "double": [pa.float64()],
    "string": _TEXT,
    "bytes": _BINARY,
}
_RESERVED_NUMBERS = 19_000  # Protobuf keeps the next thousand field numbers for itself


def mismatch(field: Field, array: pa.Array, path: str) -> BadDataError:
    wanted = "map" if field.kind == "entry" else "repeated " * field.is_repeated + field.kind
    return BadDataError(at(path, f"{array.type} can't be written as Protobuf's {wanted}"))


def cast_scalars(field: Field, array: pa.Array, path: str) -> pa.Array:
    """Gives numbers of the field's own size and sign, and text and bytes with 64-bit offsets."""
    try:
        if field.kind == "enum":
            return _enum_numbers(field, array, path)
        if (target := _target(field.kind, array.type)) is None:
            raise mismatch(field, array, path)
        cast = array.cast(target)
        if array.type == pa.float64() and field.kind == "float":
            rounded = array.filter(pc.and_not(pc.not_equal(cast.cast(array.type), array), pc.is_nan(array)))
            if len(rounded):
                raise pa.ArrowInvalid(f"{rounded[0]} would be rounded")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        problem = f"a value of type {array.type} does not fit Protobuf's {field.kind}: {error}"
        raise BadDataError(at(path, problem)) from None
    return cast


def _target(kind: str, source: pa.DataType) -> pa.DataType | None:
    if kind in ("string", "bytes", "json"):
        is_bytes = source in _TEXT or source in _BINARY or pa.types.is_fixed_size_binary(source)
        return (pa.large_binary() if kind == "bytes" else pa.large_string()) if is_bytes else None
    if kind == "bool":
        return source if pa.types.is_boolean(source) else None
    scalar, is_number = SCALARS[kind], pa.types.is_integer(source) or pa.types.is_floating(source)
    if scalar.family == "real":
        return scalar.column if is_number else None
    integer = pa.type_for_alias(f"{'int' if scalar.is_signed else 'uint'}{scalar.size}")
    return integer if is_number or pa.types.is_decimal(source) else None


def _enum_numbers(field: Field, array: pa.Array, path: str) -> pa.Array:
    """Takes names or numbers. An open enum also takes numbers that it has no name for, as digits too."""
    enum = field.descriptor.enum_type
    known = pa.array([value.number for value in enum.values], pa.int32())
    if array.type in _TEXT:
        array = array.cast(pa.string())
        named = known.take(pc.index_in(array, pa.array([value.name for value in enum.values])))
        digits = pc.if_else(pc.match_substring_regex(array, r"^-?[0-9]+$"), array, None)
        numbers = pc.coalesce(named, digits.cast(pa.int32()))
    elif pa.types.is_integer(array.type):
        numbers = array.cast(pa.int32())
    else:
        raise mismatch(field, array, path)
    fits = pc.is_in(numbers, known) if enum.is_closed else numbers.is_valid()
    if len(odd := array.filter(pc.invert(fits)).drop_null()):
        raise BadDataError(at(path, f"{str(odd[0])[:100]!r} is not a value of the enum {enum.full_name}"))
    return numbers


def time_parts(field: Field, array: pa.Array, path: str) -> pa.StructArray:
    """Returns seconds and nanoseconds. A Timestamp's nanoseconds count forwards, and a Duration's have its sign."""
    is_instant = pa.types.is_timestamp(array.type) and array.type.tz
    if not (is_instant if field.kind == "timestamp" else pa.types.is_duration(array.type)):
        raise mismatch(field, array, path)
    ticks, counts = _TICKS[array.type.unit], array.cast(pa.int64()).fill_null(0).to_numpy()
    rest = counts % ticks if is_instant else np.fmod(counts, ticks)
    seconds, (first, last) = (counts - rest) // ticks, TIME_BOUNDS[field.kind][0]
    if ((seconds < first) | (seconds > last)).any():
        raise BadDataError(at(path, f"a value is beyond the range of Protobuf's {field.kind}"))
    return pa.StructArray.from_arrays([seconds, rest * (10**9 // ticks)], ["seconds", "nanos"])


def proto_schema(kind: pa.DataType, name: str) -> str:
    """Returns a `.proto` text for a struct, with fields numbered by position. `name` may start with a package."""
    if not all(map(_NAME.fullmatch, name.split("."))):
        raise OptionError(f"{name!r} can't name a Protobuf message: use letters, digits and underscores")
    if not pa.types.is_struct(kind):
        raise OptionError(f"a Protobuf record is a struct, not {kind}")
    package, _, name = name.rpartition(".")
    imports: set[str] = set()
    body = _derive_message(kind, name, "", imports)
    head = ['syntax = "proto3";', *[f"package {package};"] * bool(package)]
    return "\n".join([*head, *(f'import "google/protobuf/{each}.proto";' for each in sorted(imports)), *body, ""])


def _derive_message(kind: pa.StructType, name: str, path: str, imports: set[str]) -> list[str]:
    if kind.num_fields >= _RESERVED_NUMBERS:
        raise OptionError(at(path, f"a derived message has fewer than {_RESERVED_NUMBERS:,} fields"))
    lines = []
    for number, field in enumerate(kind, 1):
        if not _NAME.fullmatch(field.name):
            raise OptionError(
                at(path, f"{field.name!r} can't name a Protobuf field: use letters, digits and underscores")
            )
        where, is_map = join(path, field.name), pa.types.is_map(field.type)
        item = field.type.item_type if is_map else field.type.value_type if is_list(field.type) else field.type
        if pa.types.is_struct(item):
            lines += _derive_message(item, written := f"{field.name}_type", where, imports)
        else:
            written = _derive_scalar(item, where, imports)
        if is_map:
            declared = f"map<{_derive_scalar(field.type.key_type, where, imports)}, {written}>"
        else:
            declared = f"{'repeated' if is_list(field.type) else 'optional'} {written}"
        lines.append(f"{declared} {field.name} = {number};")
    return [f"message {name} {{", *(f"  {line}" for line in lines), "}"]


def _derive_scalar(kind: pa.DataType, path: str, imports: set[str]) -> str:
    if pa.types.is_duration(kind) or (pa.types.is_timestamp(kind) and kind.tz):
        name = "Duration" if pa.types.is_duration(kind) else "Timestamp"
        imports.add(name.lower())
        return f".google.protobuf.{name}"
    for name, kinds in _DERIVED.items():
        if kind in kinds:
            return name
    raise OptionError(at(path, f"Protobuf has no type for {kind}: cast it, or give a schema"))
