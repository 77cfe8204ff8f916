"""Checks and registers a set of schemas from `files.read_schemas`, some of which import others."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from emberlog_registry.client import NotFoundError, RegistryClient, RegistryError, RegistryUnavailableError
from emberlog_registry.files import UNREGISTERED, imported_files
from emberlog_registry.formats import protobuf
from emberlog_registry.model import Schema
from emberlog_registry.parsing import level_problems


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


def _referenced_texts(client: RegistryClient, subject: str, schemas: Mapping[str, Schema]) -> dict[str, str]:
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
    new = protobuf.parse(schemas[subject].text, _referenced_texts(client, subject, schemas))
    try:
        versions = [client.version(subject, number) for number in client.versions(subject)]
    except NotFoundError:
        return []
    history = [(one.version, one.schema_type, partial(protobuf.parse, one.text, one.referenced)) for one in versions]
    if any(kind == "PROTOBUF" and protobuf.is_same(new, parse()) for _, kind, parse in history):
        return []
    return level_problems(client.compatibility(subject), "PROTOBUF", new, history)


def _version_with(client: RegistryClient, subject: str, schema_id: int) -> int:
    for number in reversed(client.versions(subject)):
        if client.version(subject, number).id == schema_id:
            return number
    raise RegistryError(f"subject {subject!r} lost the schema {schema_id} just after it was registered")
