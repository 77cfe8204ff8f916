"""The connectors' use of the schema registry."""

import json
from functools import cache
from typing import Any, NamedTuple

from emberlog_common.kafka.client.config import pinned
from emberlog_registry.client import RegistryClient

_client = cache(RegistryClient)


def registry_client(url: str) -> RegistryClient:
    """One for each worker process, so that schemas are fetched once and not by every task."""
    return _client(pinned(url))


class StoredSchema(NamedTuple):
    type: str
    document: Any  # parsed JSON; None for a type that is not JSON
    references: dict[str, Any]  # by name, with their own references. An Avro schema has them inlined


@cache
def stored_schema(url: str, schema_id: int) -> StoredSchema:
    registry = registry_client(url)
    source = registry.source_by_id(schema_id)
    references: dict[str, Any] = {}
    for reference in source.references if source.type == "JSON" else ():
        inner = stored_schema(url, registry.version(reference.subject, reference.version).id)
        references |= inner.references | {reference.name: inner.document}
    return StoredSchema(source.type, json.loads(source.text) if source.type in ("AVRO", "JSON") else None, references)


def value_subject(topic: str) -> str:
    return f"{topic}-value"
