"""A format, and the options that describe one. It is settled on the driver, and the tasks build its codecs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec.structs import force_setattr, replace

from emberlog_connectors.errors import OptionError
from emberlog_connectors.framed.frames import ID_FRAME_SIZE, SchemaId
from emberlog_connectors.options import Options

if TYPE_CHECKING:
    import pyarrow as pa
    from google.protobuf.descriptor import Descriptor

    from emberlog_common.kafka.connection import Connection
    from emberlog_connectors.formats.shape import ValueShape

FRAMED = ("registry", "avro", "json-schema", "protobuf")
ENVELOPED = {"debezium": "registry", "debezium-json": "json"}
KINDS = (*FRAMED, "json", "csv", "string", "bytes", *ENVELOPED)
STRATEGIES = {"TopicNameStrategy": "topic", "RecordNameStrategy": "record", "TopicRecordNameStrategy": "topic-record"}
MAX_SCHEMA_LENGTH = 512 * 1024

_SCHEMA_TYPES = {"avro": "AVRO", "json-schema": "JSON", "protobuf": "PROTOBUF"}
_AVRO_ONLY = ("record", "error", "enum", "fixed", "map", "int", "long", "float", "double", "bytes")
_PROTO_TEXT = re.compile(r"(?:^|[;}]|\*/)[ \t]*message\s+\w+\s*\{", re.MULTILINE)

_APPLIES_TO = {
    "subject.name.strategy": FRAMED,
    "record.name": FRAMED,
    "recursion.depth": ("registry", "avro", "protobuf", "json"),
    "delimiter": ("csv",),
}


class Decoder(Protocol):
    type: pa.DataType

    def decode(self, records: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Returns the values and the errors, row for row. A bad record is a null with an error, unlike a tombstone."""


class Encoder(Protocol):
    def encode(self, values: pa.Array) -> pa.Array:
        """A null gives a tombstone. One value that does not fit fails the call."""


