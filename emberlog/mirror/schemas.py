"""Copies a registry's versions with their ids, its soft deletions and its settings.

The target stays in the mode IMPORT until the last cut-over, so that it gives out no id that the source may still give.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from emberlog.mirror.route import MirrorError, Route, reaching_source
from emberlog_registry import contexts
from emberlog_registry.client import (
    NotFoundError,
    RegisteredSchema,
    RegistryClient,
    RegistryError,
    RegistryUnavailableError,
)
from emberlog_registry.formats.table import format_of
from emberlog_registry.store.catalog import identity

Slot = tuple[str, int]  # a subject and a version's number

_LEVEL = "compatibilityLevel"
_ONE_REGISTRY = "--from-registry names the registry that it would be copied to"


class SchemaCopier:
    def __init__(self, route: Route) -> None:
        if route.source.registry_url.rstrip("/") == route.target.registry_url.rstrip("/"):
            raise MirrorError(_ONE_REGISTRY)
        self._source = RegistryClient(route.source, route.source.patience / 2)
        self._target = RegistryClient(route.target, route.target.patience / 2)
        self._imported: set[Slot] = set()  # by this process, which checks even those that the target has

    def close(self) -> None:
        self._source.close()
        self._target.close()

    def copy(self, warn: Callable[[str], object]) -> None:
        with reaching_source():
            wanted = _versions(self._source)
        present = _versions(self._target)
        self._imported &= {slot for slot, live in wanted.items() if present.get(slot) in (True, live)}
        if not self._imported or wanted.keys() - self._imported:
            self._import_all(wanted, present)
            present = _versions(self._target)
        subjects = {subject for subject, _ in wanted}
        for slot, live in present.items():
            if live and slot not in wanted and slot[0] in subjects:
                warn(f"{_titled(slot)} is not on the source, and stays here")
        for subject, number in _dependents_first(self._source, wanted, present):
            self._target.delete(subject, number)
        for scope, settings in self._differing_settings(wanted):
            try:
                self._target.set_config(settings, scope)
            except RegistryUnavailableError:
                raise
            except RegistryError as refusal:
                warn(f"of the settings of {_named(scope)}, only the compatibility level is copied: {refusal}")
                if _LEVEL in settings:
                    self._target.set_compatibility(settings[_LEVEL], scope)

    def open_for_writes(self) -> None:
        if self._target.mode() == "IMPORT":
            self._target.set_mode("READWRITE")

    def differences(self) -> Iterator[str]:
        with reaching_source():
            wanted = _versions(self._source)
        present = _versions(self._target)
        for slot, live in wanted.items():
            if slot not in present:
                yield f"{_titled(slot)} is missing"
            elif clash := self._clash(slot):
                yield clash
            elif live != present[slot]:
                yield f"{_titled(slot)} is deleted on only one side"
        for scope, settings in self._differing_settings(wanted):
            yield f"{_named(scope)} has another {', '.join(settings)} on the source"

    def _clash(self, slot: Slot) -> str | None:
        ours, theirs = _read(self._target, slot), _read(self._source, slot)
        if ours.id != theirs.id:
            return f"{_titled(slot)} has the id {ours.id}, and {theirs.id} on the source"
        if ours.source != theirs.source and _meaning(ours) != _meaning(theirs):
            return f"{_titled(slot)} is another schema on the source"
        return None

    def _import_all(self, wanted: dict[Slot, bool], present: dict[Slot, bool]) -> None:
        before = self._target.mode()
        may_be_one = before != "IMPORT" and wanted == present and self._source.mode() == before
        if before != "IMPORT":
            self._target.set_mode("IMPORT")
        try:
            if may_be_one and self._source.mode() == "IMPORT":  # two URLs can lead to one registry
                raise MirrorError(_ONE_REGISTRY)
            for slot in wanted:
                self._import(slot, wanted, present)
        except MirrorError:
            self._target.set_mode(before)  # a registry that is in use must not stay closed to its users
            raise

    def _import(self, slot: Slot, wanted: dict[Slot, bool], present: dict[Slot, bool]) -> None:
        """An import of a version that the target has changes nothing, unless it is refused for being another."""
        if slot in self._imported:
            return
        if present.get(slot) is False and not wanted.get(slot):  # an import would bring it back
            if clash := self._clash(slot):
                raise MirrorError(clash)
            self._imported.add(slot)
            return
        found = _read(self._source, slot)
        for reference in _references(found):
            self._import(reference, wanted, present)
        try:
            self._target.import_version(found)
        except RegistryUnavailableError:
            raise
        except RegistryError as refusal:
            raise MirrorError(f"{_titled(slot)} can't be copied with its id {found.id}: {refusal}") from None
        self._imported.add(slot)

    def _differing_settings(self, wanted: dict[Slot, bool]) -> Iterator[tuple[str | None, dict[str, Any]]]:
        for scope in [None, *sorted({subject for (subject, _), live in wanted.items() if live})]:
            if settings := {name: value for name, value in self._source.config(scope).items() if value}:
                present = self._target.config(scope)
                if changes := {name: value for name, value in settings.items() if present.get(name) != value}:
                    yield scope, changes


def _versions(registry: RegistryClient) -> dict[Slot, bool]:
    """Returns every version, and whether it is live rather than soft-deleted."""
    found: dict[Slot, bool] = {}
    for subject in registry.subjects(deleted=True):
        with suppress(NotFoundError):  # the subject has no live version, or has just gone
            found |= {(subject, number): False for number in registry.versions(subject, deleted=True)}
            found |= {(subject, number): True for number in registry.versions(subject)}
    return found


def _dependents_first(source: RegistryClient, wanted: dict[Slot, bool], present: dict[Slot, bool]) -> list[Slot]:
    """Returns the versions that only the source has deleted. None may go while a live one refers to it."""
    due = {slot for slot, live in wanted.items() if not live and present.get(slot)}
    order: list[Slot] = []

    def visit(slot: Slot) -> None:
        if slot in due:
            due.remove(slot)
            for reference in _references(_read(source, slot)):
                visit(reference)
            order.append(slot)

    for slot in sorted(due):
        visit(slot)
    return order[::-1]


def _read(registry: RegistryClient, slot: Slot) -> RegisteredSchema:
    return registry.version(*slot, deleted=True)


def _references(found: RegisteredSchema) -> list[Slot]:
    context = contexts.context_of(found.subject)
    return [(contexts.qualified(one.subject, context), one.version) for one in found.source.references]


def _meaning(found: RegisteredSchema) -> object:
    """Each registry lays a text out in its own way."""
    rules = format_of(found.schema_type)
    referenced = {name: rules.load(text) for name, text in found.referenced.items()}
    text = rules.stored(found.source.text, referenced, normalize=True)
    return identity(replace(found.source, text=text, references=())), set(_references(found))


def _titled(slot: Slot) -> str:
    return f"version {slot[1]} of the subject {slot[0]}"


def _named(scope: str | None) -> str:
    return f"the subject {scope}" if scope else "the registry"
