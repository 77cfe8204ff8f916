"""Looks up what a framed record was written with. A schema that can't be used raises OptionError."""

from typing import TYPE_CHECKING

from emberlog_common.kafka.connection import Connection
from emberlog_connectors.errors import OptionError
from emberlog_connectors.framed.frames import SchemaId, frame_size
from emberlog_connectors.registry import StoredSchema, stored_schema
from emberlog_registry.errors import InvalidSchemaError

if TYPE_CHECKING:
    from google.protobuf.descriptor import FileDescriptor

_LANGUAGES = {"AVRO": "Avro", "JSON": "JSON Schema", "PROTOBUF": "Protobuf"}


def writer_schema(connection: Connection, schema_id: SchemaId, expected: str | None = None) -> StoredSchema:
    try:
        stored = stored_schema(connection, schema_id)
    except InvalidSchemaError as error:
        raise OptionError(str(error)) from None
    if expected not in (None, stored.type):
        raise OptionError(f"it is {_LANGUAGES.get(stored.type, stored.type)}, not {_LANGUAGES[expected or '']}")
    return stored


def writer_file(connection: Connection, schema_id: SchemaId) -> "FileDescriptor":
    from emberlog_connectors.protobuf.files import parse_file

    resolved = writer_schema(connection, schema_id, "PROTOBUF").resolved
    return parse_file(resolved.text, resolved.referenced)


def written_message(connection: Connection, schema_id: SchemaId, record: bytes) -> tuple[str | None, int]:
    """Returns the full name of the record's message if it is Protobuf, and the size of its whole frame."""
    if writer_schema(connection, schema_id).type != "PROTOBUF":
        return None, frame_size(record)
    from emberlog_connectors.protobuf.files import message_at, read_indexes

    indexes, size = read_indexes(record)
    return message_at(writer_file(connection, schema_id), indexes).full_name, size
