"""A message's descriptor as a tree of fields, each with the Arrow type of its column."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from emberlog_connectors.errors import OptionError

VARINT, FIXED64, DELIMITED, GROUP, GROUP_END, FIXED32 = range(6)

MAX_FIELDS = 20_000  # counted after messages are expanded, which can double the size at every level
MAX_NESTING = 56  # Arrow's streams stop at 64 levels, and a row puts a few around its value
TOO_DEEP = "a recursive message is nested deeper than the recursion depth allows"

# These bound a recursion depth that nobody chose, as for Avro.
_MOST_UNROLLED_FIELDS = 2_000
_LEAST_DEPTH = 3


class Scalar(NamedTuple):
    wire: int
    column: pa.DataType
    size: int = 0  # of a number, in bits
    is_signed: bool = False
    family: str = "plain"  # two types can stand for each other if they share this and the wire type

    @property
    def bounds(self) -> tuple[int, int]:
        return (-(2 ** (self.size - 1)), 2 ** (self.size - 1) - 1) if self.is_signed else (0, 2**self.size - 1)


UNSIGNED_LONG = pa.decimal128(20, 0)
SCALARS = {
    "bool": Scalar(VARINT, pa.bool_(), 1),
    "enum": Scalar(VARINT, pa.string(), 32, True),
    "int32": Scalar(VARINT, pa.int32(), 32, True),
    "int64": Scalar(VARINT, pa.int64(), 64, True),
    "uint32": Scalar(VARINT, pa.int64(), 32),
    "uint64": Scalar(VARINT, UNSIGNED_LONG, 64),
    "sint32": Scalar(VARINT, pa.int32(), 32, True, "zigzag"),
    "sint64": Scalar(VARINT, pa.int64(), 64, True, "zigzag"),
    "sfixed32": Scalar(FIXED32, pa.int32(), 32, True),
    "sfixed64": Scalar(FIXED64, pa.int64(), 64, True),
    "fixed32": Scalar(FIXED32, pa.int64(), 32),
    "fixed64": Scalar(FIXED64, UNSIGNED_LONG, 64),
    "float": Scalar(FIXED32, pa.float32(), 32, False, "real"),
    "double": Scalar(FIXED64, pa.float64(), 64, False, "real"),
    "string": Scalar(DELIMITED, pa.string()),
    "bytes": Scalar(DELIMITED, pa.binary()),
}
# The messages that are no structs in a column.
_WELL_KNOWN = {
    f"google.protobuf.{name}": kind
    for kind, names in {
        "timestamp": "Timestamp",
        "duration": "Duration",
        "json": "Struct Value ListValue",
        "wrapper": "BoolValue BytesValue StringValue DoubleValue FloatValue "
        "Int32Value Int64Value UInt32Value UInt64Value",
    }.items()
    for name in names.split()
}
_OTHER_COLUMNS = {
    "timestamp": pa.timestamp("us", "UTC"),
    "duration": pa.duration("us"),
    "json": pa.string(),
    "cut": pa.null(),
}
TIME_BOUNDS = {  # of the seconds, and of the nanoseconds
    "timestamp": ((-62_135_596_800, 253_402_300_799), (0, 999_999_999)),
    "duration": ((-315_576_000_000, 315_576_000_000), (-999_999_999, 999_999_999)),
}


@dataclass(frozen=True, eq=False)
class Field:
    """`kind` is a scalar's, a well-known message's, "message", "entry" in a map, or "cut" where recursion stops."""

    descriptor: Any  # Google's. The outermost message, which is in no field, has its own
    kind: str
    fields: tuple["Field", ...] = ()

    @property
    def name(self) -> str:
        return str(self.descriptor.name)

    @property
    def is_repeated(self) -> bool:
        return getattr(self.descriptor, "is_repeated", False)

    @cached_property
    def item_type(self) -> pa.DataType:
        """The type of one value, even if the field is repeated."""
        if self.kind in ("message", "entry"):
            return pa.struct([(field.name, field.type) for field in self.fields])
        if self.kind == "wrapper":
            return self.fields[0].type
        return SCALARS[self.kind].column if self.kind in SCALARS else _OTHER_COLUMNS[self.kind]

    @cached_property
    def type(self) -> pa.DataType:
        if self.kind == "entry":
            return pa.map_(self.fields[0].type, self.fields[1].type)
        return pa.list_(pa.field("element", self.item_type)) if self.is_repeated else self.item_type


def type_name(field: FieldDescriptor) -> str:
    """Returns a key of SCALARS, "message" or "group"."""
    types = FieldDescriptorProto.Type
    return types.Name(types.ValueType(field.type)).removeprefix("TYPE_").lower()


def wire_of(field: FieldDescriptor) -> int:
    name = type_name(field)
    return SCALARS[name].wire if name in SCALARS else GROUP if name == "group" else DELIMITED


def lost_fields(writer: Descriptor, reader: Descriptor) -> Iterator[str]:
    """Yields the path of each field whose number the reader lacks."""
    pending, seen = [(writer, reader, "")], {(writer, reader)}
    for written, read, path in pending:
        for field in written.fields:
            if (kept := read.fields_by_number.get(field.number)) is None:
                yield path + field.name
            elif (
                field.message_type
                and kept.message_type
                and (pair := (field.message_type, kept.message_type)) not in seen
            ):
                seen.add(pair)
                pending.append((*pair, f"{path}{field.name}."))


@lru_cache(maxsize=64)
def unroll(message: Descriptor, recursion_depth: int | None) -> Field:
    """With no depth given, a recursive message gets as many levels as cost little."""
    if recursion_depth is not None:
        return _Unrolling(message, recursion_depth).root
    first = chosen = _Unrolling(message, 1)
    with suppress(OptionError):  # the next level is too deep or too large
        while chosen.has_cut:
            deeper = _Unrolling(message, chosen.depth + 1)
            if chosen.depth >= _LEAST_DEPTH and deeper.count - first.count > _MOST_UNROLLED_FIELDS:
                break
            chosen = deeper
    return chosen.root


class _Unrolling:
    def __init__(self, message: Descriptor, depth: int) -> None:
        self.depth, self.count, self.has_cut = depth, 0, False
        self._open = Counter[str]()
        self.root = Field(message, "message", self._fields(message, 1))

    def _fields(self, message: Descriptor, nesting: int) -> tuple[Field, ...]:
        self.count += len(message.fields)
        if self.count > MAX_FIELDS:
            raise OptionError(f"the Protobuf schema expands to more than {MAX_FIELDS:,} fields")
        if nesting > MAX_NESTING:
            raise OptionError(f"the Protobuf schema is nested more than {MAX_NESTING} levels deep")
        self._open[message.full_name] += 1
        fields = tuple(self._field(field, nesting + field.is_repeated) for field in message.fields)
        self._open[message.full_name] -= 1
        return fields

    def _field(self, field: FieldDescriptor, nesting: int) -> Field:
        message = field.message_type
        if message is None:
            return Field(field, type_name(field))
        kind = "entry" if message.GetOptions().map_entry else _well_known(field, message)
        if kind == "json":
            return Field(field, kind)
        if kind == "message" and self._open[message.full_name] >= max(self.depth, 1):
            if not self.depth:
                raise OptionError(f"the message {message.full_name} is recursive, and the recursion depth is 0")
            self.has_cut = True
            return Field(field, "cut")
        return Field(field, kind, self._fields(message, nesting + 1))


def _well_known(field: FieldDescriptor, message: Descriptor) -> str:
    """A schema may give one of Google's names to a message of its own, so the fields must look right too."""
    kind = _WELL_KNOWN.get(message.full_name, "message")
    members = [(each.number, type_name(each)) for each in message.fields if not each.is_repeated]
    if kind in TIME_BOUNDS:
        is_right = len(message.fields) == 2 and members == [(1, "int64"), (2, "int32")]
    elif kind == "wrapper":
        is_right = len(message.fields) == len(members) == 1 and members[0][1] in SCALARS
    else:
        is_right = message.file.name == "google/protobuf/struct.proto" and wire_of(field) == DELIMITED
    return kind if is_right else "message"
