"""The schema types that the registry knows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.formats import avro, avro_resolution, json_inclusion, json_schema
from emberlog_registry.formats.problem import Direction


@dataclass(frozen=True)
class SchemaRules:
    parse: Callable[[Any, Mapping[str, Any]], Any]  # a document, and the referenced documents by name
    normalized: Callable[[Any], str]  # equal for all spellings of one document
    problems: Callable[[Any, Any, Direction], list[str]]  # why a parsed reader can't read a parsed writer


FORMATS = {
    "AVRO": SchemaRules(avro.parse, avro.normalized, avro_resolution.problems),
    "JSON": SchemaRules(json_schema.parse, json_schema.normalized, json_inclusion.problems),
}


def format_of(schema_type: str) -> SchemaRules:
    if schema_type not in FORMATS:
        raise InvalidSchemaError(f"the schema type {schema_type!r} is not supported: use {' or '.join(FORMATS)}")
    return FORMATS[schema_type]
