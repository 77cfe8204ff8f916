"""The schema types that the registry knows.

A schema's text is *loaded* into a document, which is JSON for Avro and JSON Schema and stays text for Protobuf. The
document is *parsed* together with the documents that it refers to.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats import (
    avro,
    avro_resolution,
    document,
    json_inclusion,
    json_schema,
    protobuf,
    protobuf_resolution,
)
from emberlog_registry.formats.problem import Direction


@dataclass(frozen=True)
class SchemaRules:
    parse: Callable[[Any, Mapping[str, Any]], Any]  # a document, and the referenced documents by name
    normalized: Callable[[Any], str]  # equal for all spellings of one document that `stored` gives
    problems: Callable[[Any, Any, Direction], list[str]]  # why a parsed reader can't read a parsed writer
    load: Callable[[str], Any] = document.load
    check_new: Callable[[Any], None] = lambda parsed: None  # refuses what may be stored or imported, but not registered

    def stored(self, text: str, references: Mapping[str, Any], *, normalize: bool = False) -> str:
        """Returns the text to store for a schema. Raises InvalidSchemaError if the schema is not valid."""
        loaded = self.load(text)
        self.parse(loaded, references)
        return self.normalized(loaded) if normalize else document.dump(loaded)

    def formatted(self, text: str, references: Mapping[str, Any], format: str) -> str:
        """Returns the text that a request with this `format` gets. A format that the type lacks changes nothing."""
        return text


class _AvroRules(SchemaRules):
    def formatted(self, text: str, references: Mapping[str, Any], format: str) -> str:
        return document.dump(self.parse(self.load(text), references)) if format == "resolved" and references else text


class _ProtobufRules(SchemaRules):
    def stored(self, text: str, references: Mapping[str, Any], *, normalize: bool = False) -> str:
        return protobuf.stored(self.parse(text, references), references, normalize)

    def formatted(self, text: str, references: Mapping[str, Any], format: str) -> str:
        return protobuf.serialized(self.parse(text, references)) if format == "serialized" else text


FORMATS = {
    "AVRO": _AvroRules(avro.parse, avro.normalized, avro_resolution.problems, check_new=avro.check_new),
    "JSON": SchemaRules(
        json_schema.parse, json_schema.normalized, json_inclusion.problems, check_new=json_schema.check_new
    ),
    "PROTOBUF": _ProtobufRules(protobuf.parse, str, protobuf_resolution.problems, protobuf.load),
}


def format_of(schema_type: str) -> SchemaRules:
    if schema_type not in FORMATS:
        raise InvalidSchemaError(f"the schema type {schema_type!r} is not supported: use {', '.join(FORMATS)}")
    return FORMATS[schema_type]
