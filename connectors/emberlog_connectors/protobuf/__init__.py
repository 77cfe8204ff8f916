"""Confluent-framed Protobuf to and from Arrow. docs/reference/schemas.md has the type mapping."""
