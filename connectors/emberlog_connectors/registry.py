"""The connectors' use of the schema registry."""

import json
from functools import cache
from typing import Any, NamedTuple

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient, ResolvedSchema


@cache
def registry_client(connection: Connection) -> RegistryClient:
    """One for each worker process, so that schemas are fetched once and not by every task."""
    return RegistryClient(connection)


class StoredSchema(NamedTuple):
    type: str
    document: Any  # parsed JSON; None for a type that is not JSON
    references: dict[str, Any]  # of a JSON Schema, parsed, by name. An Avro schema has them inlined
    resolved: ResolvedSchema  # the texts (Protobuf's serialized), the metadata and the rule set


@cache
def stored_schema(connection: Connection, schema_id: int | str, subject: str | None = None) -> StoredSchema:
    """Takes an id or a GUID. The subject of the record says which context an id belongs to."""
    found = registry_client(connection).resolve(schema_id, subject, serialized=True)
    kind = found.schema_type
    references = {name: json.loads(text) for name, text in found.referenced.items()} if kind == "JSON" else {}
    return StoredSchema(kind, found.schema if kind in ("AVRO", "JSON") else None, references, found)


def value_subject(topic: str) -> str:
    return f"{topic}-value"
