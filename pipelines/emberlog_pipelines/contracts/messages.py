"""Reads a record's bytes into the *message* that confluent-kafka would give a rule, and walks a message's fields.

An App's own records won't do: they have the App's schema, which may lack a field that the record's rules read.
"""

import io
import json
from collections.abc import Callable
from functools import cache
from typing import Any

import fastavro
from confluent_kafka.schema_registry.common import avro, json_schema
from confluent_kafka.schema_registry.common import protobuf as confluent_protobuf
from confluent_kafka.schema_registry.serde import FieldContext, FieldTransform, FieldTransformer, FieldType, RuleContext
from google.protobuf.message_factory import GetMessageClass
from referencing import Registry, Resource

from emberlog_connectors.avro.plain import for_fastavro
from emberlog_connectors.framed.frames import frame_size
from emberlog_connectors.protobuf.files import local_name, message_at, message_named, parse_file, read_indexes
from emberlog_registry.client import ResolvedSchema

Reader = Callable[[bytes], Any]


def reader_of(ruling: ResolvedSchema, written: ResolvedSchema) -> Reader:
    """The schemas are parsed at the first record, so that a fault in them is that record's error and not the job's."""
    made = cache(lambda: _reader(ruling, written))
    return lambda value: made()(value)


def _reader(ruling: ResolvedSchema, written: ResolvedSchema) -> Reader:
    if ruling.schema_type != written.schema_type:
        raise ValueError(f"it is {ruling.schema_type}, and the record is {written.schema_type}")
    if ruling.schema_type == "JSON":
        return lambda value: json.loads(value[frame_size(value) :])
    if ruling.schema_type == "PROTOBUF":
        return _protobuf_reader(ruling, written)
    writer = for_fastavro(written.schema)
    reader = None if ruling.text == written.text else for_fastavro(ruling.schema)
    return lambda value: fastavro.schemaless_reader(io.BytesIO(value[frame_size(value) :]), writer, reader)


def walk_of(schema: ResolvedSchema) -> FieldTransformer:
    """Returns a function that calls `visit` with each field's value in a message."""
    if schema.schema_type == "PROTOBUF":
        return _protobuf_walk
    if schema.schema_type == "AVRO":
        return _AvroWalk(schema.schema)
    root = schema.schema
    # This registry has no way to fetch, so a `$ref` finds the schema's references and nothing else.
    known = Registry[Any]().with_resources((name, _resource(json.loads(t))) for name, t in schema.referenced.items())
    resolver = known.resolver_with_root(_resource(root))
    return lambda rule, visit, item: json_schema.transform(rule, root, known, resolver, "$", item, visit)


def _protobuf_walk(context: RuleContext, visit: FieldTransform, message: Any) -> Any:
    """confluent-kafka's own walk gives a map's values the map's type, which no rule looks at."""

    def visit_value(context: RuleContext, field: FieldContext, value: Any) -> Any:
        if field.field_type == FieldType.MAP and field.field_descriptor:
            field.field_descriptor = field.field_descriptor.message_type.fields_by_name["value"]
            field.field_type = confluent_protobuf.get_type(field.field_descriptor)
        return visit(context, field, value)

    return confluent_protobuf.transform(context, message.DESCRIPTOR, message, visit_value)


class _AvroWalk:
    """confluent-kafka's own walk passes over a record that is inside another of its type."""

    def __init__(self, schema: Any) -> None:
        self._named: dict[str, Any] = {}
        self._root = for_fastavro(schema, self._named)
        self._holders: dict[int, Any] = {}  # by a branch's id, a schema whose one field has that branch's type

    def __call__(self, context: RuleContext, visit: FieldTransform, message: Any) -> None:
        self._walk(context, visit, self._root, message)

    def _walk(self, context: RuleContext, visit: FieldTransform, schema: Any, value: Any) -> None:
        if isinstance(schema, list):
            schema = next(branch for branch in schema if self._fits(branch, value))
        if isinstance(schema, str):
            schema = self._named.get(schema, {"type": schema})
        if schema["type"] in ("record", "error"):
            for each in schema["fields"]:
                name, tags = each["name"], set(each.get("confluent:tags", ()))
                context.enter_field(value, f"{schema['name']}.{name}", name, avro.get_type(each["type"]), tags)
                self._walk(context, visit, each["type"], value[name])
                context.exit_field()
        elif schema["type"] in ("array", "map"):
            for item in value if schema["type"] == "array" else value.values():
                self._walk(context, visit, schema["items" if schema["type"] == "array" else "values"], item)
        elif field := context.current_field():
            field.field_type = avro.get_type(schema)
            visit(context, field, value)

    def _fits(self, branch: Any, value: Any) -> bool:
        if id(branch) not in self._holders:
            holder = {"type": "record", "name": "_Holder", "fields": [{"name": "value", "type": branch}]}
            self._holders[id(branch)] = for_fastavro(holder, dict(self._named))
        return fastavro.validate({"value": value}, self._holders[id(branch)], raise_errors=False)


def _resource(document: Any) -> Resource[Any]:
    return Resource.from_contents(document, default_specification=json_schema.DEFAULT_SPEC)


def _protobuf_reader(ruling: ResolvedSchema, written: ResolvedSchema) -> Reader:
    writer, reader = parse_file(written.text, written.referenced), parse_file(ruling.text, ruling.referenced)

    @cache
    def class_at(indexes: tuple[int, ...]) -> Any:
        return GetMessageClass(message_named(reader, local_name(message_at(writer, indexes))))

    def read(value: bytes) -> Any:
        indexes, size = read_indexes(value)
        return class_at(indexes).FromString(value[size:])

    return read
