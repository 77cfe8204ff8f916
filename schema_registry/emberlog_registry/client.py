"""A small client for any registry with Confluent's REST API."""

import json
import re
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx

from emberlog_common.kafka.client.broker_socket import HOW_TO_SET, speaks_tls, tls_refusal
from emberlog_common.kafka.client.errors import AccessError
from emberlog_common.kafka.connection import Connection
from emberlog_registry.errors import Code, NotFoundError, RegistryError, RegistryUnavailableError
from emberlog_registry.model import Reference, Schema

__all__ = ["NotFoundError", "RegisteredSchema", "RegistryClient", "RegistryError", "RegistryUnavailableError"]

_REQUEST_TIMEOUT = 60.0  # seconds; longer than the registry waits for its broker
_RETRIED_STATUSES = (408, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class RegisteredSchema:
    subject: str
    version: int
    id: int
    schema_type: str
    text: str

    @property
    def schema(self) -> Any:
        return json.loads(self.text)


class RegistryClient:
    """Retries through an outage for `patience` seconds. Avro schemas arrive with their references inlined."""

    def __init__(self, connection: Connection, patience: float = 30.0) -> None:
        url, security = connection.registry_url, connection.credentials.registry
        self._connection, self._patience = connection, patience
        self._by_id: dict[int, Any] = {}
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
            if "@" in parts.path + parts.query + parts.fragment:  # a password's start would pass for a port
                raise RegistryError("the registry's URL has a password with / ? or #: put it in basic.auth.user.info")
            # Loading the certificate store is the slowest part of making a client.
            verify = security.tls.context() if parts.scheme == "https" else False
            self._http = httpx.Client(base_url=url, timeout=_REQUEST_TIMEOUT, verify=verify)
        except (ValueError, httpx.InvalidURL):
            shown = without_password(url)
            raise RegistryError(f"the registry's URL must look like http://HOST:PORT, not {shown!r}") from None
        if security.user_info and parts.username is None:
            self._http.auth = httpx.BasicAuth(*security.user_info.split(":", 1))
        self._address = parts.netloc.rpartition("@")[2]  # with no password, for messages

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._connection, self._patience)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def check_access(self) -> None:
        """Raises AccessError if TLS or the login fails. A registry that is down is left for the caller to find."""
        with suppress(RegistryError):
            self._call_once("GET", "/schemas/types", None)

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

    def schema_by_id(self, schema_id: int) -> Any:
        """Parsed JSON."""
        if schema_id not in self._by_id:
            text = self._call("GET", f"/schemas/ids/{schema_id}?format=resolved")["schema"]
            try:
                self._by_id[schema_id] = json.loads(text)
            except ValueError:
                raise RegistryError(
                    f"schema {schema_id} is neither Avro nor JSON Schema", Code.INVALID_SCHEMA
                ) from None
        return self._by_id[schema_id]

    def source_by_id(self, schema_id: int) -> Schema:
        """The text with its type and references. Not cached."""
        found = self._call("GET", f"/schemas/ids/{schema_id}?format=resolved")
        references = tuple(
            Reference(one["name"], one["subject"], one["version"]) for one in found.get("references", ())
        )
        return Schema(found["schema"], found.get("schemaType", "AVRO"), references)

    def latest(self, subject: str) -> RegisteredSchema:
        return self.version(subject, "latest")

    def version(self, subject: str, version: int | str) -> RegisteredSchema:
        found = self._call("GET", f"/subjects/{_escaped(subject)}/versions/{_escaped(str(version))}?format=resolved")
        return RegisteredSchema(
            subject, found["version"], found["id"], found.get("schemaType", "AVRO"), found["schema"]
        )

    def subjects(self) -> list[str]:
        return list(self._call("GET", "/subjects"))

    def versions(self, subject: str) -> list[int]:
        return list(self._call("GET", f"/subjects/{_escaped(subject)}/versions"))

    def delete(self, subject: str, version: int | None = None, *, permanent: bool = False) -> list[int]:
        """The versions deleted. A permanent delete must follow a soft one."""
        path = f"/subjects/{_escaped(subject)}" + ("" if version is None else f"/versions/{version}")
        deleted = self._call("DELETE", f"{path}?permanent={str(permanent).lower()}")
        return list(deleted) if version is None else [deleted]

    def compatibility(self, subject: str | None = None) -> str:
        return str(self._call("GET", f"{_config_path(subject)}?defaultToGlobal=true")["compatibilityLevel"])

    def set_compatibility(self, level: str, subject: str | None = None) -> None:
        self._call("PUT", _config_path(subject), {"compatibility": level})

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
        try:
            response = self._http.request(method, path, json=body)
        except httpx.RequestError as error:
            raise self._refusal(error) or RegistryUnavailableError(
                f"can't reach the schema registry at {self._address}: {error}"
            ) from None
        if response.status_code in (401, 403):
            raise AccessError(f"the schema registry at {self._address} {self._denial(response)}")
        try:
            answer = response.json()
            if response.is_success:
                return answer
            code, message = int(answer["error_code"]), str(answer["message"])
        except (ValueError, LookupError, TypeError):
            # A proxy's 404 says nothing about the schema, so it must not pass for "not found".
            raise RegistryUnavailableError(
                f"{self._address} answered HTTP {response.status_code}, and not as a schema registry"
            ) from None
        if response.status_code in _RETRIED_STATUSES:
            raise RegistryUnavailableError(f"the schema registry at {self._address} failed: {message}", code)
        if code == Code.NO_SUCH_ROUTE:
            raise RegistryUnavailableError(f"the schema registry at {self._address} has no route {response.url.path}")
        raise (NotFoundError if response.status_code == 404 else RegistryError)(message, code)

    def _denial(self, response: httpx.Response) -> str:
        if response.status_code == 403:
            return f"does not allow this client to {response.request.method} {response.url.path}"
        if "authorization" in response.request.headers:
            return "refused the login: the user or the password is wrong"
        return f"wants a login: set basic.auth.user.info {HOW_TO_SET}"

    def _refusal(self, error: httpx.RequestError) -> AccessError | None:
        """None for a failure that may pass."""
        peer, url = f"the schema registry at {self._address}", self._http.base_url
        cause: BaseException | None = error
        while cause and not isinstance(cause, ssl.SSLError):
            cause = cause.__cause__ or cause.__context__
        if getattr(cause, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return AccessError(f"{peer} does not speak TLS: its URL starts with http://")
        hung_up = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
        if hung_up and url.scheme == "http" and speaks_tls((url.host, url.port or 80)):
            return AccessError(f"{peer} speaks TLS: its URL starts with https://")
        return tls_refusal(cause, peer, "schema.registry.")


def without_password(url: str) -> str:
    return re.sub(r"(?s)^(\w+://)?.*@", r"\1", url)


def _config_path(subject: str | None) -> str:
    return "/config" if subject is None else f"/config/{_escaped(subject)}"


def _escaped(part: str) -> str:
    if not part:
        raise RegistryError("a subject or version can't be empty", Code.INVALID_SUBJECT)
    return quote(part, safe="", errors="surrogateescape").replace(".", "%2E")  # ".." would leave the path
