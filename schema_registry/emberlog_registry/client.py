"""A small client for any registry with Confluent's REST API."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from urllib.parse import quote, urlencode

import msgspec

from emberlog_common.kafka.connection import Connection
from emberlog_registry import contexts
from emberlog_registry.endpoint import Endpoint, split_urls, without_password
from emberlog_registry.errors import Code, InvalidSchemaError, NotFoundError, RegistryError, RegistryUnavailableError
from emberlog_registry.formats import avro_names
from emberlog_registry.formats.document import dump
from emberlog_registry.model import Reference, Schema, SchemaFields

__all__ = [
    "NotFoundError",
    "RegisteredSchema",
    "RegistryClient",
    "RegistryError",
    "RegistryUnavailableError",
    "ResolvedSchema",
    "without_password",
]


@dataclass(frozen=True)
class ResolvedSchema:
    """A schema with all that it takes to read its records."""

    source: Schema  # as registered: its text, type, references, metadata and rule set
    referenced: Mapping[str, str]  # the texts of its references and of theirs, by name, the nearest first

    @property
    def schema_type(self) -> str:
        return self.source.type

    @cached_property
    def text(self) -> str:
        """An Avro schema has its references inlined. Any other is as registered."""
        if self.schema_type != "AVRO" or not self.referenced:
            return self.source.text
        try:
            referenced = [json.loads(text) for text in self.referenced.values()]
            return dump(avro_names.inlined(json.loads(self.source.text), referenced[::-1]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InvalidSchemaError(f"the schema or one of its references is not Avro: {error!r}") from None

    @property
    def schema(self) -> Any:
        """The text as parsed JSON."""
        try:
            return json.loads(self.text)
        except ValueError:
            raise InvalidSchemaError(f"the {self.schema_type} schema is not JSON") from None


@dataclass(frozen=True)
class RegisteredSchema(ResolvedSchema):
    subject: str
    version: int
    id: int
    guid: str | None  # not every registry has them


class RegistryClient:
    """Retries through an outage for `patience` seconds, and follows references itself.

    The connection's URL may be several, parted by commas. One that ends in `/contexts/NAME` works in that context.
    """

    def __init__(self, connection: Connection, patience: float = 30.0) -> None:
        self._connection, self._patience = connection, patience
        self._endpoints = [Endpoint(url, connection) for url in split_urls(connection.registry_url)]
        self._resolved: dict[tuple[int | str, str | None, bool], ResolvedSchema] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._connection, self._patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for endpoint in self._endpoints:
            endpoint.close()

    def check_access(self) -> None:
        """Raises AccessError if TLS or the login fails. A registry that is down is left for the caller to find."""
        for endpoint in self._endpoints:
            with suppress(RegistryError):
                endpoint.call("GET", "/schemas/types", None)

    def register(
        self, subject: str, schema_text: str, schema_type: str = "AVRO", references: Sequence[Reference] = ()
    ) -> int:
        body = Schema(schema_text, schema_type, tuple(references)).fields()
        return int(self._call("POST", f"/subjects/{_escaped(subject)}/versions", body)["id"])

    def problems(
        self, subject: str, schema_text: str, schema_type: str = "AVRO", references: Sequence[Reference] = ()
    ) -> list[str]:
        """Why the subject would refuse the schema; empty when it would take it."""
        body = Schema(schema_text, schema_type, tuple(references)).fields()
        verdict = self._call("POST", f"/compatibility/subjects/{_escaped(subject)}/versions?verbose=true", body)
        return [] if verdict["is_compatible"] else verdict.get("messages") or ["the registry gave no reason"]

    def resolve(self, schema_id: int | str, subject: str | None = None, *, serialized: bool = False) -> ResolvedSchema:
        """Takes an id, or a GUID as text. The record's subject says which context an id belongs to.

        With `serialized`, Protobuf texts are asked for as descriptors in base64, which are read with no compiler.
        """
        if (key := (schema_id, subject, serialized)) not in self._resolved:
            is_guid = isinstance(schema_id, str)
            path = f"/schemas/{'guids' if is_guid else 'ids'}/{_escaped(str(schema_id))}"
            found = self._fetch(path, {"subject": subject} if subject and not is_guid else {}, serialized)
            if is_guid and found.references and not found.subject:
                context = self._call("GET", f"{path}/ids")[0]["context"]
            else:
                context = contexts.context_of(found.subject or subject or "")
            self._resolved[key] = ResolvedSchema(found.as_schema(), self._referenced(found, context, serialized))
        return self._resolved[key]

    def source_by_id(self, schema_id: int) -> Schema:
        """The schema as registered, but that an Avro text has its references inlined."""
        found = self.resolve(schema_id)
        return msgspec.structs.replace(found.source, text=found.text)

    def latest(self, subject: str) -> RegisteredSchema:
        return self.version(subject, "latest")

    def version(self, subject: str, version: int | str, *, deleted: bool = False) -> RegisteredSchema:
        """With `deleted`, a soft-deleted version is found too."""
        found = self._fetch(_version_path(subject, version), {"deleted": "true"} if deleted else {})
        referenced = self._referenced(found, contexts.context_of(found.subject or subject))
        return RegisteredSchema(found.as_schema(), referenced, subject, found.version or 0, found.id or 0, found.guid)

    def subjects(self, *, deleted: bool = False) -> list[str]:
        return list(self._call("GET", "/subjects?deleted=true" if deleted else "/subjects"))

    def versions(self, subject: str, *, deleted: bool = False) -> list[int]:
        """Oldest first. With `deleted`, soft-deleted versions are listed too."""
        return sorted(self._call("GET", f"/subjects/{_escaped(subject)}/versions{'?deleted=true' if deleted else ''}"))

    def delete(self, subject: str, version: int | None = None, *, permanent: bool = False) -> list[int]:
        """The versions deleted. A permanent delete must follow a soft one."""
        path = f"/subjects/{_escaped(subject)}" + ("" if version is None else f"/versions/{version}")
        deleted = self._call("DELETE", f"{path}?permanent={str(permanent).lower()}")
        return list(deleted) if version is None else [deleted]

    def compatibility(self, subject: str | None = None) -> str:
        return str(self._call("GET", f"{_config_path(subject)}?defaultToGlobal=true")["compatibilityLevel"])

    def set_compatibility(self, level: str, subject: str | None = None) -> None:
        self._call("PUT", _config_path(subject), {"compatibility": level})

    def config(self, subject: str | None = None) -> dict[str, Any]:
        """The registry's settings, or those that a subject has of its own."""
        try:
            return dict(self._call("GET", _config_path(subject)))
        except NotFoundError:
            return {}

    def set_config(self, settings: dict[str, Any], subject: str | None = None) -> None:
        self._call("PUT", _config_path(subject), settings)

    def mode(self) -> str:
        return str(self._call("GET", "/mode")["mode"])

    def set_mode(self, mode: str) -> None:
        self._call("PUT", "/mode?force=true", {"mode": mode})

    def import_version(self, found: RegisteredSchema) -> None:
        """Stores another registry's version with its id and number, which takes the mode IMPORT."""
        body = found.source.fields() | {"id": found.id, "version": found.version, "guid": found.guid}
        self._call("POST", f"/subjects/{_escaped(found.subject)}/versions", body)

    def _referenced(self, schema: SchemaFields, context: str, serialized: bool = False) -> dict[str, str]:
        """Where two references share a name, the nearer one counts."""
        texts: dict[str, str] = {}
        pending = [reference.within(context) for reference in schema.references or ()]
        for reference in pending:
            if reference.name in texts:
                continue
            try:
                target = self._fetch(
                    _version_path(reference.subject, reference.version), {"deleted": "true"}, serialized
                )
            except NotFoundError as error:
                raise InvalidSchemaError(f"the reference {reference.name!r} leads nowhere: {error}") from None
            texts[reference.name] = target.schema
            pending += [inner.within(contexts.context_of(reference.subject)) for inner in target.references or ()]
        return texts

    def _fetch(self, path: str, query: dict[str, str], serialized: bool = False) -> SchemaFields:
        answer = self._call("GET", f"{path}?{urlencode(query)}".removesuffix("?"))
        if not isinstance(answer, dict) or not answer.get("schema"):  # so it says nothing of the schema or its records
            raise RegistryUnavailableError(f"the registry's answer to {path} holds no schema")
        if serialized and answer.get("schemaType") == "PROTOBUF":  # a registry may refuse the format for other types
            return self._fetch(path, query | {"format": "serialized"})
        try:
            return msgspec.convert(answer, SchemaFields)
        except msgspec.ValidationError as error:
            raise InvalidSchemaError(f"the registry's answer to {path} is not understood: {error}") from None

    def _call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            try:
                return self._call_once(method, path, body)
            except RegistryUnavailableError:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 1.0)

    def _call_once(self, method: str, path: str, body: dict[str, Any] | None) -> Any:
        """Tries each address, and the one that answers is tried first from then on."""
        endpoints, outages = self._endpoints, []
        for index, endpoint in enumerate(endpoints):
            try:
                return endpoint.call(method, path, body)
            except RegistryUnavailableError as outage:
                outages.append(outage)
                self._endpoints = endpoints[index + 1 :] + endpoints[: index + 1]
        raise RegistryUnavailableError("; ".join(map(str, outages)), outages[-1].code)


def _version_path(subject: str, version: int | str) -> str:
    return f"/subjects/{_escaped(subject)}/versions/{_escaped(str(version))}"


def _config_path(subject: str | None) -> str:
    return "/config" if subject is None else f"/config/{_escaped(subject)}"


def _escaped(part: str) -> str:
    if not part:
        raise RegistryError("a subject or version can't be empty", Code.INVALID_SUBJECT)
    return quote(part, safe="", errors="surrogateescape").replace(".", "%2E")  # ".." would leave the path