class Format(msgspec.Struct, frozen=True):
    """The kind `registry` stands for any framed format, until `resolve` has seen which.

    The kind `protobuf:NAME` is short for `protobuf` with that `record_name`, which chooses one of a file's messages.
    The kinds `debezium` and `debezium-json` are short for `registry` and `json` with `envelope`. The first has the
    envelope's schema, and the second only the row's.
    """

    kind: str = "registry"
    schema: Any = None
    part: str = "value"
    strategy: str = "topic"
    record_name: str | None = None
    recursion_depth: int | None = None
    delimiter: str = ","
    schema_id: int | None = None
    registered_under: str | None = None
    references: dict[str, Any] = {}  # the documents behind a JSON Schema's `$ref`s, or a `.proto` file's imports
    envelope: bool = False  # each value is a change to a row, in Debezium's envelope

    def __post_init__(self) -> None:
        if str(self.kind) in ENVELOPED:
            force_setattr(self, "envelope", True)
            force_setattr(self, "kind", ENVELOPED[self.kind])
        if str(self.kind).startswith("protobuf:"):
            force_setattr(self, "record_name", self.kind.removeprefix("protobuf:"))
            force_setattr(self, "kind", "protobuf")
        if self.kind not in KINDS:
            raise OptionError(f"the {self.part}'s format must be {' or '.join(KINDS)}, not {self.kind!r}")
        if self.kind in ("string", "bytes") and self.schema is not None:
            raise OptionError(f"the {self.part}'s format is {self.kind}, which takes no schema")
        if len(self.delimiter.encode(errors="replace")) != 1 or self.delimiter in '"\r\n':
            raise OptionError(f"a delimiter is one ASCII character, and no quote or line end: not {self.delimiter!r}")

    @property
    def name(self) -> str:
        """Returns the kind as an option spells it."""
        return ("debezium" if self.frame_size else "debezium-json") if self.envelope else self.kind

    @property
    def frame_size(self) -> int:
        return ID_FRAME_SIZE if self.kind in FRAMED else 0

    def resolve(self, topics: Iterable[str], connection: Connection | None) -> Format:
        """Returns this format with a checked schema: by default the registry's latest, on which all topics agree."""
        if self.kind not in FRAMED or self.schema is not None:
            return self._checked()
        found: dict[str, Format] = {}
        for topic in topics:
            subject = self.subject(topic)
            if (latest := self._latest(subject, connection)) is None:
                raise OptionError(
                    f"the topic {topic} has no schema: emberlog schema register {subject} FILE, or name its format"
                )
            found[topic] = latest
        if not found:
            raise OptionError(f"no topic matches, so there is no schema to read {self.part}s with")
        (first, resolved), *others = found.items()
        if differing := [topic for topic, other in others if other.schema != resolved.schema]:
            raise OptionError(f"the topics {first} and {differing[0]} have different schemas; read each on its own")
        return resolved

    def register(self, topic: str, connection: Connection | None) -> Format:
        """Returns this format with its schema's id. The registry refuses a schema that is not compatible."""
        if self.kind not in FRAMED:
            return self
        from emberlog_connectors.registry import registry_client

        checked, registry = self._checked(), registry_client(self.with_registry(connection))
        subject = checked.subject(topic)
        if subject == self.registered_under:
            return self
        text = checked.schema if checked.kind == "protobuf" else json.dumps(checked.schema)
        references = registry.source_by_id(self.schema_id).references if self.references and self.schema_id else ()
        schema_id = registry.register(subject, text, _SCHEMA_TYPES[checked.kind], references)
        return replace(checked, schema_id=schema_id, registered_under=subject)

    def for_writing(self, topic: str, kind: pa.DataType, connection: Connection | None) -> Format:
        """Readies this format to encode with its own schema, else the subject's latest, else one made from `kind`."""
        if self.envelope:
            raise OptionError("Debezium's envelope is read, and only a CaptureSource writes it: choose another format")
        if self.kind in ("json", "csv") and self.schema is None:
            return self
        if self.kind not in FRAMED:
            return self._checked()
        from emberlog_connectors.transforms import refuse_transforms

        refuse_transforms(self.with_registry(connection), self.subject(topic))
        if self.schema is not None:
            return self.register(topic, connection)
        if latest := self._latest(self.subject(topic), connection):
            return latest
        from emberlog_connectors.avro import avro_schema
        from emberlog_connectors.formats.json_schema import json_schema

        name = self.record_name or self.part.title()
        if self.kind == "protobuf":
            from emberlog_connectors.protobuf.casts import proto_schema

            return replace(self, schema=proto_schema(kind, name)).register(topic, connection)
        if self.kind == "json-schema":
            return replace(self, schema=json_schema(kind) | {"title": name}).register(topic, connection)
        return replace(self, kind="avro", schema=avro_schema(kind, name)).register(topic, connection)

    def subject(self, topic: str) -> str:
        if self.strategy == "topic":
            return f"{topic}-{self.part}"
        given = self if self.schema is None else self._checked()
        is_proto = given.kind == "protobuf" and given.schema is not None
        name = given.message().full_name if is_proto else self.record_name or _name_of(given.schema)
        if not name:
            raise OptionError(f"this subject name strategy needs {self.part}.record.name, or a schema with a name")
        return name if self.strategy == "record" else f"{topic}-{name}"

    def message(self) -> Descriptor:
        """Returns the message that a Protobuf format with a schema reads and writes."""
        from emberlog_connectors.protobuf.files import message_named, parse_file

        if not isinstance(self.schema, str):
            raise OptionError(f"the {self.part}'s format is protobuf, so its schema must be the text of a .proto file")
        return message_named(parse_file(self.schema, self.references), self.record_name)

    def shape(self) -> ValueShape:
        from emberlog_connectors.formats.codecs import shape_of

        return shape_of(self)

    def arrow_type(self) -> pa.DataType:
        return self.shape().type

    def decoder(self, connection: Connection | None = None, directory: Path | None = None) -> Decoder:
        """Personal fields' keys come from the data directory, or else the broker. One thread at a time may use it."""
        from emberlog_connectors.formats.codecs import decoder

        return decoder(self, connection, directory or connection)

    def encoder(self, connection: Connection | None = None, directory: Path | None = None) -> Encoder:
        from emberlog_connectors.formats.codecs import encoder

        return encoder(self, directory or connection)

    def with_registry(self, connection: Connection | None) -> Connection:
        """Returns the connection, or refuses one that names no registry."""
        if not connection or not connection.registry_url:
            raise OptionError(f"the {self.part}'s format needs a registry: set schema.registry.url")
        return connection

    def _checked(self) -> Format:
        schema = _parsed(self.schema, self.part) if isinstance(self.schema, str) else self.schema
        kind = self.kind
        if kind == "registry" and is_protobuf(schema):
            kind = "protobuf"
        elif kind == "registry":
            kind = "avro" if is_avro(schema) else "json-schema"
        checked = replace(self, kind=kind, schema=schema)
        checked.shape()
        return checked

    def _latest(self, subject: str, connection: Connection | None) -> Format | None:
        from emberlog_connectors.registry import registry_client
        from emberlog_registry.client import NotFoundError

        connection = self.with_registry(connection)
        try:
            schema_id = registry_client(connection).latest(subject).id
        except NotFoundError:
            return None
        found = self.of_id(schema_id, connection)
        if self.kind not in ("registry", found.kind):
            raise OptionError(f"the subject {subject} holds {found.kind}, and the {self.part}'s format is {self.kind}")
        return replace(found, registered_under=subject)

    def of_id(self, schema_id: SchemaId, connection: Connection) -> Format:
        from emberlog_connectors.registry import stored_schema

        stored = stored_schema(connection, schema_id)
        kind = next((kind for kind, name in _SCHEMA_TYPES.items() if name == stored.type), None)
        if kind is None:
            raise OptionError(f"schema {schema_id} is {stored.type}, which is not Avro, JSON Schema or Protobuf")
        found = replace(self, kind=kind, schema_id=schema_id if isinstance(schema_id, int) else None)
        if kind == "protobuf":
            found = replace(found, schema=stored.resolved.text, references=dict(stored.resolved.referenced))
        else:
            found = replace(found, schema=stored.document, references=stored.references)
        found.shape()
        return found


