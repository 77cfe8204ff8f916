"""Turns framed records into JSON, each in the shape of the schema that it was written with, and lines of JSON back."""

import base64
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
import pyarrow as pa

from emberlog.admin.client import CommandError
from emberlog.records.sender import InputLine
from emberlog_common.defaults import INTERACTIVE_PATIENCE
from emberlog_common.kafka.connection import Connection
from emberlog_common.text import json_bytes
from emberlog_connectors.avro import AvroError
from emberlog_connectors.errors import BadDataError, OptionError
from emberlog_connectors.formats import Decoder, Format
from emberlog_connectors.formats.codecs import unframed_decoder
from emberlog_connectors.formats.shape import ValueShape
from emberlog_connectors.formats.writers import writer_file, writer_schema, written_message
from emberlog_connectors.framed.frames import UNFRAMED, Headers, SchemaId, frame_size, schema_id_of, with_frame
from emberlog_connectors.personal.records import seal_records
from emberlog_connectors.protobuf.decoder import is_safe_to_parse
from emberlog_connectors.protobuf.files import as_document, from_json, write_indexes
from emberlog_connectors.transforms import refuse_transforms
from emberlog_registry.client import NotFoundError, RegistryClient

Decoded = tuple[Any, str | None]

_NOT_ASCII = re.compile(r"[^ -~]+")
_EXACT_READER = msgspec.json.Decoder(float_hook=Decimal)
_EXACT_WRITER = msgspec.json.Encoder(decimal_format="number")


class RecordDecoder:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._codec, self._kind = cache(self._new_codec), cache(self._find_kind)
        self._shape = cache(lambda schema_id: Format().of_id(schema_id, connection).shape())
        with RegistryClient(connection, INTERACTIVE_PATIENCE) as registry:
            self.subjects = frozenset(registry.subjects())

    def decode(self, records: Sequence[bytes | None]) -> list[Decoded]:
        """A record that can't be decoded comes back as it is, with the reason."""
        by_id: dict[SchemaId | None, dict[int, bytes]] = {}
        for index, data in enumerate(records):
            if data is not None:
                by_id.setdefault(schema_id_of(data), {})[index] = data
        decoded: list[Decoded] = [(None, None)] * len(records)
        for schema_id, some in by_id.items():
            for index, (value, problem) in zip(some, self._decode(schema_id, list(some.values())), strict=True):
                decoded[index] = (json_bytes(some[index]) if problem else value), problem
        return decoded

    def framed_key(self, topic: str, key: bytes | None, headers: Headers) -> bytes | None:
        """Plain keys, such as numbers, may look framed. So a key counts only with a header or a key schema."""
        framed = with_frame("key", key, headers)
        return framed if framed is not key or f"{topic}-key" in self.subjects else None

    def columns(self, records: Sequence[bytes | None]) -> Iterator[tuple[list[int], pa.Array]]:
        """Yields the places of the records that have one schema, and their values as Arrow."""
        places: dict[tuple[SchemaId, str | None], list[int]] = {}
        for index, data in enumerate(records):
            if data and (schema_id := schema_id_of(data)) is not None and (kind := self._kind(schema_id)):
                with suppress(OptionError):
                    message = written_message(self._connection, schema_id, data)[0] if kind == "PROTOBUF" else None
                    places.setdefault((schema_id, message), []).append(index)
        for codec, some in places.items():
            with suppress(AvroError, OptionError):
                yield some, self._codec(*codec)[1].decode(pa.array([records[at] for at in some], pa.binary()))[0]

    def avro_shape(self, data: bytes) -> ValueShape | None:
        schema_id = schema_id_of(data) or 0
        return self._shape(schema_id) if self._kind(schema_id) == "AVRO" else None

    def as_text(self, data: bytes, decoded: Any) -> str:
        """Returns a decoded record as JSON text. JSON with no personal field is given as stored, with every digit."""
        schema_id = schema_id_of(data) or 0
        is_json = writer_schema(self._connection, schema_id).type == "JSON"
        json_shape = self._codec(schema_id, None)[0] if is_json else None
        if json_shape is None or json_shape.holds_personal:
            return json.dumps(decoded, ensure_ascii=False)
        return data[frame_size(data) :].decode(errors="backslashreplace")

    def as_line(self, data: bytes, decoded: Any) -> str:
        """Returns that text on one line, in ASCII."""
        line = msgspec.json.format(self.as_text(data, decoded), indent=0)
        return _NOT_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], line)

    def _decode(self, schema_id: SchemaId | None, records: list[bytes], message: str | None = None) -> list[Decoded]:
        if schema_id is None:
            return [(None, UNFRAMED)] * len(records)
        try:
            if message is None and writer_schema(self._connection, schema_id).type == "PROTOBUF":
                return [self._protobuf(schema_id, data) for data in records]
            json_shape, decoder = self._codec(schema_id, message)
            values, errors = decoder.decode(pa.array(records, pa.binary()))
        except (AvroError, OptionError, NotFoundError) as error:
            return [(None, str(error))] * len(records)
        rows = zip(records, values, errors.to_pylist(), strict=True)
        return [(None, error) if error else _shown(json_shape, data, value) for data, value, error in rows]

    def _protobuf(self, schema_id: SchemaId, data: bytes) -> Decoded:
        """Gives Protobuf's own JSON. Where that has no form, as for an Any of an unknown type, it gives the columns."""
        try:
            name, size = written_message(self._connection, schema_id, data)
        except OptionError as error:
            return None, f"schema {schema_id}: {error}"
        with suppress(ValueError, OptionError):
            message = writer_file(self._connection, schema_id).pool.FindMessageTypeByName(name or "")
            if is_safe_to_parse(message, data):
                return as_document(message, [data[size:]]), None
        return self._decode(schema_id, [data], name)[0]

    def _find_kind(self, schema_id: SchemaId) -> str | None:
        try:
            return writer_schema(self._connection, schema_id).type
        except (OptionError, NotFoundError):
            return None

    def _new_codec(self, schema_id: SchemaId, message: str | None) -> tuple[ValueShape | None, Decoder]:
        format = Format(record_name=message).of_id(schema_id, self._connection)
        return format.shape() if format.kind == "json-schema" else None, format.decoder(self._connection)


