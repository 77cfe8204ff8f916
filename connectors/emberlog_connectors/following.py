"""Has the subject of a topic of copies follow its source's, so that the copies' readers know the newer schemas."""

from functools import cache

import pyarrow as pa

from emberlog_common.errors import JobError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.framed.frames import SchemaId, schema_id_of
from emberlog_connectors.framed.headers import frames_in
from emberlog_connectors.registry import registry_client, value_subject
from emberlog_registry.client import (
    NotFoundError,
    RegisteredSchema,
    RegistryError,
    RegistryUnavailableError,
    ResolvedSchema,
)


def schema_ids(values: pa.Array) -> list[SchemaId]:
    """Returns the distinct ids in the values' frames. A value with no frame is passed over."""
    return [schema_id_of(frame) or 0 for frame in frames_in(values).unique().drop_null().to_pylist()]


@cache
def follow_subject(connection: Connection, source: str, copy: str, schema_id: SchemaId) -> None:
    """Gives the subject of the topic `copy` the versions of `source`'s that come after its own, up to this schema.

    Tasks may call this at once, since each registers in version order. The copy's latest version never goes back, so a
    schema that is older, or is no version of the source's subject, changes nothing.
    """
    registry, subject = registry_client(connection), value_subject(copy)
    versions = _versions(connection, value_subject(source))
    # Documents are compared, because a schema gets another id when its references are inlined.
    documents, held = list(map(_document, versions)), list(map(_document, _versions(connection, subject)))
    if (wanted := _document(registry.resolve(schema_id))) not in documents:
        return
    last = documents.index(wanted)
    first = max((index + 1 for index, document in enumerate(documents) if document in held), default=last)
    for version in versions[first : last + 1]:
        schema = registry.source_by_id(version.id)
        try:
            registry.register(subject, schema.text, schema.type, schema.references if schema.type != "AVRO" else ())
        except RegistryUnavailableError:
            raise
        except RegistryError as refusal:
            raise JobError(
                f"{copy} gets records with version {version.version} of {version.subject}, which {subject} refuses. "
                f"Give both subjects the same compatibility level, and start again. The registry says: {refusal}"
            ) from None


def _document(found: ResolvedSchema) -> object:
    return (found.text, found.source.references) if found.schema_type == "PROTOBUF" else found.schema


def _versions(connection: Connection, subject: str) -> list[RegisteredSchema]:
    registry = registry_client(connection)
    try:
        return [registry.version(subject, number) for number in sorted(registry.versions(subject))]
    except NotFoundError:
        return []
