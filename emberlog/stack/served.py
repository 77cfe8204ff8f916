"""What `emberlog up` runs: a local stack with its console, its metrics, TLS and logins."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from emberlog.console.server import web_server
from emberlog.stack.cluster import LocalCluster
from emberlog.stack.local import LocalStack
from emberlog_common.http.server import PortError
from emberlog_common.http.serving import Serving

CONSOLE_PORT = 8080
METRICS_PORT = 9404


class Ports(NamedTuple):
    """0 picks a free port. None takes the usual one if it is free, and else any: nobody asked for it."""

    broker: int
    registry: int
    console: int | None
    metrics: int | None


class ServedStack(LocalStack):
    console_url: str

    def __init__(
        self, data_dir: Path, ports: Ports, brokers: int | None, serving: Serving, admins: Sequence[str]
    ) -> None:
        super().__init__(data_dir, port=ports.broker, registry_port=ports.registry, brokers=brokers)
        self._serving, self._admins, self._ports = serving, admins, ports

    @property
    def cluster(self) -> LocalCluster | None:
        return self._cluster

    @property
    def protocol(self) -> str:
        return self._security.protocol

    @property
    def metrics_urls(self) -> list[str]:
        return [f"{url}/metrics" for url in self._metrics_urls]

    def _start(self, running: ExitStack) -> None:
        super()._start(running)
        security, registry_url = self._security, self.registry_url
        if not security.is_open:
            registry_url = running.enter_context(self._registry.listener(security.for_own_use())).url

        def start_console(port: int) -> str:
            connection = replace(self._own_connection, registry_url=registry_url)
            return running.enter_context(web_server(connection, security.for_console, port)).url

        try:
            self.console_url = start_console(CONSOLE_PORT if self._ports.console is None else self._ports.console)
        except PortError:
            if self._ports.console is not None:
                raise
            self.console_url = start_console(0)

    def _metrics_ports(self, count: int) -> Sequence[int | None]:
        first = self._ports.metrics
        if first is None:
            usual = set(range(METRICS_PORT, METRICS_PORT + count))
            wanted = {*range(self._ports.broker, self._ports.broker + count), *self._ports}
            first = METRICS_PORT if not usual & wanted and all(map(self._is_free, usual)) else 0
        return range(first, first + count) if first else [0] * count

    def _is_free(self, port: int) -> bool:
        host = self._serving.host
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError:
            return False
        return True
