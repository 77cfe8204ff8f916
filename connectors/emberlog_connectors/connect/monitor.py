"""Serves a connector's `/health`, `/ready` and `/metrics`, if `metrics_listener` asks for it."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from emberlog_common.errors import DefinitionError
from emberlog_connectors.connect.batch import listed
from emberlog_connectors.connect.delivery import Delivery
from emberlog_connectors.monitoring import Running, metrics_server, query_families

if TYPE_CHECKING:
    from emberlog_connectors.connect.connector import Connector


class ConnectorMonitor:
    def __init__(self, connector: Connector) -> None:
        self._connector, self._name = connector, connector.name
        self._watched: tuple[Running, Delivery] | None = None
        self._warnings = 0

    @contextmanager
    def serving(self) -> Iterator[None]:
        if not (listener := self._setting("listener")):
            yield
            return
        tls_cert, tls_key, credentials = map(self._setting, ("tls_cert", "tls_key", "credentials"))
        server = metrics_server(
            listener,
            tls_cert,
            tls_key,
            credentials,
            self._allowed_hosts(),
            queries=self._queries,
            metrics=self._collect,
        )
        with server as running:
            self.say(f"metrics at {running.url}/metrics")
            yield

    def watch(self, query: Running, delivery: Delivery) -> None:
        self._watched = (query, delivery)

    def say(self, line: str) -> None:
        print(f"{self._name}: {line}", file=sys.stderr, flush=True)

    def warn(self, lines: list[str]) -> None:
        self._warnings += len(lines)
        for line in lines:
            self.say(line)

    def _setting(self, name: str) -> Any:
        return getattr(self._connector, f"metrics_{name}") or os.environ.get(f"EMBERLOG_METRICS_{name.upper()}") or None

    def _allowed_hosts(self) -> list[str]:
        if self._connector.metrics_allowed_hosts:
            return listed(self._connector.metrics_allowed_hosts)
        try:
            return msgspec.json.decode(self._setting("allowed_hosts") or "[]", type=list[str])
        except msgspec.DecodeError:
            raise DefinitionError('EMBERLOG_METRICS_ALLOWED_HOSTS must be JSON, such as ["example.org"]') from None

    def _queries(self) -> dict[str, Running]:
        return {self._name: self._watched[0]} if self._watched else {}

    def _collect(self) -> Iterator[Any]:
        from emberlog_common.http.families import counter

        if not self._watched:
            return
        _, delivery = self._watched
        yield from query_families(self._queries(), {self._name: delivery.totals})
        for name, about, count in (
            ("rows_written", "Rows and deletes that the sink took.", delivery.rows),
            ("dead_letters", "Rows that were set aside.", delivery.letters),
            ("warnings", "Warnings about the source.", self._warnings),
        ):
            yield counter(f"emberlog_connector_{name}", about, {self._name: count}, "query")
