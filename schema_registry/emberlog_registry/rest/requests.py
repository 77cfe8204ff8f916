"""What the routes take from a request: bodies, path parts and paging."""

import uuid
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote

import msgspec
from fastapi import Depends, Query, Request

from emberlog_registry import contexts
from emberlog_registry.errors import Code, InvalidSchemaError, RegistryError
from emberlog_registry.model import MAX_ID, SchemaFields
from emberlog_registry.store.store import RegistryStore

T = TypeVar("T")

MAX_BODY_BYTES = 2 * 1024 * 1024
MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
# A web page may post forms and plain text to any address without asking, so those types stay out.
_BODY_TYPES = (MEDIA_TYPE, "application/vnd.schemaregistry+json", "application/json", "application/octet-stream")


@dataclass
class Paging:
    offset: Annotated[int, Query(ge=0)] = 0
    limit: int = -1

    def of(self, items: list[T]) -> list[T]:
        return items[self.offset :] if self.limit < 0 else items[self.offset : self.offset + self.limit]


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError as error:
        raise RegistryError(f"the request is not valid: {error}", Code.INVALID_REQUEST) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise RegistryError(f"the request is not JSON: {error}", Code.BAD_REQUEST) from None


async def _body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() not in _BODY_TYPES:
        raise RegistryError(f"send the header 'Content-Type: {MEDIA_TYPE}'", Code.UNSUPPORTED_MEDIA_TYPE)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise RegistryError(f"the request exceeds the limit of {MAX_BODY_BYTES:,} bytes", Code.REQUEST_TOO_LARGE)
    return bytes(body)


async def _schema_request(request: Request) -> SchemaFields:
    body = await _body(request)
    sent = decode(body, SchemaFields)
    sent.check_nothing_lost(decode(body, dict[str, Any]))
    try:
        sent.guid = str(uuid.UUID(sent.guid)) if sent.guid else None
    except ValueError:
        raise InvalidSchemaError("the 'guid' is not a UUID") from None
    return sent


async def _store(request: Request) -> RegistryStore:
    store: RegistryStore = request.app.state.store
    return store


async def _context(request: Request) -> str:
    """The context that the URL starts with, as `/contexts/.staging` or with no dot."""
    name = _unescaped(request.scope.get("context", "")).strip(":").removeprefix(".")
    if ":" in name:
        raise RegistryError("a context's name has no colon in it", Code.INVALID_SUBJECT)
    return f".{name}"


async def _subject(request: Request) -> str:
    """Where the path has no subject, this is the context, and empty for the default one."""
    return contexts.qualified(_unescaped(request.path_params.get("subject", "")), await _context(request))


async def _scope(request: Request) -> str | None:
    return await _subject(request) or None


async def _subject_of_id(request: Request, subject: str = "") -> str:
    return contexts.qualified(subject, await _context(request))


def _unescaped(part: str) -> str:
    try:
        return unquote(part, errors="strict")
    except UnicodeError:
        raise RegistryError("the subject is not UTF-8", Code.INVALID_SUBJECT) from None


async def _version(version: str) -> int | None:
    if version in ("latest", "-1"):
        return None
    if version.isascii() and version.isdecimal() and len(version) <= 10 and 0 < int(version) <= MAX_ID:
        return int(version)
    raise RegistryError(f"a version is 'latest' or 1 to {MAX_ID}, not {version[:40]!r}", Code.INVALID_VERSION)


Body = Annotated[bytes, Depends(_body)]
SchemaBody = Annotated[SchemaFields, Depends(_schema_request)]
TheStore = Annotated[RegistryStore, Depends(_store)]
Subject = Annotated[str, Depends(_subject)]
SubjectOrAll = Annotated[str | None, Depends(_scope)]
SubjectOfId = Annotated[str, Depends(_subject_of_id)]
Context = Annotated[str, Depends(_context)]
VersionOrLatest = Annotated[int | None, Depends(_version)]
Page = Annotated[Paging, Depends()]
