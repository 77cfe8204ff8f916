"""The registry's vocabulary."""

from enum import StrEnum
from typing import Any

import msgspec

from emberlog_registry import contexts
from emberlog_registry.contracts import Metadata, RuleSet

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


class Version(msgspec.Struct, frozen=True):
    subject: str
    number: int
    id: int
    schema: Schema
    deleted: bool = False

    def fields(self) -> dict[str, Any]:
        return {"subject": self.subject, "version": self.number, "id": self.id} | self.schema.fields()
