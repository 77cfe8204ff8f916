"""The routes /contexts, /schemas, /subjects and /compatibility. The router also holds those of the settings."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Query, Response
from msgspec.structs import replace

from emberlog_registry import changes, contexts, parsing, registration
from emberlog_registry.errors import Code, NotFoundError, RegistryError
from emberlog_registry.formats.table import FORMATS
from emberlog_registry.model import Schema, Version
from emberlog_registry.rest import settings
from emberlog_registry.rest.requests import (
    MEDIA_TYPE,
    Context,
    Page,
    SchemaBody,
    Subject,
    SubjectOfId,
    TheStore,
    VersionOrLatest,
)
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.store import Change

router = APIRouter()
router.include_router(settings.router)

DeletedOnly = Annotated[bool, Query(alias="deletedOnly")]
Prefix = Annotated[str, Query(alias="subjectPrefix")]
Repeated = Annotated[list[str], Query(default_factory=list)]


def _served(catalog: Catalog, version: Version, context: str, format: str) -> Version:
    """A client whose URL names a context would look there for a reference that names none."""
    schema = parsing.formatted(catalog, version.schema, format)
    if context != contexts.DEFAULT:
        schema = replace(schema, references=tuple(reference.explicit() for reference in schema.references))
    return replace(version, schema=schema)


def _is_listed(subject: str, prefix: str, context: str) -> bool:
    if context != contexts.DEFAULT:
        prefix = contexts.qualified(prefix.removeprefix(contexts.EVERY), context)
    return contexts.has_prefix(subject, prefix)


@router.get("/contexts")
def list_contexts(store: TheStore, page: Page) -> Any:
    subjects = store.query(lambda catalog: catalog.subjects(deleted=True))
    return page.of(sorted({contexts.DEFAULT, *map(contexts.context_of, subjects)}))


@router.get("/schemas")
def list_schemas(
    store: TheStore,
    page: Page,
    context: Context,
    prefix: Prefix = "",
    latest_only: Annotated[bool, Query(alias="latestOnly")] = False,
    deleted: bool = False,
) -> Any:
    versions = store.query(lambda catalog: list(catalog.all_versions(deleted=deleted)))
    if latest_only:
        versions = list({version.subject: version for version in versions}.values())
    return page.of([version.fields() for version in versions if _is_listed(version.subject, prefix, context)])


@router.get("/schemas/types")
def list_types() -> Any:
    return list(FORMATS)


@router.get("/schemas/ids/{schema_id}")
def get_schema(store: TheStore, schema_id: int, subject: SubjectOfId, context: Context, format: str = "") -> Any:
    def question(catalog: Catalog) -> Version:
        return _served(catalog, catalog.uses(schema_id, subject)[0], context, format)

    # For a subject with no context, a later record may change where the id is found.
    version = store.query(question, immutable=not subject or subject.startswith(":."))
    return {"guid": version.guid} | version.schema.fields()


@router.get("/schemas/ids/{schema_id}/schema")
def get_schema_text(
    store: TheStore, schema_id: int, subject: SubjectOfId, context: Context, format: str = ""
) -> Response:
    return Response(get_schema(store, schema_id, subject, context, format)["schema"], media_type=MEDIA_TYPE)


@router.get("/schemas/ids/{schema_id}/subjects")
def list_subjects_of_schema(
    store: TheStore, page: Page, schema_id: int, subject: SubjectOfId, deleted: bool = False
) -> Any:
    return page.of(sorted({version.subject for version in _uses(store, schema_id, subject, deleted)}))


@router.get("/schemas/ids/{schema_id}/versions")
def list_versions_of_schema(
    store: TheStore, page: Page, schema_id: int, subject: SubjectOfId, deleted: bool = False
) -> Any:
    uses = _uses(store, schema_id, subject, deleted)
    return page.of([{"subject": use.subject, "version": use.number} for use in uses])


def _uses(store: TheStore, schema_id: int, subject: str, deleted: bool) -> list[Version]:
    uses = store.query(lambda catalog: catalog.uses(schema_id, subject))
    return [version for version in uses if deleted or not version.deleted]


@router.get("/schemas/guids/{guid}")
def get_schema_by_guid(store: TheStore, guid: str, context: Context, format: str = "") -> Any:
    def question(catalog: Catalog) -> Version:
        version = min(_with_guid(catalog, guid), key=lambda version: version.context != context)
        return _served(catalog, version, context, format)

    version = store.query(question, immutable=True)
    return {"guid": version.guid} | version.schema.fields()


@router.get("/schemas/guids/{guid}/ids")
def list_ids_of_guid(store: TheStore, guid: str) -> Any:
    ids = {(version.context, version.id) for version in store.query(lambda catalog: _with_guid(catalog, guid))}
    return [{"context": context, "id": schema_id} for context, schema_id in sorted(ids)]


def _with_guid(catalog: Catalog, guid: str) -> list[Version]:
    if found := catalog.with_guid(guid.lower()):
        return found
    raise NotFoundError(f"Schema {guid[:40]!r} not found.", Code.SCHEMA_NOT_FOUND)


@router.get("/subjects")
def list_subjects(
    store: TheStore,
    page: Page,
    context: Context,
    prefix: Prefix = contexts.EVERY,
    deleted: bool = False,
    deleted_only: DeletedOnly = False,
) -> Any:
    def question(catalog: Catalog) -> list[str]:
        subjects = catalog.subjects(deleted=deleted or deleted_only)
        return [subject for subject in subjects if not (deleted_only and catalog.history(subject))]

    return page.of([subject for subject in store.query(question) if _is_listed(subject, prefix, context)])


@router.post("/subjects/{subject}")
def look_up(
    store: TheStore, name: Subject, context: Context, body: SchemaBody, deleted: bool = False, format: str = ""
) -> Any:
    def question(catalog: Catalog) -> Version:
        catalog.versions(name, deleted=deleted)
        schema = parsing.prepared(catalog, name, body.as_schema(), deleted=True)
        if found := registration.find(catalog, name, schema, deleted=deleted):
            return _served(catalog, found, context, format)
        raise NotFoundError(f"Schema not found under subject {name!r}.", Code.SCHEMA_NOT_FOUND)

    return store.query(question).fields()


@router.get("/subjects/{subject}/metadata")
def get_latest_with_metadata(
    store: TheStore,
    name: Subject,
    context: Context,
    key: Repeated,
    value: Repeated,
    deleted: bool = False,
    format: str = "",
) -> Any:
    if len(key) != len(value):
        raise RegistryError("give one 'value' for each 'key'")

    def question(catalog: Catalog) -> Version:
        # confluent-kafka escapes them twice.
        for wanted in (
            dict(zip(key, value, strict=True)),
            dict(zip(map(unquote, key), map(unquote, value), strict=True)),
        ):
            for version in reversed(catalog.versions(name, deleted=deleted)):
                if wanted.items() <= version.schema.properties.items():
                    return _served(catalog, version, context, format)
        raise NotFoundError(f"No version of subject {name!r} has that metadata.", Code.SCHEMA_NOT_FOUND)

    return store.query(question).fields()


@router.delete("/subjects/{subject}")
def delete_subject(store: TheStore, name: Subject, permanent: bool = False) -> Any:
    return store.change(lambda catalog, seq: changes.delete_subject(catalog, seq, name, permanent=permanent))


@router.get("/subjects/{subject}/versions")
def list_versions(
    store: TheStore, page: Page, name: Subject, deleted: bool = False, deleted_only: DeletedOnly = False
) -> Any:
    versions = store.query(lambda catalog: catalog.versions(name, deleted=deleted or deleted_only))
    return page.of([version.number for version in versions if version.deleted or not deleted_only])


@router.post("/subjects/{subject}/versions")
def register(store: TheStore, name: Subject, body: SchemaBody, normalize: bool = False) -> Any:
    # Java clients send -1 and 0 for "not chosen".
    schema_id = body.id if body.id is not None and body.id >= 0 else None
    number = body.version if body.version is not None and body.version > 0 else None

    def decide(catalog: Catalog, seq: int) -> Change[Version]:
        sent = body.as_schema()
        return registration.register(catalog, seq, name, sent, schema_id, number, body.guid, normalize=normalize)

    return store.change(decide).fields()


@router.get("/subjects/{subject}/versions/{version}")
def get_version(
    store: TheStore, name: Subject, number: VersionOrLatest, context: Context, deleted: bool = False, format: str = ""
) -> Any:
    return store.query(
        lambda catalog: _served(catalog, catalog.version(name, number, deleted=deleted), context, format)
    ).fields()


@router.get("/subjects/{subject}/versions/{version}/schema")
def get_version_text(
    store: TheStore, name: Subject, number: VersionOrLatest, context: Context, deleted: bool = False, format: str = ""
) -> Response:
    return Response(get_version(store, name, number, context, deleted, format)["schema"], media_type=MEDIA_TYPE)


@router.get("/subjects/{subject}/versions/{version}/referencedby")
def list_referrers(store: TheStore, page: Page, name: Subject, number: VersionOrLatest) -> Any:
    referrers = store.query(lambda catalog: catalog.referrers(catalog.version(name, number, deleted=True)))
    return page.of(sorted({referrer.id for referrer in referrers}))


@router.delete("/subjects/{subject}/versions/{version}")
def delete_version(store: TheStore, name: Subject, number: VersionOrLatest, permanent: bool = False) -> Any:
    return store.change(lambda catalog, seq: changes.delete_version(catalog, seq, name, number, permanent=permanent))


@router.post("/compatibility/subjects/{subject}/versions")
def check_as_registering(store: TheStore, name: Subject, body: SchemaBody, verbose: bool = False) -> Any:
    def question(catalog: Catalog) -> list[str]:
        schema = parsing.prepared(catalog, name, body.as_schema())
        return (
            [] if registration.find(catalog, name, schema) else _problems(catalog, name, schema, catalog.history(name))
        )

    return _verdict(store.query(question), verbose)


@router.post("/compatibility/subjects/{subject}/versions/{version}")
def check_against_version(
    store: TheStore, name: Subject, number: VersionOrLatest, body: SchemaBody, verbose: bool = False
) -> Any:
    def question(catalog: Catalog) -> list[str]:
        history = catalog.history(name)
        earlier = history[-1:] if number is None else [version for version in history if version.number == number]
        if number is not None and not earlier:
            raise NotFoundError(f"Version {number} of subject {name!r} not found.", Code.VERSION_NOT_FOUND)
        return _problems(catalog, name, parsing.prepared(catalog, name, body.as_schema()), earlier)

    return _verdict(store.query(question), verbose)


def _problems(catalog: Catalog, subject: str, schema: Schema, earlier: list[Version]) -> list[str]:
    schema = registration.completed(catalog, subject, schema)
    registration.check_new(catalog, schema)
    return parsing.problems(catalog, subject, schema, earlier)


def _verdict(problems: list[str], verbose: bool) -> dict[str, Any]:
    return {"is_compatible": not problems} | ({"messages": problems} if verbose else {})
