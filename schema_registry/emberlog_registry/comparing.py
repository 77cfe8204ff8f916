"""Schemas as lines of text, for a person to read and to compare."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from emberlog_registry.client import ResolvedSchema
from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.files import read_schema
from emberlog_registry.formats import protobuf
from emberlog_registry.formats.protobuf_text import to_text


def text_lines(text: str) -> list[str]:
    try:
        return _indented(json.loads(text))
    except ValueError:  # Protobuf, or a type that only another registry knows
        return text.splitlines()


def all_lines(schema: ResolvedSchema) -> list[str]:
    """Returns all that makes the schema a version of its own."""
    return text_lines(schema.text) + attached_lines(schema)


def attached_lines(schema: ResolvedSchema) -> list[str]:
    """Returns the references, the metadata and the rules."""
    lines = [f"reference {one.name}: {one.subject} version {one.version}" for one in schema.source.references]
    for name, text in sorted(schema.referenced.items()) if schema.schema_type != "AVRO" else ():  # Avro's are inlined
        lines += [f"referenced as {name}:", *text_lines(text)]
    fields = schema.source.fields()
    return lines + [
        line for name in ("metadata", "ruleSet") if name in fields for line in (f"{name}:", *_indented(fields[name]))
    ]


def with_file(old: ResolvedSchema, path: Path) -> ResolvedSchema:
    """Returns the old schema with the file's text, so that a comparison shows only what the file can change."""
    new = read_schema(path)
    if new.type != old.schema_type:
        return ResolvedSchema(new, {})
    text = new.text
    if new.type == "PROTOBUF":
        with suppress(InvalidSchemaError):  # a file with a new import, or a mistake, is shown in its own layout
            text = to_text(protobuf.parse(text, old.referenced))
    return ResolvedSchema(replace(old.source, text=text), old.referenced)


def _indented(document: Any) -> list[str]:
    return json.dumps(document, indent=2, ensure_ascii=False).split("\n")
