"""Reads a record's bytes into the *message* that confluent-kafka would give a rule, and walks a message's fields.

An App's own records won't do: they have the App's schema, which may lack a field that the record's rules read.
"""

import io
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import fastavro
from confluent_kafka.schema_registry.common import avro, json_schema
from confluent_kafka.schema_registry.common import protobuf as confluent_protobuf
from confluent_kafka.schema_registry.serde import FieldTransformer, SchemaId
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from referencing import Registry, Resource

from emberlog_registry.client import ResolvedSchema
from emberlog_registry.formats import protobuf

Reader = Callable[[bytes], Any]  # takes what follows the schema's id


class Fields(NamedTuple):
    walk: FieldTransformer
    tags: dict[str, set[str]] | None = None  # by full name, where the walk doesn't find them itself


def reader_of(ruling: ResolvedSchema, written: ResolvedSchema) -> Reader:
    if ruling.schema_type != written.schema_type:
        raise ValueError(f"it is {ruling.schema_type}, and the record is {written.schema_type}")
    if ruling.schema_type == "JSON":
        return json.loads
    if ruling.schema_type == "PROTOBUF":
        return _protobuf_reader(ruling, written)
    writer = fastavro.parse_schema(written.schema)
    reader = None if ruling is written else fastavro.parse_schema(ruling.schema)
    return lambda body: fastavro.schemaless_reader(io.BytesIO(body), writer, reader)


def fields_of(schema: ResolvedSchema) -> Fields:
    if schema.schema_type == "PROTOBUF":
        return Fields(lambda rule, visit, item: confluent_protobuf.transform(rule, item.DESCRIPTOR, item, visit))
    if schema.schema_type == "AVRO":
        parsed = fastavro.parse_schema(schema.schema)
        whole = fastavro.schema.expand_schema(parsed)
        return Fields(lambda rule, visit, item: avro.transform(rule, whole, item, visit), avro.get_inline_tags(parsed))
    root = schema.schema
    # This registry has no way to fetch, so a `$ref` finds the schema's references and nothing else.
    known = Registry[Any]().with_resources((name, _resource(json.loads(t))) for name, t in schema.referenced.items())
    resolver = known.resolver_with_root(_resource(root))
    return Fields(lambda rule, visit, item: json_schema.transform(rule, root, known, resolver, "$", item, visit))


def _resource(document: Any) -> Resource[Any]:
    return Resource.from_contents(document, default_specification=json_schema.DEFAULT_SPEC)


def _protobuf_reader(ruling: ResolvedSchema, written: ResolvedSchema) -> Reader:
    file, pool = protobuf.parse(written.text, written.referenced), protobuf.parse(ruling.text, ruling.referenced).pool
    top = FileDescriptorProto.FromString(file.serialized_pb).message_type

    def read(body: bytes) -> Any:
        stream = SchemaId("PROTOBUF").from_bytes(io.BytesIO(body))
        return stream

    return read
