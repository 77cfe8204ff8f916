"""Builds the registry's HTTP app, turns its failures into answers, and serves it on a thread."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import Metric
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from emberlog_common.http.families import gauge
from emberlog_common.http.server import WebServer
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import Connection
from emberlog_registry.errors import Code, RegistryError, RegistryUnavailableError
from emberlog_registry.rest import routes
from emberlog_registry.rest.requests import MAX_BODY_BYTES, MEDIA_TYPE
from emberlog_registry.store.catalog import Catalog
from emberlog_registry.store.store import RegistryStore
from emberlog_registry.store.topic import SchemasTopic

logger = logging.getLogger(__name__)


class RegistryThread:
    """Entering returns once every stored schema is loaded and `url` answers. Port 0 picks a free port."""

    url: str
    connection: Connection  # to this registry and its broker, with the credentials that it was given
    server: WebServer

    def __init__(self, connection: Connection, port: int = 0, serving: Serving | None = None) -> None:
        self._broker, self._port, self._serving = connection, port, serving or Serving()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._store = RegistryStore(stack.enter_context(closing(SchemasTopic(self._broker))))
            self._store.remembered(_warn_of_missing_keys)
            self._app = build_app(self._store)
            self.server = stack.enter_context(self.listener(self._serving, self._port))
            self.url = self.server.url
            self.connection = replace(self._broker, registry_url=self.url)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def listener(self, serving: Serving, port: int = 0) -> WebServer:
        """A way in to this registry. It may have several, each with its own locks."""
        return serving.server(
            self._app,
            name="registry",
            port=port,
            ready=self._store.check,
            metrics=self._families,
            max_body_bytes=MAX_BODY_BYTES,
            reading_posts=r"(/contexts/[^/]+)?(/subjects/[^/]+/?|/compatibility/.*)",
        )

    def _families(self) -> Iterator[Metric]:
        try:
            self._store.check()
            ready = True
        except RegistryUnavailableError:
            ready = False
        subjects, versions = self._store.remembered(
            lambda catalog: (len(catalog.subjects()), sum(1 for _ in catalog.all_versions()))
        )
        yield gauge("emberlog_registry_ready", "1 while /ready answers 200.", ready)
        yield gauge("emberlog_registry_subjects", "Subjects that are not deleted.", subjects)
        yield gauge("emberlog_registry_versions", "Their versions.", versions)


def _warn_of_missing_keys(catalog: Catalog) -> None:
    """The rule itself is served, so a client that finds no key fails, and writes no plain text."""
    encrypting = {
        version.subject
        for version in catalog.all_versions(deleted=True)
        if version.schema.rule_set and any("ENCRYPT" in (rule.type or "") for rule in version.schema.rule_set.rules)
    }
    if encrypting:
        logger.warning(
            "this registry has no /dek-registry, so clients can't get keys from it for the encryption rules of %s",
            ", ".join(sorted(encrypting)),
        )


class _Answer(JSONResponse):
    media_type = MEDIA_TYPE


def build_app(store: RegistryStore) -> ASGIApp:
    """Gathers the routes, and gives every failure Confluent's shape: an `error_code` and a `message`."""
    app = FastAPI(default_response_class=_Answer, openapi_url=None, redirect_slashes=False)
    app.state.store = store
    app.include_router(routes.router)

    @app.get("/")
    def root() -> Any:
        return {}

    @app.exception_handler(RegistryError)
    async def refused(_: Request, error: RegistryError) -> _Answer:
        return _failure(error)

    @app.exception_handler(HTTPException)
    async def not_routed(_: Request, error: HTTPException) -> _Answer:
        return _failure(RegistryError(f"HTTP {error.status_code} {error.detail}", error.status_code))

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> _Answer:
        first = error.errors()[0]
        code = Code.NO_SUCH_ROUTE if first["loc"][0] == "path" else Code.BAD_REQUEST
        return _failure(RegistryError(f"{first['loc'][-1]}: {first['msg']}", code))

    async def routed_before_unescaping(scope: Scope, receive: Receive, send: Send) -> None:
        """A subject may hold a slash, sent as %2F. Any route may follow `/contexts/NAME`."""
        path = scope["raw_path"].decode("latin-1").rstrip("/")
        if within := re.fullmatch(r"/contexts/([^/]+)(/.+)", path):
            scope["context"], path = within.groups()
        scope["path"] = path or "/"
        await app(scope, receive, send)

    return routed_before_unescaping


def _failure(error: RegistryError) -> _Answer:
    return _Answer({"error_code": error.code, "message": str(error)}, error.http_status)
