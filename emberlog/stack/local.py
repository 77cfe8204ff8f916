"""A schema registry inside this process, with a broker beside it or a cluster of broker processes."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from emberlog.stack.cluster import MAX_BROKERS, LocalCluster, broker_count, is_cluster
from emberlog.stack.security import OWN_LISTENER, StackSecurity
from emberlog_broker.server.running import BrokerThread
from emberlog_common.errors import EmberlogError
from emberlog_common.http.serving import Serving
from emberlog_common.kafka.connection import using_client_file
from emberlog_registry.server import RegistryThread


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
                LocalCluster(self.data_dir, self._port, metrics_ports, self._security)
            )
            self._metrics_urls = self._cluster.metrics_urls
            self._own_connection = self._cluster.own_connection
            return self._cluster.bootstrap_servers
        settings = {"log.dirs": str(self.data_dir), **self._security.broker_settings(self._port, metrics_ports[0])}
        thread = running.enter_context(BrokerThread(settings))
        self._metrics_urls = [thread.broker.meter.url] if metrics_ports[0] is not None and thread.broker.meter else []
        self._own_connection = self._security.own_connection(thread.addresses.get(OWN_LISTENER, thread.address))
        return thread.address

    def _metrics_ports(self, count: int) -> Sequence[int | None]:
        return [None] * count


def _temporary_folder(running: ExitStack) -> Path:
    return Path(running.enter_context(TemporaryDirectory(prefix="emberlog-", ignore_cleanup_errors=True)))
