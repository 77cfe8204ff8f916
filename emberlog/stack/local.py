"""A registry in this process, with a broker beside it or a cluster of processes. `emberlog up` adds the console."""

import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, Self

from emberlog.console.own_brokers import OwnBrokers
from emberlog.console.server import web_server
from emberlog.stack.cluster import MAX_BROKERS, LocalCluster, broker_count, is_cluster
from emberlog.stack.security import OWN_LISTENER, StackSecurity
from emberlog_broker.server.running import BrokerThread
from emberlog_common.errors import EmberlogError
from emberlog_common.http.server import PortError
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import using_client_file
from emberlog_registry.server import RegistryThread

CONSOLE_PORT = 8080
METRICS_PORT = 9404


class LocalStack:
    """Runs a broker at `bootstrap_servers` and a registry at `registry_url` while it is open as a context manager.

    >>> with LocalStack() as stack:
    ...     print(stack.bootstrap_servers, stack.registry_url)
    127.0.0.1:... http://127.0.0.1:...

    Args:
        data_dir: The folder for the log. By default, a temporary one that is deleted when the stack closes.
        host: The address to listen on.
        port: The first broker's port. 0 picks a free one.
        registry_port: The registry's port. 0 picks a free one.
        brokers: How many to run: by default, as many as `data_dir` last had. More than one need Java, for ZooKeeper.

    Raises:
        EmberlogError: The number of brokers is not valid or, on entering, a server can't start.
    """

    data_dir: Path
    bootstrap_servers: str
    registry_url: str

    def __init__(
        self,
        data_dir: str | os.PathLike[str] | None = None,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        registry_port: int = 0,
        brokers: int | None = None,
    ) -> None:
        if brokers is not None and not 1 <= brokers <= MAX_BROKERS:
            raise EmberlogError(f"a local stack has 1 to {MAX_BROKERS} brokers, not {brokers}")
        self._brokers = brokers
        self._cluster: LocalCluster | None = None
        self._wanted_dir, self._port, self._registry_port = data_dir, port, registry_port
        self._serving = Serving(host=host)
        self._admins: Sequence[str] = ()
        self._more_settings: dict[str, str] = {}  # for every broker
        self._running = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as running:
            running.enter_context(using_client_file(None))
            self._start(running)
            self._running = running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _start(self, running: ExitStack) -> None:
        self.data_dir = Path(self._wanted_dir or _temporary_folder(running)).absolute()
        self._security = StackSecurity(self._serving, self._admins, lambda: _temporary_folder(running))
        self.bootstrap_servers = self._start_brokers(running)
        registry = RegistryThread(self._own_connection, self._registry_port, self._serving)
        self._registry = running.enter_context(registry)
        self.registry_url = registry.url

    def _start_brokers(self, running: ExitStack) -> str:
        count = self._brokers or broker_count(self.data_dir)
        metrics_ports = self._metrics_ports(count)
        if count > 1 or is_cluster(self.data_dir):
            self._cluster = running.enter_context(
                LocalCluster(self.data_dir, self._port, metrics_ports, self._security, self._more_settings)
            )
            self._metrics_urls = self._cluster.metrics_urls
            self._own_connection = self._cluster.own_connection
            return self._cluster.bootstrap_servers
        settings = {"log.dirs": str(self.data_dir), **self._security.broker_settings(self._port, metrics_ports[0])}
        thread = running.enter_context(BrokerThread(settings | self._more_settings))
        self._metrics_urls = [thread.broker.meter.url] if metrics_ports[0] is not None and thread.broker.meter else []
        self._own_connection = self._security.own_connection(thread.addresses.get(OWN_LISTENER, thread.address))
        return thread.address

    def _metrics_ports(self, count: int) -> Sequence[int | None]:
        return [None] * count


def _temporary_folder(running: ExitStack) -> Path:
    return Path(running.enter_context(TemporaryDirectory(prefix="emberlog-", ignore_cleanup_errors=True)))


class Ports(NamedTuple):
    """0 picks a free port. None takes the usual one if it is free, and else any: nobody asked for it."""

    broker: int
    registry: int
    console: int | None
    metrics: int | None


class ServedStack(LocalStack):
    """Is what `emberlog up` runs: a local stack with its console, its metrics, TLS and logins."""

    console_url: str

    def __init__(
        self,
        data_dir: Path,
        ports: Ports,
        brokers: int | None,
        serving: Serving,
        admins: Sequence[str],
        remote_storage: str | None = None,
    ) -> None:
        super().__init__(data_dir, port=ports.broker, registry_port=ports.registry, brokers=brokers)
        self._serving, self._admins, self._ports = serving, admins, ports
        if remote_storage:
            self._more_settings = {"remote.log.storage.system.enable": "true", "remote.log.storage.url": remote_storage}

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
            addresses = dict(enumerate(self.bootstrap_servers.split(","), start=1))
            own = OwnBrokers(addresses, self._cluster.start_again if self._cluster else None)
            return running.enter_context(web_server(connection, security.for_console, port, own)).url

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
