"""Framed Protobuf records to one Arrow array.

Fields are matched by number. The writer's schema says how a number was meant, so one that the reader's type can't hold
makes a bad record, where Google's parsers would cut it short or pass over it.
"""

import struct
from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np
import pyarrow as pa
from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor, FileDescriptor

from emberlog_connectors.avro.schema import join
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.framed.columns import TOO_LARGE, decode_records, new_column, null_size
from emberlog_connectors.framed.columns_kernel import BadRecordError, Column, Step
from emberlog_connectors.framed.frames import SchemaId
from emberlog_connectors.protobuf import decode_kernel as kernel
from emberlog_connectors.protobuf.decode_kernel import Slot
from emberlog_connectors.protobuf.files import as_json, imported_files, local_name, message_at
from emberlog_connectors.protobuf.schema import (
    DELIMITED,
    SCALARS,
    TIME_BOUNDS,
    TOO_DEEP,
    Field,
    type_name,
    unroll,
    wire_of,
)
from emberlog_registry.client import NotFoundError

_FEW_FIELDS = 2**22  # counted over all the messages that a record's bytes could hold


class ProtobufDecoder:
    """Reads records of any version of a message as the reader's. One thread uses it at a time.

    `writer_by_id` raises NotFoundError for an id that names no schema, and OptionError for one whose schema can't be
    used: those are bad records. Whatever else it raises, such as an outage, reaches the caller.
    """

    def __init__(
        self, reader: Descriptor, writer_by_id: Callable[[SchemaId], FileDescriptor], recursion_depth: int | None = None
    ) -> None:
        self._reader, self._writer_by_id = unroll(reader, recursion_depth), writer_by_id
        self.type = self._reader.type
        self._root = new_column(self.type)
        self._steps: dict[SchemaId, Step] = {}

    def decode(self, records: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
        try:
            values, errors = decode_records(records, self._root, self.type, self._step)
        except OverflowError:
            raise BadDataError(TOO_LARGE) from None
        return _with_distinct_keys(values), errors

    def _step(self, schema_id: SchemaId) -> Step:
        if schema_id not in self._steps:
            try:
                writer = self._writer_by_id(schema_id)
                self._steps[schema_id] = kernel.Record(cache(partial(self._message, schema_id, writer)))
            except NotFoundError:
                return kernel.Record(partial(_refuse, f"the registry has no schema with the id {schema_id}"))
            except OptionError as error:
                self._steps[schema_id] = kernel.Record(partial(_refuse, f"schema {schema_id}: {error}"))
        return self._steps[schema_id]

    def _message(self, schema_id: SchemaId, file: FileDescriptor, indexes: tuple[int, ...]) -> kernel.Message:
        try:
            writer, reader = message_at(file, indexes), self._reader.descriptor
        except OptionError as error:
            raise BadRecordError("", f"schema {schema_id}: {error}") from None
        if local_name(writer) != local_name(reader):
            problem = f"the writer's message {writer.full_name} can't be read as {reader.full_name}"
            raise BadRecordError("", f"{problem}; the format protobuf:{local_name(writer)} reads it")
        return kernel.Message("", self._root, DELIMITED, _slots(self._reader, writer, self._root, ""))


def is_safe_to_parse(message: Descriptor, record: bytes) -> bool:
    """Tells whether Google's parser may have a framed record: it gives each empty item the room of all its fields."""
    files = [message.file, *imported_files(message.file)]
    messages = [each for file in files for each in file.message_types_by_name.values()]
    for each in messages:
        messages += each.nested_types
    if len(record) // 2 * max(len(each.fields) for each in messages) <= _FEW_FIELDS:
        return True
    if any(each.full_name == "google.protobuf.Any" for each in messages):
        return False  # its JSON unpacks bytes that our decoder does not look into
    return not ProtobufDecoder(message, lambda _: message.file).decode(pa.array([record]))[1][0].is_valid


def _refuse(problem: str, indexes: tuple[int, ...]) -> kernel.Message:
    raise BadRecordError("", problem)


def _slots(message: Field, writer: Descriptor | None, column: Column, path: str) -> dict[int, Slot]:
    slots, oneofs = {}, dict[str, int]()
    columns = [column] if message.kind == "wrapper" else column.children
    for field, child in zip(message.fields, columns, strict=True):
        declared = field.descriptor
        # A field that the writer lacks may still be there: programs pass on what they don't know.
        written = writer.fields_by_number.get(declared.number, declared) if writer else declared
        where = join(path, field.name) if message.kind == "message" else path
        slot = slots[declared.number] = _slot(field, written, child, where)
        slot.cost, slot.is_required = null_size(field.type), declared.is_required
        if oneof := declared.containing_oneof:
            slot.oneof = oneofs.setdefault(oneof.name, len(oneofs) + 1) if len(oneof.fields) > 1 else 0
            if writer and declared.number in writer.fields_by_number:
                slot.written_oneof = written.containing_oneof.index + 1 if written.containing_oneof else -written.number
        slot.was_repeated = written.is_repeated and not declared.is_repeated
        has_default = message.kind != "message" or (declared.has_default_value and not oneof)
        slot.is_nullable = declared.has_presence and not has_default
    return slots


def _slot(field: Field, written: FieldDescriptor, column: Column, path: str) -> Slot:
    if not field.is_repeated:
        return _item(field, written, column, path)
    item = _item(field, written, column.children[0], path)
    item.cost = null_size(field.item_type)
    return kernel.Repeated(path, column, item)


def _item(field: Field, written: FieldDescriptor, column: Column, path: str) -> Slot:
    declared = field.descriptor
    if field.kind == "cut":
        return Slot(path, column, TOO_DEEP)
    pairs = [(declared, written)]
    if field.kind == "entry" and written.message_type:  # an entry may leave its key out, and a key can't be null
        key = field.fields[0].descriptor
        pairs.append((key, written.message_type.fields_by_number.get(key.number, key)))
    for wanted, given in pairs:
        if not _can_read(wanted, given):
            return Slot(path, column, f"the writer's {_described(given)} can't be read as {_described(wanted)}")
    if field.kind == "json":
        return kernel.Converted(path, column, partial(as_json, declared.message_type))
    if field.kind in TIME_BOUNDS:
        parts: dict[int, Slot] = {
            number: kernel.Number(path, None, 0, size, True, False, bounds, 0)
            for number, size, bounds in zip((1, 2), (64, 32), TIME_BOUNDS[field.kind], strict=True)
        }
        return kernel.Time(path, column, wire_of(declared), parts)
    if field.kind not in SCALARS:
        return kernel.Message(path, column, wire_of(declared), _slots(field, written.message_type, column, path))
    if field.kind in ("string", "bytes"):
        text = b"" if field.is_repeated else declared.default_value
        return kernel.Bytes(path, column, field.kind == "string", text.encode() if isinstance(text, str) else text)
    return _number(field, written, column, path)


def _number(field: Field, written: FieldDescriptor, column: Column, path: str) -> Slot:
    meant, default = SCALARS[type_name(written)], 0 if field.is_repeated else field.descriptor.default_value
    if meant.family == "real":
        default = int.from_bytes(struct.pack("<f" if meant.size == 32 else "<d", default), "little")
    form = (meant.wire, meant.size, meant.is_signed, meant.family == "zigzag", SCALARS[field.kind].bounds, default)
    if field.kind != "enum":
        return kernel.Number(path, column, *form)
    symbol = kernel.Symbol(path, column, *form)
    symbol.names = _names(field.descriptor.enum_type)
    return symbol


@lru_cache(maxsize=256)
def _names(enum: EnumDescriptor) -> dict[int, bytes]:
    """All the fields of an enum share this. Of several names for one number, the first counts."""
    return {value.number: value.name.encode() for value in reversed(enum.values)}


def _can_read(reader: FieldDescriptor, writer: FieldDescriptor) -> bool:
    """Follows the changes that Protobuf's language guide calls compatible."""
    if wire_of(reader) != wire_of(writer):
        return False
    names = {type_name(reader), type_name(writer)}
    if names == {"string", "message"} or len({SCALARS[name].family for name in names if name in SCALARS}) > 1:
        return False
    return reader.is_repeated or not writer.is_repeated or wire_of(reader) == DELIMITED


def _described(field: FieldDescriptor) -> str:
    return "repeated " * bool(field.is_repeated) + type_name(field)


def _with_distinct_keys(array: pa.Array) -> pa.Array:
    """Keeps a key's last entry in each map, as Protobuf says. It returns the array itself if no key repeats."""
    kind = array.type
    if not kind.num_fields or not len(array):
        return array
    is_struct = pa.types.is_struct(kind)
    given = [array.field(index) for index in range(kind.num_fields)] if is_struct else [array.values]
    children, buffers = list(map(_with_distinct_keys, given)), None
    if pa.types.is_map(kind) and len(entries := children[0]):
        offsets = array.offsets.to_numpy()
        keys = entries.field(0).dictionary_encode().indices.to_numpy()
        pairs = np.repeat(np.arange(len(array)), np.diff(offsets)) * len(keys) + keys
        kept = np.sort(len(pairs) - 1 - np.unique(pairs[::-1], return_index=True)[1])
        if len(kept) < len(pairs):
            children = [entries.take(kept)]
            buffers = [array.buffers()[0], pa.py_buffer(np.searchsorted(kept, offsets).astype(np.int32))]
    if all(new is old for new, old in zip(children, given, strict=True)):
        return array
    return pa.Array.from_buffers(kind, len(array), buffers or array.buffers()[: kind.num_buffers], children=children)