def _shown(json_shape: ValueShape | None, data: bytes, value: pa.Scalar) -> Decoded:
    try:
        if json_shape is None:
            return _to_json(value), None
        return _revealed(json_shape, json.loads(data[frame_size(data) :]), _to_json(value)), None
    except (OverflowError, ValueError) as error:  # a date beyond Python's range
        return None, str(error)


def _revealed(shape: ValueShape, stored: Any, decoded: Any) -> Any:
    """Returns the stored JSON with its personal fields decoded. It keeps the properties that no column holds."""
    if shape.personal:
        return decoded
    if not shape.holds_personal or stored is None:
        return stored
    if shape.fields:
        present = shape.fields.keys() & stored.keys()
        return stored | {name: _revealed(shape.fields[name], stored[name], decoded[name]) for name in present}
    if isinstance(stored, dict):
        return {key: _revealed(shape.children[0], item, decoded[key]) for key, item in stored.items()}
    return [_revealed(shape.children[0], *pair) for pair in zip(stored, decoded, strict=True)]


def _to_json(scalar: pa.Scalar) -> Any:
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(scalar.type):
        return {name: _to_json(field) for name, field in scalar.items()}
    if pa.types.is_map(scalar.type):
        return {entry[0].as_py(): _to_json(entry[1]) for entry in scalar.values}
    if pa.types.is_list(scalar.type):
        return [_to_json(item) for item in scalar.values]
    match value := scalar.as_py():
        case bytes():
            return {"base64": base64.b64encode(value).decode()}
        case date():
            return value.isoformat()
        case timedelta():
            return f"{Decimal(scalar.value).scaleb(-6):f}s"
        case Decimal():
            return f"{value:f}"
        case float() if not math.isfinite(value):
            return json.dumps(value)  # NaN, Infinity or -Infinity, which is how they are read
        case float() if pa.types.is_float32(scalar.type):
            return float(scalar.cast(pa.string()).as_py())  # the shortest digits that give these 32 bits
    return value


