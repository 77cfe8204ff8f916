"""The connectors' use of the schema registry."""

import json
from functools import cache
from typing import Any, NamedTuple

from emberlog_common.kafka.connection import Connection
from emberlog_registry.client import RegistryClient


@cache
def registry_client(connection: Connection) -> RegistryClient:
    """One for each worker process, so that schemas are fetched once and not by every task."""
    return RegistryClient(connection)


class StoredSchema(NamedTuple):
    type: str
    document: Any  # parsed JSON; None for a type that is not JSON
    references: dict[str, Any]  # by name, with their own references. An Avro schema has them inlined


@cache
def stored_schema(connection: Connection, schema_id: int) -> StoredSchema:
    registry = registry_client(connection)
    source = registry.source_by_id(schema_id)
    references: dict[str, Any] = {}
    for reference in source.references if source.type == "JSON" else ():
        inner = stored_schema(connection, registry.version(reference.subject, reference.version).id)
        references |= inner.references | {reference.name: inner.document}
    return StoredSchema(source.type, json.loads(source.text) if source.type in ("AVRO", "JSON") else None, references)


def value_subject(topic: str) -> str:
    return f"{topic}-value"
