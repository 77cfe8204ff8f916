"""The routes: /schemas, /subjects, /compatibility, and /config and /mode for the registry or for one subject."""

from enum import StrEnum
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Query, Response

from emberlog_registry import changes
from emberlog_registry.errors import Code, NotFoundError, RegistryError
from emberlog_registry.formats.document import dump
from emberlog_registry.formats.table import FORMATS
from emberlog_registry.model import CompatibilityLevel, Mode, Schema, Version
from emberlog_registry.rest.requests import (
    MEDIA_TYPE,
    Body,
    Page,
    SchemaBody,
    Subject,
    SubjectOrAll,
    TheStore,
    VersionOrLatest,
    decode,
)
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.store import Change

router = APIRouter()

DeletedOnly = Annotated[bool, Query(alias="deletedOnly")]

Choice = TypeVar("Choice", bound=StrEnum)

OrGlobal = Annotated[bool, Query(alias="defaultToGlobal")]


def _formatted(catalog: Catalog, schema: Schema, format: str) -> Schema:
    """The format `resolved` inlines an Avro schema's references."""
    if format == "resolved" and schema.type == "AVRO" and schema.references:
        return Schema(dump(changes.parsed(catalog, schema)), schema.type, schema.references)
    return schema


@router.get("/schemas")
def list_schemas(
    store: TheStore,
    page: Page,
    prefix: Annotated[str, Query(alias="subjectPrefix")] = "",
    latest_only: Annotated[bool, Query(alias="latestOnly")] = False,
    deleted: bool = False,
) -> Any:
    versions = store.query(lambda catalog: list(catalog.all_versions(deleted=deleted)))
    if latest_only:
        versions = list({version.subject: version for version in versions}.values())
    return page.of([version.fields() for version in versions if version.subject.startswith(prefix)])


@router.get("/schemas/types")
def list_types() -> Any:
    return list(FORMATS)


@router.get("/schemas/ids/{schema_id}")
def get_schema(store: TheStore, schema_id: int, format: str = "") -> Any:
    return _schema(store, schema_id, format).fields()


@router.get("/schemas/ids/{schema_id}/schema")
def get_schema_text(store: TheStore, schema_id: int, format: str = "") -> Response:
    return Response(_schema(store, schema_id, format).text, media_type=MEDIA_TYPE)


@router.get("/schemas/ids/{schema_id}/subjects")
def list_subjects_of_schema(store: TheStore, page: Page, schema_id: int, deleted: bool = False) -> Any:
    return page.of(sorted({version.subject for version in _uses(store, schema_id, deleted)}))


@router.get("/schemas/ids/{schema_id}/versions")
def list_versions_of_schema(store: TheStore, page: Page, schema_id: int, deleted: bool = False) -> Any:
    return page.of([{"subject": use.subject, "version": use.number} for use in _uses(store, schema_id, deleted)])


def _schema(store: TheStore, schema_id: int, format: str) -> Schema:
    return store.query(lambda catalog: _formatted(catalog, catalog.uses(schema_id)[0].schema, format), immutable=True)


def _uses(store: TheStore, schema_id: int, deleted: bool) -> list[Version]:
    return [
        version for version in store.query(lambda catalog: catalog.uses(schema_id)) if deleted or not version.deleted
    ]


@router.get("/subjects")
def list_subjects(
    store: TheStore,
    page: Page,
    prefix: Annotated[str, Query(alias="subjectPrefix")] = "",
    deleted: bool = False,
    deleted_only: DeletedOnly = False,
) -> Any:
    def question(catalog: Catalog) -> list[str]:
        subjects = catalog.subjects(deleted=deleted or deleted_only)
        return [subject for subject in subjects if not (deleted_only and catalog.history(subject))]

    return page.of([subject for subject in store.query(question) if subject.startswith(prefix)])


@router.post("/subjects/{subject}")
def look_up(store: TheStore, name: Subject, body: SchemaBody, deleted: bool = False) -> Any:
    def question(catalog: Catalog) -> Version:
        catalog.versions(name, deleted=deleted)
        if found := catalog.find(name, changes.prepared(catalog, body.as_schema(), deleted=True), deleted=deleted):
            return found
        raise NotFoundError(f"Schema not found under subject {name!r}.", Code.SCHEMA_NOT_FOUND)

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
        schema = changes.prepared(catalog, body.as_schema(), normalize=normalize)
        return changes.register(catalog, seq, name, schema, schema_id, number)

    return {"id": store.change(decide).id}


