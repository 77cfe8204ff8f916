"""Confluent-framed Protobuf to and from Arrow. docs/formats.md has the type mapping."""
