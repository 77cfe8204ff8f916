"""Where a contract's schemas come from: the registry, or a test."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.framed.frames import SchemaId
from emberlog_connectors.personal.keys import keyring
from emberlog_connectors.personal.sealing import unseal
from emberlog_connectors.registry import registry_client
from emberlog_registry.client import NotFoundError, RegisteredSchema, ResolvedSchema
from emberlog_registry.contracts import RuleSet
from emberlog_registry.errors import InvalidSchemaError
from emberlog_registry.model import SchemaFields

_SEALED = "emberlog:"


@dataclass(frozen=True)
class Subject:
    """The subject of an App's topic. A registry that is away fails the batch, and so never decides a verdict."""

    connection: Connection
    name: str
    kind: str  # of the topic's format
    has_ids: bool
    is_personal: bool

    @classmethod
    def of(cls, topic: str, format: Format, connection: Connection) -> "Subject":
        subject, is_personal = format.subject(topic), format.shape().holds_personal
        return cls(format.with_registry(connection), subject, format.kind, bool(format.frame_size), is_personal)

    def floors(self, at_least: int | None) -> Iterable[RegisteredSchema]:
        """Returns the versions that could be the floor, oldest first."""
        if not self.has_ids and (self.kind != "json" or at_least is None):
            raise DefinitionError(
                f"records in the format {self.kind} name no schema, so a Contract can't tell their rules. It can judge "
                f"json by a JSON Schema of {self.name}: give that version, as in Contract(at_least=1)"
            )
        try:
            found = self._version(at_least or "latest")
        except NotFoundError:
            wanted = f"version {at_least}" if at_least else "schema"
            raise DefinitionError(f"a Contract needs its rules, and the subject {self.name} has no {wanted}") from None
        if not self.has_ids and found.schema_type != "JSON":
            raise DefinitionError(f"the records are plain JSON, so a Contract needs {self.name} to hold JSON Schema")
        return [found] if at_least else self._versions()

    def written(self, schema_id: SchemaId) -> ResolvedSchema:
        """Returns the first version with this id, since it may be registered again later, or else the bare schema."""
        own = (each for each in self._versions() if schema_id in (each.id, each.guid))
        return next(own, None) or registry_client(self.connection).resolve(schema_id, self.name)

    def opened(self, message: Any, value: bytes) -> Any:
        """Returns the message with its personal fields as their producer had them."""
        return _changed(message, self._opened) if self.is_personal and _SEALED.encode() in value else message

    def _opened(self, value: str | bytes) -> str | bytes | None:
        [plain], problems = unseal(keyring(self.connection), [value.encode() if isinstance(value, str) else value])
        if problems:  # the decoder refuses a personal field like this, so it is some other text
            return value
        return plain.decode(errors="replace") if plain is not None and isinstance(value, str) else plain

    def _versions(self) -> Iterator[RegisteredSchema]:
        """Soft-deleted versions count, so that deleting one changes no verdict."""
        for number in registry_client(self.connection).versions(self.name, deleted=True):
            with suppress(NotFoundError):  # erased meanwhile
                yield self._version(number)

    def _version(self, number: int | str) -> RegisteredSchema:
        return registry_client(self.connection).version(self.name, number, deleted=True)


@dataclass(frozen=True)
class Given:
    """The one schema of a `Harness`, which stands for every version."""

    name: str
    schema: RegisteredSchema
    is_personal = False

    @classmethod
    def of(cls, topic: str, format: Format, contract: Mapping[str, Any] | None) -> "Given":
        if contract is None:
            raise DefinitionError('there is no registry here, so give the Harness contract={"ruleSet": ...}')
        try:
            fields = msgspec.convert(contract, SchemaFields)
            fields.check_nothing_lost(contract)
            (fields.rule_set or RuleSet()).check()
        except (msgspec.ValidationError, InvalidSchemaError) as mistake:
            raise DefinitionError(f"the Harness's contract is not valid: {mistake}") from None
        if not fields.rule_set:
            raise DefinitionError('the contract has no rules: it looks like {"ruleSet": {"domainRules": [...]}}')
        fields.schema_type = {"avro": "AVRO", "protobuf": "PROTOBUF"}.get(format.kind, "JSON")
        fields.schema = format.schema if format.kind == "protobuf" else json.dumps(format.schema)
        subject = format.subject(topic)
        return cls(subject, RegisteredSchema(fields.as_schema(), {}, subject, version=1, id=0, guid=None))

    def floors(self, at_least: int | None) -> Iterable[RegisteredSchema]:
        return [self.schema]

    def written(self, schema_id: SchemaId) -> ResolvedSchema:
        return self.schema

    def opened(self, message: Any, value: bytes) -> Any:
        return message


Source = Subject | Given


def _changed(value: Any, change: Callable[[str | bytes], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_changed(item, change) for item in value]
    is_sealed = isinstance(value, str | bytes) and value[: len(_SEALED)] in (_SEALED, _SEALED.encode())
    return change(value) if is_sealed else value