def is_protobuf(schema: Any) -> bool:
    is_text = isinstance(schema, str) and not schema.lstrip().startswith(("{", "[", '"'))
    return is_text and bool(_PROTO_TEXT.search(schema))


def is_avro(schema: Any) -> bool:
    """Tells Avro from JSON Schema. The few documents that are both, such as {"type": "string"}, count as Avro."""
    if not isinstance(schema, dict):
        return not isinstance(schema, bool)
    if "$schema" in schema:
        return False
    if schema.get("type") == "array":
        return "items" in schema and is_avro(schema["items"])
    return schema.get("type") in _AVRO_ONLY or "logicalType" in schema or schema == {"type": "string"}


def _parsed(text: str, part: str) -> Any:
    """Text that is not JSON stays text: Spark's DDL, or the name of an Avro primitive."""
    if len(text) > MAX_SCHEMA_LENGTH:
        raise OptionError(f"the {part}'s schema is longer than {MAX_SCHEMA_LENGTH:,} characters")
    if not text.lstrip().startswith(("{", "[", '"')):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise OptionError(f"the {part}'s schema is not JSON: {error}") from None


def _name_of(schema: Any) -> str | None:
    """Names a record as Confluent's serializers do: by Avro's full name, or by JSON Schema's title."""
    if not isinstance(schema, dict):
        return None
    name, namespace = schema.get("name") or schema.get("title"), schema.get("namespace")
    return f"{namespace}.{name}" if name and namespace and "." not in name else name


def read_format(options: Options, part: str) -> Format | None:
    """Reads the format of the part "key" or "value". Returns None if no option is about that part."""
    prefix, _, message = (options.text(f"{part}.format") or "").strip().partition(":")
    names_message = bool(message) and prefix.lower() == "protobuf"
    kind = "protobuf" if names_message else options.choice(f"{part}.format", {kind: kind for kind in KINDS}, None)
    schema = options.text(f"{part}.schema")
    given = [name for name in _APPLIES_TO if options.text(f"{part}.{name}") is not None]
    if kind is None and schema is None and not given:
        return None
    for name in given:
        if (kind or "registry") not in _APPLIES_TO[name]:
            raise OptionError(f"{part}.{name} needs {part}.format to be {' or '.join(_APPLIES_TO[name])}")
    delimiter = options.text(f"{part}.delimiter")
    return Format(
        kind or "registry",
        schema,
        part=part,
        strategy=options.choice(f"{part}.subject.name.strategy", STRATEGIES, "topic"),
        record_name=message or options.text(f"{part}.record.name"),
        recursion_depth=options.number(f"{part}.recursion.depth", None, least=0),
        delimiter="," if delimiter is None else delimiter,
    )
