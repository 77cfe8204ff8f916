"""Runs the registry's HTTP server on a thread."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Self

from prometheus_client import Metric

from emberlog_common.http.families import gauge
from emberlog_common.http.server import WebServer
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import Connection
from emberlog_registry.errors import RegistryUnavailableError
from emberlog_registry.rest.app import build_app
from emberlog_registry.rest.requests import MAX_BODY_BYTES
from emberlog_registry.store.store import Store
from emberlog_registry.store.topic import SchemasTopic


class RegistryThread:
    """Entering returns once every stored schema is loaded and `url` answers. Port 0 picks a free port."""

    url: str
    connection: Connection  # to this registry and its broker, with the credentials that it was given
    server: WebServer

    def __init__(self, connection: Connection, port: int = 0, serving: Serving | None = None) -> None:
        self._broker, self._port, self._serving = connection, port, serving or Serving()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._store = Store(stack.enter_context(closing(SchemasTopic(self._broker))))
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