def encode_lines(
    batches: Iterator[list[InputLine]], connection: Connection, topic: str, subject: str, message: str | None = None
) -> Iterator[list[InputLine]]:
    """Values get the subject's latest schema. Keys stay text unless the topic has a key schema."""
    values = _Encoder.of_subject(subject, connection, message)
    if values is None:
        raise CommandError(f"there is no schema to encode with: emberlog schema register {subject} FILE")
    keys = _Encoder.of_subject(f"{topic}-key", connection)

    def encoded() -> Iterator[list[InputLine]]:
        for lines in filter(None, batches):
            given = [line.key for line in lines]
            new_keys, key_problem = keys.encode(given) if keys else (given, None)
            new_values, value_problem = values.encode([line.value for line in lines])
            good = [InputLine(line.number, *pair) for line, *pair in zip(lines, new_keys, new_values, strict=False)]
            yield good
            if len(good) < len(lines):
                problem = value_problem if len(good) == len(new_values) else f"key: {key_problem}"
                raise CommandError(f"line {lines[len(good)].number} does not fit the schema: {problem}")

    return encoded()


class _Encoder:
    def __init__(self, format: Format, connection: Connection) -> None:
        self._format, self._connection, self._shape = format, connection, format.shape()
        self._reader, self._encoder = unframed_decoder(format, self._shape, closed=True), format.encoder(connection)

    @classmethod
    def of_subject(cls, subject: str, connection: Connection, message: str | None = None) -> "_Encoder | None":
        try:
            with RegistryClient(connection, INTERACTIVE_PATIENCE) as registry:
                schema_id = registry.latest(subject).id
        except NotFoundError:
            return None
        refuse_transforms(connection, subject)
        format = Format(record_name=message).of_id(schema_id, connection)
        if message and format.kind != "protobuf":
            raise CommandError(f"only Protobuf has messages to choose from, and {subject} holds {format.kind}")
        return (_ProtobufEncoder if format.kind == "protobuf" else cls)(format, connection)

    def encode(self, lines: list[bytes | None]) -> tuple[list[bytes | None], str | None]:
        """Returns the records up to the first line that does not fit, and what is wrong with that one."""
        try:
            return self._all(lines), None
        except (AvroError, BadDataError) as error:
            if len(lines) == 1:
                return [], str(error).removesuffix(" (row 0 of the batch)")
        head, problem = self.encode(lines[: len(lines) // 2])
        tail, problem = ([], problem) if problem else self.encode(lines[len(lines) // 2 :])
        return head + tail, problem

    def _all(self, lines: list[bytes | None]) -> list[bytes | None]:
        values, errors = self._reader.decode(pa.array(lines, pa.binary()))
        if errors.null_count < len(errors):
            raise BadDataError(errors.drop_null()[0].as_py())
        if self._format.kind == "avro":
            return list(self._encoder.encode(values).to_pylist())
        # JSON goes as it was given, with the properties that an open schema does not name.
        if self._shape.holds_personal:
            documents = [_EXACT_READER.decode(line) for line in lines if line is not None]
            sealed = map(_EXACT_WRITER.encode, seal_records(documents, self._shape, self._connection))
            lines = [None if line is None else next(sealed) for line in lines]
        frame = (self._format.schema_id or 0).to_bytes(self._format.frame_size)
        return [None if line is None else frame + line.strip() for line in lines]


class _ProtobufEncoder(_Encoder):
    """Takes Protobuf's own JSON."""

    def __init__(self, format: Format, connection: Connection) -> None:
        format.encoder(connection)  # it refuses a schema with personal fields
        self._message = format.message()
        self._frame = (format.schema_id or 0).to_bytes(format.frame_size) + write_indexes(self._message)

    def _all(self, lines: list[bytes | None]) -> list[bytes | None]:
        try:
            return [None if line is None else self._frame + from_json(self._message, line) for line in lines]
        except ValueError as error:
            raise BadDataError(str(error)) from None
