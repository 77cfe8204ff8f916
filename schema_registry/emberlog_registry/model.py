"""The registry's vocabulary."""

import hashlib
import uuid
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import msgspec

from emberlog_registry import contexts
from emberlog_registry.contracts import JsonObject, Metadata, RuleSet, dropped_fields
from emberlog_registry.errors import InvalidSchemaError

MAX_ID = 2**31 - 1  # ids travel as 32-bit integers; version numbers share the bound


class CompatibilityLevel(StrEnum):
    NONE = "NONE"
    BACKWARD = "BACKWARD"
    BACKWARD_TRANSITIVE = "BACKWARD_TRANSITIVE"
    FORWARD = "FORWARD"
    FORWARD_TRANSITIVE = "FORWARD_TRANSITIVE"
    FULL = "FULL"
    FULL_TRANSITIVE = "FULL_TRANSITIVE"


class Mode(StrEnum):
    READWRITE = "READWRITE"
    READONLY = "READONLY"
    READONLY_OVERRIDE = "READONLY_OVERRIDE"
    IMPORT = "IMPORT"


class Config(JsonObject, frozen=True):
    """The settings of a subject, a context or the registry. One that is None is left to the wider scope."""

    compatibility_level: CompatibilityLevel | None = None
    compatibility_group: str | None = None  # a metadata property; only versions that agree on it are compared
    normalize: bool | None = None
    default_metadata: Metadata | None = None
    override_metadata: Metadata | None = None
    default_rule_set: RuleSet | None = None
    override_rule_set: RuleSet | None = None

    def fields(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))


class Reference(msgspec.Struct, frozen=True, order=True):
    """Says which registered version stands behind a name that a schema uses."""

    name: str
    subject: str
    version: int

    def within(self, context: str) -> "Reference":
        """A reference that names no context means that of the schema which holds it. The result names it."""
        if self.subject.startswith(":."):
            return self
        return Reference(self.name, contexts.qualified(self.subject, context), self.version)

    def explicit(self) -> "Reference":
        """Names even the default context, so that the reference means the same from within any other."""
        return Reference(self.name, ":{}:{}".format(*contexts.split(self.subject)), self.version)


class Schema(msgspec.Struct, frozen=True):
    text: str
    type: str = "AVRO"
    references: tuple[Reference, ...] = ()
    metadata: Metadata | None = None
    rule_set: RuleSet | None = None

    def fields(self) -> dict[str, Any]:
        """The schema as requests, answers and stored records spell it: defaults are left out."""
        fields: dict[str, Any] = {}
        if self.type != "AVRO":
            fields["schemaType"] = self.type
        if self.references:
            fields["references"] = msgspec.to_builtins(self.references)
        if self.metadata is not None:
            fields["metadata"] = msgspec.to_builtins(self.metadata)
        if self.rule_set is not None:
            fields["ruleSet"] = msgspec.to_builtins(self.rule_set)
        return fields | {"schema": self.text}

    @property
    def properties(self) -> dict[str, str]:
        return (self.metadata.properties if self.metadata else None) or {}

    def guid(self) -> str:
        """Returns the GUID that Confluent gives this very text: an MD5 of all its parts but the type."""
        digest = hashlib.md5(self.text.encode(), usedforsecurity=False)
        for reference in self.references:
            digest.update((reference.name + reference.subject).encode() + (reference.version % 2**32).to_bytes(4))
        for part in (self.metadata, self.rule_set):
            if part is not None:
                digest.update("".join(("\1", *part.hashed())).encode())
        return str(uuid.UUID(bytes=digest.digest()))

    def distinct_guid(self) -> str:
        """For where that one may be another schema's: it also leaves out where one part ends and the next begins."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, msgspec.json.encode(self.fields(), order="sorted").decode()))


class SchemaFields(msgspec.Struct, rename="camel"):
    """Reads what `Schema.fields` and `Version.fields` write."""

    schema: str = ""
    schema_type: str | None = None
    references: tuple[Reference, ...] | None = None
    metadata: Metadata | None = None
    rule_set: RuleSet | None = None
    subject: str | None = None
    version: int | None = None
    id: int | None = None
    guid: str | None = None

    def as_schema(self) -> Schema:
        return Schema(self.schema, self.schema_type or "AVRO", self.references or (), self.metadata, self.rule_set)

    def check_nothing_lost(self, given: Mapping[str, Any]) -> None:
        """Refuses tags, metadata or rules that were lost when this was read from `given`."""
        contract = {name: given.get(name) for name in ("metadata", "ruleSet", "schemaTagsToAdd", "schemaTagsToRemove")}
        if lost := list(dropped_fields(contract, self.as_schema().fields())):
            raise InvalidSchemaError(f"the field {lost[0]!r} is not supported")


class Version(msgspec.Struct, frozen=True):
    subject: str
    number: int
    id: int
    guid: str
    schema: Schema  # outside the default context, each of its references names a context
    deleted: bool = False
    global_id: bool = False  # written before there were contexts, so its id is found from the default context too

    @property
    def context(self) -> str:
        return contexts.context_of(self.subject)

    def fields(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "version": self.number,
            "id": self.id,
            "guid": self.guid,
        } | self.schema.fields()
