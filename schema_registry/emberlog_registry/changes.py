"""The rules for deletions and settings: given the catalog, what to write and what to answer. No I/O."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import msgspec

from emberlog_registry import contexts
from emberlog_registry.errors import Code, NotFoundError, RegistryError
from emberlog_registry.model import Config, Mode, Version
from emberlog_registry.store import records
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.store import Change

MAX_SUBJECT_LENGTH = 1000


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
    settings = [records.config_record(subject, None)] if subject in catalog.configs else []
    settings += [records.mode_record(subject, None)] if subject in catalog.modes else []
    if permanent:
        return Change(numbers, records.high_water_record(catalog.max_id, seq), erased=versions[::-1], plain=settings)
    return Change(numbers, records.delete_subject_record(subject, numbers[-1], seq), plain=settings)


def set_config(catalog: Catalog, subject: str | None, settings: dict[str, Any] | None) -> Change[Config]:
    """Settings that are not named stay. With none at all, the defaults apply again. The result is the config before."""
    check_subject(subject)
    check_writable(catalog, subject)
    if settings is None and subject is not None and subject not in catalog.configs:
        raise NotFoundError(f"Subject {subject!r} has no settings of its own.", Code.SUBJECT_NOT_FOUND)
    own = catalog.configs.get(subject, Config())
    config = None if settings is None else msgspec.convert(own.fields() | settings, Config)
    before = msgspec.structs.replace(own, compatibility_level=catalog.level(subject))
    return Change(before, plain=[records.config_record(subject, config)])


def set_mode(catalog: Catalog, subject: str | None, mode: Mode | None, *, force: bool = False) -> Change[Mode]:
    """No mode means the default again. The result is the mode before."""
    check_subject(subject)
    if mode is None and subject is not None and subject not in catalog.modes:
        raise NotFoundError(f"Subject {subject!r} has no mode of its own.", Code.SUBJECT_NOT_FOUND)
    in_use = any(subject in contexts.scopes(other) for other in catalog.subjects())
    if mode is Mode.IMPORT and catalog.mode(subject) is not Mode.IMPORT and in_use and not force:
        raise not_permitted("schemas are already registered here: add force=true to import beside them")
    return Change(catalog.mode(subject), plain=[records.mode_record(subject, mode)])


def check_subject(subject: str | None) -> None:
    if subject is None:
        return
    if not 0 < len(subject) <= MAX_SUBJECT_LENGTH or any(unicodedata.category(char) == "Cc" for char in subject):
        raise RegistryError(
            f"a subject has 1 to {MAX_SUBJECT_LENGTH} characters and no control character", Code.INVALID_SUBJECT
        )
    if subject.startswith(contexts.EVERY):
        raise RegistryError(
            f"{contexts.EVERY} stands for every context, and can't start a subject", Code.INVALID_SUBJECT
        )


def check_writable(catalog: Catalog, subject: str | None) -> None:
    if (mode := catalog.mode(subject)) in (Mode.READONLY, Mode.READONLY_OVERRIDE):
        raise not_permitted(f"{'the registry' if subject is None else f'subject {subject!r}'} is in {mode} mode")


def _check_deletable(catalog: Catalog, versions: Sequence[Version], *, permanent: bool) -> None:
    check_writable(catalog, versions[0].subject)
    for version in versions:
        for referrer in catalog.referrers(version, deleted=permanent):
            if referrer not in versions:
                raise RegistryError(
                    f"version {referrer.number} of subject {referrer.subject!r} refers to version {version.number} "
                    f"of {version.subject!r}: delete that one first",
                    Code.REFERENCE_EXISTS,
                )


def not_permitted(reason: str) -> RegistryError:
    return RegistryError(reason, Code.NOT_PERMITTED)
