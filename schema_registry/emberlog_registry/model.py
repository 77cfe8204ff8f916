"""The registry's vocabulary."""

from enum import StrEnum
from typing import Any

import msgspec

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


class Schema(msgspec.Struct, frozen=True):
    text: str
    type: str = "AVRO"
    references: tuple[Reference, ...] = ()

    def fields(self) -> dict[str, Any]:
        """The schema as requests, answers and stored records spell it: defaults are left out."""
        fields: dict[str, Any] = {}
        if self.type != "AVRO":
            fields["schemaType"] = self.type
        if self.references:
            fields["references"] = msgspec.to_builtins(self.references)
        return fields | {"schema": self.text}


class Version(msgspec.Struct, frozen=True):
    subject: str
    number: int
    id: int
    schema: Schema
    deleted: bool = False

    def fields(self) -> dict[str, Any]:
        return {"subject": self.subject, "version": self.number, "id": self.id} | self.schema.fields()
