"""Everything that is registered, and the questions that can be asked of it. No I/O."""

from collections.abc import Hashable, Iterator

import msgspec

from emberlog_registry import contexts
from emberlog_registry.contracts import Metadata, RuleSet
from emberlog_registry.errors import Code, InvalidSchemaError, NotFoundError
from emberlog_registry.formats.table import format_of
from emberlog_registry.model import CompatibilityLevel, Config, Mode, Schema, Version

_DEFAULT_LEVEL = CompatibilityLevel.BACKWARD


class Catalog:
    def __init__(self) -> None:
        # The highest id ever given in any context, whether or not its schema is still here. With one count for all,
        # a reader that looks in the wrong context finds nothing, where it might have found another schema.
        self.max_id = 0
        self.configs: dict[str | None, Config] = {}  # by subject or `:.context:`; None is the whole registry
        self.modes: dict[str | None, Mode] = {}
        self._subjects: dict[str, dict[int, Version]] = {}
        self._index: dict[Hashable, dict[tuple[str, int], Version]] = {}  # by each of `_keys`

    def put(self, version: Version) -> None:
        self.remove(version.subject, version.number)
        self._subjects.setdefault(version.subject, {})[version.number] = version
        for key in _keys(version):
            self._index.setdefault(key, {})[version.subject, version.number] = version
        self.max_id = max(self.max_id, version.id)

    def remove(self, subject: str, number: int) -> None:
        version = self._subjects.get(subject, {}).pop(number, None)
        if version is None:
            return
        if not self._subjects[subject]:
            del self._subjects[subject]
        for key in _keys(version):
            del self._index[key][subject, number]
            if not self._index[key]:
                del self._index[key]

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

    def with_id(self, schema_id: int, context: str) -> list[Version]:
        """Soft-deleted versions too: their ids are still in people's topics."""
        every = self._indexed(schema_id)
        own = [version for version in every if version.context == context]
        return own or [version for version in every if version.global_id and context == contexts.DEFAULT]

    def with_guid(self, guid: str) -> list[Version]:
        """Those of the default context come first."""
        return sorted(self._indexed(guid), key=lambda version: version.context)

    def with_schema(self, schema: Schema) -> list[Version]:
        """In any context, and in any spelling."""
        return self._indexed(identity(schema))

    def has_text(self, schema: Schema) -> bool:
        return identity(schema)[:2] in self._index

    def uses(self, schema_id: int, subject: str = "") -> list[Version]:
        """Looks in the subject's context.

        As in Confluent's registry, a subject that names none also stands for its namesake in another context, if only
        that one has the id.
        """
        context, name = contexts.split(subject)
        if context == contexts.DEFAULT:
            namesakes = (use.context for use in self._indexed(schema_id) if contexts.split(use.subject)[1] == name)
            context = min(namesakes, default=context)
        if found := self.with_id(schema_id, context):
            return found
        raise NotFoundError(f"Schema {schema_id} not found.", Code.SCHEMA_NOT_FOUND)

    def referrers(self, target: Version, *, deleted: bool = False) -> list[Version]:
        wanted = (target.subject, target.number)
        return [
            version
            for version in self.all_versions(deleted=deleted)
            if any((contexts.qualified(one.subject), one.version) == wanted for one in version.schema.references)
        ]

    def config(self, subject: str | None) -> Config:
        """Each setting comes from the narrowest scope that has it."""
        settings: dict[str, object] = {"compatibility_level": _DEFAULT_LEVEL}
        for scope in reversed(contexts.scopes(subject)):
            own = msgspec.structs.asdict(self.configs.get(scope, Config()))
            settings |= {name: value for name, value in own.items() if value is not None}
        return msgspec.structs.replace(Config(), **settings)

    def level(self, subject: str | None) -> CompatibilityLevel:
        return self.config(subject).compatibility_level or _DEFAULT_LEVEL

    def mode(self, subject: str | None) -> Mode:
        modes = [self.modes[scope] for scope in contexts.scopes(subject) if scope in self.modes]
        return Mode.READONLY_OVERRIDE if Mode.READONLY_OVERRIDE in modes else next(iter(modes), Mode.READWRITE)

    def _indexed(self, key: Hashable) -> list[Version]:
        return list(self._index.get(key, {}).values())


def identity(schema: Schema) -> tuple[str, str, bytes]:
    """Returns the type, the text and the rest, each equal for all spellings of one schema."""
    try:
        rules = format_of(schema.type)
        text = rules.normalized(rules.load(schema.text))
    except (InvalidSchemaError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        text = schema.text  # another registry wrote it, in a form that we serve but don't understand
    metadata = None if schema.metadata is None else Metadata().merged(schema.metadata)
    rule_set = None if schema.rule_set is None else RuleSet().merged(schema.rule_set)
    references = sorted(reference.explicit() for reference in schema.references)
    return schema.type, text, msgspec.json.encode((references, metadata, rule_set))


def _keys(version: Version) -> tuple[Hashable, ...]:
    whole = identity(version.schema)
    return version.id, version.guid, whole, whole[:2]
