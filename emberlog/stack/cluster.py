"""ZooKeeper and several brokers on this machine, each a process.

Broker 1 has the data directory itself, as a single broker does. The rest lies in its folder `cluster`.
"""

import fcntl
import logging
import os
import re
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from emberlog.admin.cluster import elect_preferred, move, read_state
from emberlog.admin.placement import balanced
from emberlog.stack.security import OWN_LISTENER, StackSecurity
from emberlog_broker.security.gate import ACLS_ARE_OFF
from emberlog_common import logs
from emberlog_common.children import Child
from emberlog_common.errors import EmberlogError
from emberlog_common.files import make_directory, open_private
from emberlog_common.kafka.client.broker_socket import Address
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.spark.launching import require_java, spark_home

logger = logging.getLogger(__name__)

MAX_BROKERS = 16
_MAX_REPLICAS = 3
_OWN_ADDRESS = re.compile(rf"Its listener {OWN_LISTENER} is on (\S+:[0-9]+)")
_METRICS = re.compile(r"Its metrics are at (\S+)/metrics")

_JVM = ("-Xms8m", "-Xmn4m", "-Xmx128m", "-Xss512k", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_SETTINGS = {
    "clientPortAddress": "127.0.0.1",
    "tickTime": "200",  # sessions expire on a tick
    "maxSessionTimeout": "600000",
    "maxClientCnxns": "0",
    "admin.enableServer": "false",
    "preAllocSize": "1024",  # KiB of transaction log at a time, in place of 64 MiB
    "autopurge.purgeInterval": "1",
}


def is_cluster(data_dir: Path) -> bool:
    return (data_dir / "metadata" / "cluster.json").exists() or broker_count(data_dir) > 1


def broker_count(data_dir: Path) -> int:
    """Returns how many brokers the directory was last used with."""
    folders = (re.fullmatch(r"broker-([0-9]+)", path.name) for path in (data_dir / "cluster").glob("broker-*"))
    return max((int(folder[1]) for folder in folders if folder), default=1)


class LocalCluster:
    bootstrap_servers: str
    own_connection: Connection  # for the stack's own parts
    metrics_urls: list[str]

    def __init__(
        self,
        data_dir: Path,
        port: int,
        metrics_ports: Sequence[int | None],
        security: StackSecurity,
        more_settings: Mapping[str, str],
    ) -> None:
        """It has a broker for each of `metrics_ports`."""
        self._data_dir, self._folder = data_dir, data_dir / "cluster"
        self._count, self._host, self._port = len(metrics_ports), security.host, port
        self._metrics_ports, self._security, self._more_settings = metrics_ports, security, more_settings
        self._replicas = min(self._count, _MAX_REPLICAS)
        self.brokers: list[Child] = []
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        before = broker_count(self._data_dir)
        if self._count < before:
            raise EmberlogError(
                f"{self._data_dir} holds a cluster of {before} brokers: to run fewer, drain broker {before} "
                f"and then remove {self._folder / f'broker-{before}'}"
            )
        with ExitStack() as running:
            self._lock(running)
            ports = self._ports()
            if self._security.is_exposed:  # a broker's own warning goes to its file
                logger.warning("the brokers listen on %s with no authentication: anyone there can use them", self._host)
            self.zookeeper = running.enter_context(LocalZooKeeper(self._folder / "zookeeper"))
            running.callback(self._stop_brokers)
            founding = not is_cluster(self._data_dir)
            for node_id, port in enumerate(ports, start=1):
                self.brokers.append(self._start_broker(node_id, port))
                if founding and node_id == 1:  # its topics become the cluster's
                    _address_of(self.brokers[0])
            self.bootstrap_servers = ",".join(map(_address_of, self.brokers))
            said = "".join(broker.output() for broker in self.brokers)
            own_servers = ",".join(_OWN_ADDRESS.findall(said)) or self.bootstrap_servers
            self.own_connection = self._security.own_connection(own_servers)
            self.metrics_urls = _METRICS.findall(said)
            if ACLS_ARE_OFF in said:
                logger.warning("%s: the cluster has ACLs, but only --admin turns them on", ACLS_ARE_OFF)
            if self._count > before:
                self._spread_out()
            self._running = running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def watch(self, stop: threading.Event) -> None:
        """Returns when `stop` is set. A broker that ends is only reported, as long as another goes on."""
        reported: list[Child] = []
        while not stop.wait(0.2):
            if not self.zookeeper.child.running:
                raise EmberlogError(f"ZooKeeper has stopped; see {self.zookeeper.child.log}")
            for broker in [broker for broker in self.brokers if not (broker.running or broker in reported)]:
                reported.append(broker)
                logger.warning(
                    "%s has stopped; see %s. The console's Brokers page starts it again", broker.name, broker.log
                )
            if not any(broker.running for broker in self.brokers):
                raise EmberlogError("every broker has stopped")

    def start_again(self, node_id: int) -> None:
        """Returns when the broker serves, at the port that it had."""
        with self._starting:
            if not 1 <= node_id <= self._count or self.brokers[node_id - 1].running:
                raise EmberlogError(f"broker {node_id} is running, or is not one of this cluster's")
            port = int(self.bootstrap_servers.split(",")[node_id - 1].rpartition(":")[2])
            broker = self.brokers[node_id - 1] = self._start_broker(node_id, port)
        _address_of(broker)

    def _lock(self, running: ExitStack) -> None:
        """Keeps a second cluster out of the directory, which ZooKeeper would not do."""
        try:
            make_directory(self._data_dir)
            make_directory(self._folder)
            fcntl.flock(running.enter_context(open_private(self._folder / ".lock", "w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise EmberlogError(f"{self._data_dir} is in use by another cluster") from None
        except OSError as error:
            raise EmberlogError(f"cannot use the data directory {self._data_dir}: {error.strerror}") from None

    def _ports(self) -> list[int]:
        """Tries them all first, so that a port in use leaves the data as it was."""
        if not self._port:
            return [0] * self._count
        ports = list(range(self._port, self._port + self._count))
        if ports[-1] > 65535:
            raise EmberlogError(f"{self._count} brokers from port {self._port} would go past port 65535")
        for port in ports:
            try:
                family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
                socket.create_server((self._host, port), family=family).close()
            except OSError as error:
                cause = str(error.strerror).partition(" (")[0]
                raise EmberlogError(f"cannot listen on {Address(self._host, port)}: {cause}") from None
        return ports

    def _start_broker(self, node_id: int, port: int) -> Child:
        settings = {
            "node.id": node_id,
            "log.dirs": self._data_dir if node_id == 1 else self._folder / f"broker-{node_id}",
            **self._security.broker_settings(port, self._metrics_ports[node_id - 1]),
            **self._more_settings,
            **self._security.zookeeper_settings(self._folder / "zookeeper.secret"),
            "zookeeper.connect": self.zookeeper.address,
            "default.replication.factor": self._replicas,
            "min.insync.replicas": max(self._replicas - 1, 1),  # writes go on with one broker down
        }
        arguments = self._security.broker_arguments(settings, self._folder / f"broker-{node_id}.properties")
        command = [sys.executable, "-P", "-m", "emberlog", "broker", *arguments, *logs.flags_for_child()]
        return Child(f"broker {node_id}", command, self._folder / f"broker-{node_id}.log")

    def _spread_out(self) -> None:
        """Gives the topics of a smaller cluster their share of the new brokers."""
        with Cluster(self.own_connection) as cluster:
            self.brokers[0].wait_until(lambda: len(read_state(cluster).brokers) == self._count)
            state = read_state(cluster)
            thin = {name.topic for name, nodes in state.placement.items() if len(nodes) < self._replicas}
            topics = state.topics - {name.topic for name in state.moving}
            if changes := balanced(state.placement, state.racks, topics, dict.fromkeys(thin, self._replicas)):
                move(cluster, changes)
                elect_preferred(cluster, {name.topic for name in changes})

    def _stop_brokers(self) -> None:
        for broker in self.brokers:
            broker.ask_to_stop()
        for broker in self.brokers:
            broker.wait_for_exit()


def _address_of(broker: Child) -> str:
    """Waits until the broker serves."""
    announcement = re.compile(r"is listening on (\S+),")
    broker.wait_until(lambda: bool(announcement.search(broker.output())))
    return str(announcement.findall(broker.output())[0])


class LocalZooKeeper:
    """One server on loopback, from the jars that PySpark ships. Production brings an ensemble of its own.

    It keeps its port and its data from one start to the next. Port 0 picks a free port.
    """

    child: Child

    def __init__(self, directory: Path, port: int = 0) -> None:
        self.directory = directory.absolute()
        self.port = port or _free_port()
        self.address = f"127.0.0.1:{self.port}"

    def start(self) -> None:
        require_java()
        make_directory(self.directory)
        settings = _SETTINGS | {"clientPort": str(self.port), "dataDir": _as_property(str(self.directory))}
        file = self.directory / "zoo.cfg"
        file.touch(0o600)
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        home = os.environ.get("JAVA_HOME")
        jars = spark_home(local=False) / "jars" / "*"
        main = "org.apache.zookeeper.server.quorum.QuorumPeerMain"
        command = [f"{home}/bin/java" if home else "java", *_JVM, "-cp", str(jars), main, str(file)]
        self.child = Child("ZooKeeper", command, self.directory / "zookeeper.log")
        try:
            self.child.wait_until(self._serves)
        except BaseException:
            self.child.kill()
            raise

    def _serves(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=0.5) as connection:
                connection.sendall(b"srvr")
                return b"Mode: standalone" in connection.makefile("rb").read()
        except OSError:
            return False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.child.stop()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _as_property(text: str) -> str:
    """Java reads a properties file as Latin-1 with escapes."""
    units = memoryview(text.encode("utf-16", "surrogatepass")[2:]).cast("H")
    return "".join(chr(unit) if 32 < unit < 127 and unit != ord("\\") else f"\\u{unit:04x}" for unit in units)
