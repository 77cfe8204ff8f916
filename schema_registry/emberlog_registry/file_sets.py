"""Checks and registers a set of schemas from `files.read_schemas`, some of which import others."""

from collections.abc import Mapping

from msgspec.structs import replace

from emberlog_registry.client import NotFoundError, RegistryClient, RegistryError, RegistryUnavailableError
from emberlog_registry.files import UNREGISTERED, imported_files
from emberlog_registry.formats import protobuf, protobuf_resolution
from emberlog_registry.formats.problem import Direction
from emberlog_registry.model import Schema


def register_all(client: RegistryClient, schemas: Mapping[str, Schema]) -> dict[str, int]:
    """Returns each subject's id. If one schema would be refused, none is registered."""
    for subject in schemas if len(schemas) > 1 else ():
        if found := problems(client, subject, schemas):
            raise RegistryError(f"nothing registered, because {subject!r} would be refused: {'; '.join(found)}")
    ids: dict[str, int] = {}
    for subject, schema in schemas.items():
        references = [
            replace(each, version=_version_with(client, each.subject, ids[each.subject]))
            if each.version == UNREGISTERED
            else each
            for each in schema.references
        ]
        ids[subject] = client.register(subject, schema.text, schema.type, references)
    return ids


def problems(client: RegistryClient, subject: str, schemas: Mapping[str, Schema]) -> list[str]:
    """Returns why the registry would refuse one of the schemas."""
    schema = schemas[subject]
    try:
        if imported_files(schema):
            return _problems_found_here(client, subject, schemas)
        return client.problems(subject, schema.text, schema.type, schema.references)
    except RegistryUnavailableError:
        raise
    except RegistryError as refusal:
        return [str(refusal)]


def referenced_texts(client: RegistryClient, subject: str, schemas: Mapping[str, Schema]) -> dict[str, str]:
    """Returns all that one of the schemas imports, directly or not, by name."""
    texts: dict[str, str] = {}
    pending = list(schemas[subject].references)
    for reference in pending:
        if reference.name in texts:
            continue
        if reference.version == UNREGISTERED:
            texts[reference.name] = schemas[reference.subject].text
            pending += schemas[reference.subject].references
        else:
            found = client.version(reference.subject, "latest" if reference.version == -1 else reference.version)
            texts = {**found.referenced, **texts, reference.name: found.text}
    return texts


def _problems_found_here(client: RegistryClient, subject: str, schemas: Mapping[str, Schema]) -> list[str]:
    """The registry can't judge a schema whose imports it has yet to get, so its rules are applied on this side."""
    new = protobuf.parse(schemas[subject].text, referenced_texts(client, subject, schemas))
    level = client.compatibility(subject)
    try:
        history = [client.version(subject, number) for number in reversed(client.versions(subject))]
    except NotFoundError:
        return []
    parsed = {
        each.version: protobuf.parse(each.text, each.referenced) for each in history if each.schema_type == "PROTOBUF"
    }
    if level == "NONE" or any(protobuf.is_same(new, old) for old in parsed.values()):
        return []
    for version in history if level.endswith("_TRANSITIVE") else history[:1]:
        if (old := parsed.get(version.version)) is None:
            found = [f"the type changes from {version.schema_type} to PROTOBUF: use a new subject"]
        else:
            found = [] if "FORWARD" in level else protobuf_resolution.problems(new, old, Direction(new_reads=True))
            found += [] if "BACKWARD" in level else protobuf_resolution.problems(old, new, Direction(new_reads=False))
        if found:
            return [f"against version {version.version}, {problem}" for problem in dict.fromkeys(found)]
    return []


def _version_with(client: RegistryClient, subject: str, schema_id: int) -> int:
    for number in reversed(client.versions(subject)):
        if client.version(subject, number).id == schema_id:
            return number
    raise RegistryError(f"subject {subject!r} lost the schema {schema_id} just after it was registered")