@router.get("/subjects/{subject}/versions/{version}")
def get_version(
    store: TheStore, name: Subject, number: VersionOrLatest, deleted: bool = False, format: str = ""
) -> Any:
    def question(catalog: Catalog) -> dict[str, Any]:
        version = catalog.version(name, number, deleted=deleted)
        return version.fields() | _formatted(catalog, version.schema, format).fields()

    return store.query(question)


@router.get("/subjects/{subject}/versions/{version}/schema")
def get_version_text(
    store: TheStore, name: Subject, number: VersionOrLatest, deleted: bool = False, format: str = ""
) -> Response:
    return Response(get_version(store, name, number, deleted, format)["schema"], media_type=MEDIA_TYPE)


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
        schema = changes.prepared(catalog, body.as_schema())
        earlier = changes.versions_to_check(catalog.history(name), catalog.level(name))
        return [] if catalog.find(name, schema) else _problems(catalog, name, schema, list(earlier))

    return _verdict(store.query(question), verbose)


@router.post("/compatibility/subjects/{subject}/versions/{version}")
def check_against_version(
    store: TheStore, name: Subject, number: VersionOrLatest, body: SchemaBody, verbose: bool = False
) -> Any:
    def question(catalog: Catalog) -> list[str]:
        earlier = catalog.history(name)[-1:] if number is None else [catalog.version(name, number)]
        return _problems(catalog, name, changes.prepared(catalog, body.as_schema()), earlier)

    return _verdict(store.query(question), verbose)


def _problems(catalog: Catalog, subject: str, schema: Schema, earlier: list[Version]) -> list[str]:
    return changes.problems(catalog, schema, earlier, catalog.level(subject))


def _verdict(problems: list[str], verbose: bool) -> dict[str, Any]:
    return {"is_compatible": not problems} | ({"messages": problems} if verbose else {})


@router.get("/config")
@router.get("/config/{subject}")
def get_level(store: TheStore, name: SubjectOrAll, or_global: OrGlobal = False) -> Any:
    def question(catalog: Catalog) -> CompatibilityLevel:
        if name is None or or_global or name in catalog.levels:
            return catalog.level(name)
        raise NotFoundError(f"Subject {name!r} has no compatibility level of its own.", Code.SUBJECT_LEVEL_NOT_SET)

    return {"compatibilityLevel": store.query(question)}


@router.put("/config")
@router.put("/config/{subject}")
def set_level(store: TheStore, name: SubjectOrAll, body: Body) -> Any:
    level = _choice(body, "compatibility", CompatibilityLevel, Code.INVALID_LEVEL)
    store.change(lambda catalog, _: changes.set_level(catalog, name, level))
    return {"compatibility": level}


@router.delete("/config")
@router.delete("/config/{subject}")
def reset_level(store: TheStore, name: SubjectOrAll) -> Any:
    return {"compatibilityLevel": store.change(lambda catalog, _: changes.set_level(catalog, name, None))}


@router.get("/mode")
@router.get("/mode/{subject}")
def get_mode(store: TheStore, name: SubjectOrAll, or_global: OrGlobal = False) -> Any:
    def question(catalog: Catalog) -> Mode:
        if name is None or or_global or name in catalog.modes:
            return catalog.mode(name)
        raise NotFoundError(f"Subject {name!r} has no mode of its own.", Code.SUBJECT_MODE_NOT_SET)

    return {"mode": store.query(question)}


@router.put("/mode")
@router.put("/mode/{subject}")
def set_mode(store: TheStore, name: SubjectOrAll, body: Body, force: bool = False) -> Any:
    mode = _choice(body, "mode", Mode, Code.INVALID_MODE)
    store.change(lambda catalog, _: changes.set_mode(catalog, name, mode, force=force))
    return {"mode": mode}


@router.delete("/mode")
@router.delete("/mode/{subject}")
def reset_mode(store: TheStore, name: SubjectOrAll) -> Any:
    return {"mode": store.change(lambda catalog, _: changes.set_mode(catalog, name, None))}


def _choice(body: bytes, field: str, choices: type[Choice], code: Code) -> Choice:
    fields = decode(body, dict[str, Any])
    if unsupported := [name for name, value in fields.items() if value and name != field]:
        raise RegistryError(f"the setting {unsupported[0]!r} is not supported, only {field!r}", Code.INVALID_REQUEST)
    try:
        return choices(str(fields.get(field)).upper())
    except ValueError:
        raise RegistryError(f"{field!r} must be one of {', '.join(choices)}", code) from None
