"""A `.proto` file's messages: by name, by the indexes in a frame, and as JSON."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.message_factory import GetMessageClass

from emberlog_connectors.errors import OptionError
from emberlog_connectors.framed.frames import frame_size
from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats.avro_defaults import varint
from emberlog_registry.formats.protobuf import normalized, parse

# A custom option called `personal`, or that word as a key among Confluent's parameters.
_PERSONAL = re.compile(r"""\([\w.\s]*\bpersonal\s*\)\s*=|\bkey\s*:\s*["']personal["']""")
_MAX_INDEXES = 100


def parse_file(text: str, references: Mapping[str, str]) -> FileDescriptor:
    return _parsed(text, tuple(references.items()))


@lru_cache(maxsize=256)
def _parsed(text: str, references: tuple[tuple[str, str], ...]) -> FileDescriptor:
    try:
        return parse(text, dict(references))
    except InvalidSchemaError as error:
        raise OptionError(str(error)) from None


def imported_files(file: FileDescriptor) -> list[FileDescriptor]:
    """Returns the direct and the indirect imports."""
    files = [file]
    for each in files:
        files += [imported for imported in each.dependencies if imported not in files]
    return files[1:]


@lru_cache(maxsize=256)
def refuse_personal_marks(file: FileDescriptor) -> None:
    """It looks at the parsed files, because the registry and generated classes give a schema in serialized form."""
    if any(_PERSONAL.search(normalized(each)) for each in (file, *imported_files(file))):
        raise OptionError(
            "the Protobuf schema marks a field as personal, and it would be written in plain text: "
            "personal fields need Avro or JSON Schema"
        )


def message_named(file: FileDescriptor, name: str | None) -> Descriptor:
    """The package may be left out of the name. With no name, this is the first message, as for Confluent's tools."""
    messages = list(file.message_types_by_name.values())
    for message in messages:
        if name in (None, message.full_name, local_name(message)):
            return message
        messages += [nested for nested in message.nested_types if not nested.GetOptions().map_entry]
    if not messages:
        raise OptionError("the Protobuf schema has no message")
    raise OptionError(f"the schema has no message {name}; it has {', '.join(map(local_name, messages[:20]))}")


def local_name(message: Descriptor) -> str:
    return str(message.full_name).removeprefix(f"{message.file.package}.")


def message_at(file: FileDescriptor, indexes: Sequence[int]) -> Descriptor:
    messages: Sequence[Descriptor] = list(file.message_types_by_name.values())
    for index in indexes:
        if not 0 <= index < len(messages):
            raise OptionError(f"it has no message at the indexes {list(indexes[:10])}")
        message = messages[index]
        messages = message.nested_types
    return message


def write_indexes(message: Descriptor) -> bytes:
    indexes: list[int] = []
    while outer := message.containing_type:
        indexes.insert(0, list(outer.nested_types).index(message))
        message = outer
    indexes.insert(0, list(message.file.message_types_by_name).index(message.name))
    return b"\0" if indexes == [0] else b"".join(map(varint, (len(indexes), *indexes)))


def read_indexes(record: bytes) -> tuple[tuple[int, ...], int]:
    """Returns the indexes in a record's frame, and the frame's whole size."""
    numbers: list[int] = []
    bits = shift = 0
    for place in range(frame_size(record), min(len(record), 10 * _MAX_INDEXES)):
        bits, shift = bits | (record[place] & 0x7F) << shift, shift + 7
        if record[place] < 0x80:
            numbers.append(bits >> 1 ^ -(bits & 1))
            bits = shift = 0
            if len(numbers) == numbers[0] + 1:
                return tuple(numbers[1:]) or (0,), place + 1
    raise OptionError("bad framing: the message indexes do not end")


def as_document(message: Descriptor, parts: Iterable[bytes]) -> Any:
    """Returns the merged parts in Protobuf's JSON mapping, with the schema's own field names, or raises ValueError."""
    merged = GetMessageClass(message)()
    try:
        for part in parts:
            merged.MergeFromString(part)
        return json_format.MessageToDict(
            merged,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=message.file.pool,
        )
    except (DecodeError, json_format.Error, TypeError, RecursionError) as error:
        raise ValueError(f"it is no {message.name} that JSON can hold: {str(error)[:200]}") from None


def as_json(message: Descriptor, parts: Iterable[bytes]) -> bytes:
    """Keys are sorted, because a map has no order and a replay must see the same text."""
    return json.dumps(as_document(message, parts), ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode()


def from_json(message: Descriptor, text: str | bytes) -> bytes:
    """Returns the message's bytes, with no frame, or raises ValueError."""
    try:
        parsed = json_format.Parse(text, GetMessageClass(message)(), descriptor_pool=message.file.pool)
        return bytes(parsed.SerializeToString(deterministic=True))
    except (json_format.Error, EncodeError, TypeError, RecursionError) as error:
        raise ValueError(" ".join(str(error).split())[:300]) from None
