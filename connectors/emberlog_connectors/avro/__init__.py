"""Confluent-framed Avro to and from Arrow. Schemas are parsed JSON; docs/reference/schemas.md has the type mapping."""

from emberlog_connectors.avro.decoder import AvroDecoder
from emberlog_connectors.avro.encoder import AvroEncoder
from emberlog_connectors.avro.schema import AvroError
from emberlog_connectors.avro.type_mapping import arrow_type, avro_schema

__all__ = ["AvroDecoder", "AvroEncoder", "AvroError", "arrow_type", "avro_schema"]
