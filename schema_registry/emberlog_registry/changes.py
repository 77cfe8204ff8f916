"""The rules for each change: given the catalog, what to write and what to answer. No I/O.

A new schema is parsed with its references, and held against its subject's earlier versions.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from emberlog_registry.errors import Code, InvalidSchemaError, NotFoundError, RegistryError
from emberlog_registry.formats import document
from emberlog_registry.formats.problem import Direction
from emberlog_registry.formats.table import format_of
from emberlog_registry.model import MAX_ID, CompatibilityLevel, Mode, Reference, Schema, Version
from emberlog_registry.store import records
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.store import Change

MAX_SUBJECT_LENGTH = 1000
_PROBLEMS_SHOWN = 10

MAX_REFERENCES = 200  # direct and indirect together
MAX_REFERENCED_BYTES = 4 * 1024 * 1024


def register(
    catalog: Catalog, seq: int, subject: str, schema: Schema, schema_id: int | None = None, number: int | None = None
) -> Change[Version]:
    """`schema` is prepared. Only an import chooses its id; a chosen version number must otherwise be the next."""
    _check_subject(subject)
    existing = catalog.find(subject, schema)
    if existing and schema_id in (None, existing.id) and number in (None, existing.number):
        return Change(existing)
    _check_writable(catalog, subject)
    history = catalog.history(subject, deleted=True)
    next_number = history[-1].number + 1 if history else 1
    if catalog.mode(subject) is Mode.IMPORT:
        if schema_id is None:
            raise _not_permitted(f"subject {subject!r} is in IMPORT mode: give the schema's id, or set READWRITE")
        version = Version(subject, number or next_number, schema_id, schema)
        if version in history:
            return Change(version)
        _check_import(catalog, version, history)
    else:
        if schema_id is not None or number not in (None, next_number):
            raise _not_permitted(f"subject {subject!r} must be in IMPORT mode to take a chosen id or version")
        _check_compatible(catalog, subject, schema)
        version = Version(subject, next_number, min(catalog.ids_of(schema), default=catalog.max_id + 1), schema)
    if max(version.id, version.number) > MAX_ID:
        raise _not_permitted(f"ids and versions end at {MAX_ID}")
    return Change(version, records.version_record(version, seq))


def delete_version(catalog: Catalog, seq: int, subject: str, number: int | None, *, permanent: bool) -> Change[int]:
    version = catalog.version(subject, number, deleted=permanent or number is not None)
    name = f"Version {version.number} of subject {subject!r}"
    if permanent and not version.deleted:
        raise NotFoundError(f"{name} must be soft-deleted first.", Code.VERSION_NOT_SOFT_DELETED)
    if version.deleted and not permanent:
        raise NotFoundError(f"{name} is already soft-deleted.", Code.VERSION_SOFT_DELETED)
    _check_deletable(catalog, [version], permanent=permanent)
    if permanent:
        return Change(version.number, records.high_water_record(catalog.max_id, seq), erased=[version])
    return Change(version.number, records.version_record(msgspec.structs.replace(version, deleted=True), seq))


def delete_subject(catalog: Catalog, seq: int, subject: str, *, permanent: bool) -> Change[list[int]]:
    every, live = catalog.versions(subject, deleted=True), catalog.history(subject)
    if permanent and live:
        raise NotFoundError(f"Subject {subject!r} must be soft-deleted first.", Code.SUBJECT_NOT_SOFT_DELETED)
    if not permanent and not live:
        raise NotFoundError(f"Subject {subject!r} is already soft-deleted.", Code.SUBJECT_SOFT_DELETED)
    versions = every if permanent else live
    _check_deletable(catalog, versions, permanent=permanent)
    numbers = [version.number for version in versions]
    settings = [records.level_record(subject, None)] if subject in catalog.levels else []
    settings += [records.mode_record(subject, None)] if subject in catalog.modes else []
    if permanent:
        return Change(numbers, records.high_water_record(catalog.max_id, seq), erased=versions[::-1], plain=settings)
    return Change(numbers, records.delete_subject_record(subject, numbers[-1], seq), plain=settings)


def set_level(catalog: Catalog, subject: str | None, level: CompatibilityLevel | None) -> Change[CompatibilityLevel]:
    """No level means the default again. The result is the level before."""
    _check_subject(subject)
    _check_writable(catalog, subject)
    if level is None and subject is not None and subject not in catalog.levels:
        raise NotFoundError(f"Subject {subject!r} has no compatibility level of its own.", Code.SUBJECT_NOT_FOUND)
    return Change(catalog.level(subject), plain=[records.level_record(subject, level)])


def set_mode(catalog: Catalog, subject: str | None, mode: Mode | None, *, force: bool = False) -> Change[Mode]:
    """No mode means the default again. The result is the mode before."""
    _check_subject(subject)
    if mode is None and subject is not None and subject not in catalog.modes:
        raise NotFoundError(f"Subject {subject!r} has no mode of its own.", Code.SUBJECT_NOT_FOUND)
    in_use = catalog.subjects() if subject is None else catalog.history(subject)
    if mode is Mode.IMPORT and catalog.mode(subject) is not Mode.IMPORT and in_use and not force:
        raise _not_permitted("schemas are already registered here: add force=true to import beside them")
    return Change(catalog.mode(subject), plain=[records.mode_record(subject, mode)])


def _check_subject(subject: str | None) -> None:
    if subject is None:
        return
    if not 0 < len(subject) <= MAX_SUBJECT_LENGTH or any(unicodedata.category(char) == "Cc" for char in subject):
        raise RegistryError(
            f"a subject has 1 to {MAX_SUBJECT_LENGTH} characters and no control character", Code.INVALID_SUBJECT
        )


def _check_writable(catalog: Catalog, subject: str | None) -> None:
    if (mode := catalog.mode(subject)) in (Mode.READONLY, Mode.READONLY_OVERRIDE):
        raise _not_permitted(f"{'the registry' if subject is None else f'subject {subject!r}'} is in {mode} mode")


def _check_compatible(catalog: Catalog, subject: str, schema: Schema) -> None:
    level = catalog.level(subject)
    earlier = versions_to_check(catalog.history(subject), level)
    if found := problems(catalog, schema, earlier, level):
        if len(found) > _PROBLEMS_SHOWN:
            found[_PROBLEMS_SHOWN:] = [f"and {len(found) - _PROBLEMS_SHOWN} more"]
        raise RegistryError(
            f"the schema is incompatible with subject {subject!r} ({level}): {'; '.join(found)}",
            Code.INCOMPATIBLE_SCHEMA,
        )


def _check_import(catalog: Catalog, version: Version, history: Sequence[Version]) -> None:
    if catalog.has_id(version.id) and version.id not in catalog.ids_of(version.schema):
        raise _not_permitted(f"id {version.id} already belongs to another schema")
    if any(other.number == version.number and other.id != version.id for other in history):
        raise _not_permitted(f"version {version.number} of subject {version.subject!r} already has another id")


def _check_deletable(catalog: Catalog, versions: Sequence[Version], *, permanent: bool) -> None:
    _check_writable(catalog, versions[0].subject)
    for version in versions:
        for referrer in catalog.referrers(version, deleted=permanent):
            if referrer not in versions:
                raise RegistryError(
                    f"version {referrer.number} of subject {referrer.subject!r} refers to version {version.number} "
                    f"of {version.subject!r}: delete that one first",
                    Code.REFERENCE_EXISTS,
                )


def _not_permitted(reason: str) -> RegistryError:
    return RegistryError(reason, Code.NOT_PERMITTED)


def prepared(catalog: Catalog, schema: Schema, *, normalize: bool = False, deleted: bool = False) -> Schema:
    """The schema as it would be stored, once found valid. A reference to version -1 is pinned to the latest."""
    if len(schema.references) > MAX_REFERENCES:
        raise _too_many_references()
    references = [
        Reference(reference.name, reference.subject, _target(catalog, reference, deleted=deleted).number)
        for reference in schema.references
    ]
    parsed(catalog, Schema(schema.text, schema.type, tuple(references)))
    loaded = document.load(schema.text)
    if normalize:
        return Schema(format_of(schema.type).normalized(loaded), schema.type, tuple(sorted(set(references))))
    return Schema(document.dump(loaded), schema.type, tuple(references))


def parsed(catalog: Catalog, schema: Schema) -> Any:
    return format_of(schema.type).parse(document.load(schema.text), _referenced(catalog, schema))


def versions_to_check(history: Sequence[Version], level: CompatibilityLevel) -> Sequence[Version]:
    return history if level.endswith("_TRANSITIVE") else history[-1:]


def problems(catalog: Catalog, schema: Schema, earlier: Sequence[Version], level: CompatibilityLevel) -> list[str]:
    """Why `schema` may not follow the newest of `earlier` that it conflicts with; empty when it may."""
    if level is CompatibilityLevel.NONE:
        return []
    new = parsed(catalog, schema)
    for version in reversed(earlier):
        if version.schema.type != schema.type:
            found = [f"the type changes from {version.schema.type} to {schema.type}: use a new subject"]
        else:
            try:
                found = list(_compare(schema.type, new, parsed(catalog, version.schema), level))
            except RecursionError:
                raise document.too_deep() from None
        if found:
            return [f"against version {version.number}, {problem}" for problem in dict.fromkeys(found)]
    return []


def _compare(schema_type: str, new: Any, old: Any, level: CompatibilityLevel) -> Iterator[str]:
    compare = format_of(schema_type).problems
    if level.startswith(("BACKWARD", "FULL")):
        yield from compare(new, old, Direction(new_reads=True))
    if level.startswith(("FORWARD", "FULL")):
        yield from compare(old, new, Direction(new_reads=False))


def _referenced(catalog: Catalog, schema: Schema) -> dict[str, Any]:
    """Where two references share a name, the nearer one counts."""
    texts: dict[str, str] = {}
    pending = list(schema.references)
    for reference in pending:
        if reference.name in texts:
            continue
        target = _target(catalog, reference, deleted=True).schema
        if target.type != schema.type:
            raise InvalidSchemaError(f"the reference {reference.name!r} is of type {target.type}, not {schema.type}")
        texts[reference.name] = target.text
        pending += target.references
        if len(texts) > MAX_REFERENCES:
            raise _too_many_references()
    if sum(map(len, texts.values())) > MAX_REFERENCED_BYTES:
        raise InvalidSchemaError(
            f"the referenced schemas exceed the limit of {MAX_REFERENCED_BYTES:,} bytes", Code.SCHEMA_TOO_LARGE
        )
    return {name: document.load(text) for name, text in reversed(texts.items())}


def _target(catalog: Catalog, reference: Reference, *, deleted: bool) -> Version:
    try:
        return catalog.version(
            reference.subject, None if reference.version == -1 else reference.version, deleted=deleted
        )
    except NotFoundError as error:
        raise InvalidSchemaError(f"the reference {reference.name!r} leads nowhere: {error}") from None


def _too_many_references() -> InvalidSchemaError:
    return InvalidSchemaError(f"the schema has more than the limit of {MAX_REFERENCES} references")
