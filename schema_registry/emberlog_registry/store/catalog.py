"""Everything that is registered, and the questions that can be asked of it. No I/O."""

import json
from collections.abc import Iterator

from emberlog_registry.errors import Code, InvalidSchemaError, NotFoundError
from emberlog_registry.formats.table import format_of
from emberlog_registry.model import CompatibilityLevel, Mode, Reference, Schema, Version

_Identity = tuple[str, str, tuple[Reference, ...]]


class Catalog:
    def __init__(self) -> None:
        self.max_id = 0  # the highest ever given, whether or not its schema is still here
        self.levels: dict[str | None, CompatibilityLevel] = {}  # by subject; None is the whole registry
        self.modes: dict[str | None, Mode] = {}
        self._subjects: dict[str, dict[int, Version]] = {}
        self._uses: dict[int, dict[tuple[str, int], Version]] = {}
        self._ids: dict[_Identity, set[int]] = {}  # only an import gives one schema several

    def put(self, version: Version) -> None:
        self.remove(version.subject, version.number)
        self._subjects.setdefault(version.subject, {})[version.number] = version
        self._uses.setdefault(version.id, {})[version.subject, version.number] = version
        self._ids.setdefault(_identity(version.schema), set()).add(version.id)
        self.max_id = max(self.max_id, version.id)

    def remove(self, subject: str, number: int) -> None:
        version = self._subjects.get(subject, {}).pop(number, None)
        if version is None:
            return
        if not self._subjects[subject]:
            del self._subjects[subject]
        del self._uses[version.id][subject, number]
        if not self._uses[version.id]:
            del self._uses[version.id]
            self._ids[_identity(version.schema)].discard(version.id)

    def subjects(self, *, deleted: bool = False) -> list[str]:
        return sorted(subject for subject in self._subjects if self.history(subject, deleted=deleted))

    def history(self, subject: str, *, deleted: bool = False) -> list[Version]:
        """Oldest first, and empty for an unknown subject."""
        versions = sorted(self._subjects.get(subject, {}).items())
        return [version for _, version in versions if deleted or not version.deleted]

    def versions(self, subject: str, *, deleted: bool = False) -> list[Version]:
        if versions := self.history(subject, deleted=deleted):
            return versions
        raise NotFoundError(f"Subject {subject!r} not found.", Code.SUBJECT_NOT_FOUND)

    def version(self, subject: str, number: int | None, *, deleted: bool = False) -> Version:
        """No number means the latest."""
        for version in reversed(self.versions(subject, deleted=deleted)):
            if number in (None, version.number):
                return version
        raise NotFoundError(f"Version {number} of subject {subject!r} not found.", Code.VERSION_NOT_FOUND)

    def all_versions(self, *, deleted: bool = False) -> Iterator[Version]:
        for subject in sorted(self._subjects):
            yield from self.history(subject, deleted=deleted)

    def has_id(self, schema_id: int) -> bool:
        return schema_id in self._uses

    def uses(self, schema_id: int) -> list[Version]:
        """Soft-deleted versions too: their ids are still in people's topics."""
        if schema_id not in self._uses:
            raise NotFoundError(f"Schema {schema_id} not found.", Code.SCHEMA_NOT_FOUND)
        return list(self._uses[schema_id].values())

    def ids_of(self, schema: Schema) -> set[int]:
        return self._ids.get(_identity(schema), set())

    def find(self, subject: str, schema: Schema, *, deleted: bool = False) -> Version | None:
        ids = self.ids_of(schema)
        return next(
            (version for version in reversed(self.history(subject, deleted=deleted)) if version.id in ids), None
        )

    def referrers(self, target: Version, *, deleted: bool = False) -> list[Version]:
        wanted = (target.subject, target.number)
        return [
            version
            for version in self.all_versions(deleted=deleted)
            if any((reference.subject, reference.version) == wanted for reference in version.schema.references)
        ]

    def level(self, subject: str | None) -> CompatibilityLevel:
        return self.levels.get(subject) or self.levels.get(None, CompatibilityLevel.BACKWARD)

    def mode(self, subject: str | None) -> Mode:
        overall = self.modes.get(None, Mode.READWRITE)
        return overall if overall is Mode.READONLY_OVERRIDE else self.modes.get(subject, overall)


def _identity(schema: Schema) -> _Identity:
    try:
        text = format_of(schema.type).normalized(json.loads(schema.text))
    except (InvalidSchemaError, ValueError, LookupError, TypeError, RecursionError):
        text = schema.text  # another registry wrote it, in a form that we serve but don't understand
    return schema.type, text, tuple(sorted(schema.references))
