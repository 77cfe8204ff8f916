"""Has the subject of a topic of copies follow its source's, so that the copies' readers know the newer schemas."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from emberlog_common.errors import JobError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.registry import registry_client, stored_schema, value_subject
from emberlog_registry.client import NotFoundError, RegisteredSchema, RegistryError, RegistryUnavailableError

_FRAME_SIZE = 5


def schema_ids(values: pa.Array) -> list[int]:
    """Returns the distinct ids in the values' frames. A value with no frame is passed over."""
    frames = pc.binary_slice(values, 0, _FRAME_SIZE).unique().drop_null().to_pylist()
    return [int.from_bytes(frame) for frame in frames if len(frame) == _FRAME_SIZE and frame[0] == 0]


@cache
def follow_subject(connection: Connection, source: str, copy: str, schema_id: int) -> None:
    """Gives the subject of the topic `copy` the versions of `source`'s that come after its own, up to this schema.

    Tasks may call this at once, since each registers in version order. The copy's latest version never goes back, so a
    schema that is older, or is no version of the source's subject, changes nothing.
    """
    registry, subject = registry_client(connection), value_subject(copy)
    versions = _versions(connection, value_subject(source))
    # Documents are compared, because a schema gets another id when its references are inlined.
    documents, held = [each.schema for each in versions], [each.schema for each in _versions(connection, subject)]
    if (wanted := stored_schema(connection, schema_id).document) not in documents:
        return
    last = documents.index(wanted)
    first = max((index + 1 for index, document in enumerate(documents) if document in held), default=last)
    for version in versions[first : last + 1]:
        schema = registry.source_by_id(version.id)
        try:
            registry.register(subject, schema.text, schema.type, schema.references if schema.type == "JSON" else ())
        except RegistryUnavailableError:
            raise
        except RegistryError as refusal:
            raise JobError(
                f"{copy} gets records with version {version.version} of {version.subject}, which {subject} refuses. "
                f"Give both subjects the same compatibility level, and start again. The registry says: {refusal}"
            ) from None


def _versions(connection: Connection, subject: str) -> list[RegisteredSchema]:
    registry = registry_client(connection)
    try:
        found = [registry.version(subject, number) for number in sorted(registry.versions(subject))]
    except NotFoundError:
        return []
    return [each for each in found if each.schema_type in ("AVRO", "JSON")]
