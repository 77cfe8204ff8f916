"""Where a contract's schemas come from: the registry, or a test.

A *label* names a schema in messages. A record is *written* with one schema, and the *ruling* one has its rules.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from emberlog_common.errors import DefinitionError
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.framed.frames import frame_size, schema_id_of
from emberlog_connectors.personal.keys import keyring
from emberlog_connectors.personal.sealing import unseal
from emberlog_connectors.registry import registry_client
from emberlog_registry.client import NotFoundError, RegisteredSchema, ResolvedSchema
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

    def expected(self, at_least: int | None) -> tuple[str, ResolvedSchema, bool]:
        """Returns the schema that records are likely to meet, and whether the App itself has chosen it."""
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
        return self._label(found), found, at_least is not None

    def frame_of(self, value: bytes) -> bytes:
        return value[: frame_size(value)] if self.has_ids else b""

    def schemas(self, frame: bytes, at_least: int | None) -> tuple[str, ResolvedSchema, ResolvedSchema]:
        """Returns the ruling schema after its label, and then the written one."""
        client, schema_id = registry_client(self.connection), schema_id_of(frame)
        written = None if schema_id is None else client.resolve(schema_id, self.name)
        if at_least is not None:
            numbers = [number for number in client.versions(self.name, deleted=True) if number >= at_least]
            if not any(schema_id in (each.id, each.guid or each.id) for each in map(self._version, numbers)):
                floor = self._version(at_least)
                return self._label(floor), floor, written or floor
        assert written, "`expected` has refused records with no id"
        return f"schema {schema_id}", written, written

    def opened(self, message: Any, value: bytes) -> Any:
        """Returns the message with its personal fields as their producer had them."""
        return _changed(message, self._opened) if self.is_personal and _SEALED.encode() in value else message

    def _opened(self, value: str | bytes) -> str | bytes | None:
        [plain], problems = unseal(keyring(self.connection), [value.encode() if isinstance(value, str) else value])
        if problems:  # the decoder refuses a personal field like this, so it is some other text
            return value
        return plain.decode(errors="replace") if plain is not None and isinstance(value, str) else plain

    def _version(self, number: int | str) -> RegisteredSchema:
        return registry_client(self.connection).version(self.name, number, deleted=number != "latest")

    def _label(self, version: RegisteredSchema) -> str:
        return f"version {version.version} of {self.name}"


@dataclass(frozen=True)
class Given:
    """The one schema of a `Harness`."""

    schema: ResolvedSchema
    has_ids: bool
    is_personal = False
    _label = "the Harness's contract"

    @classmethod
    def of(cls, format: Format, contract: Mapping[str, Any] | None) -> "Given":
        if contract is None:
            raise DefinitionError('there is no registry here, so give the Harness contract={"ruleSet": ...}')
        try:
            fields = msgspec.convert(contract, SchemaFields)
        except msgspec.ValidationError as mistake:
            raise DefinitionError(f"the Harness's contract is not valid: {mistake}") from None
        if not fields.rule_set:
            raise DefinitionError('the contract has no rules: it looks like {"ruleSet": {"domainRules": [...]}}')
        fields.schema, fields.schema_type = json.dumps(format.schema), "AVRO" if format.kind == "avro" else "JSON"
        return cls(ResolvedSchema(fields.as_schema(), {}), bool(format.frame_size))

    def expected(self, at_least: int | None) -> tuple[str, ResolvedSchema, bool]:
        return self._label, self.schema, True

    def frame_of(self, value: bytes) -> bytes:
        return value[: frame_size(value)] if self.has_ids else b""

    def schemas(self, frame: bytes, at_least: int | None) -> tuple[str, ResolvedSchema, ResolvedSchema]:
        return self._label, self.schema, self.schema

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
