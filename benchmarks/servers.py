"""Emberlog's brokers and Kafka's behind one face, each broker a process."""

import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Self, TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewTopic, PartitionMetadata

from benchmarks.peers.kafka import SERVER_JVM, Kafka, KafkaCluster
from emberlog.stack.cluster import LocalZooKeeper
from emberlog_common.children import Child
from tests.support.cluster import lasting_port

T = TypeVar("T")

KAFKA = "Apache Kafka"
PATIENCE_SECONDS = 120
# With its default back-offs, a client that waits for a broker would measure itself.
EAGER_CLIENT = {
    "log_level": 0,
    "reconnect.backoff.ms": 20,
    "reconnect.backoff.max.ms": 100,
    "retry.backoff.ms": 20,
    "retry.backoff.max.ms": 100,
}
# So that a deleted topic is off the disk before the next turn, and a new group starts to read at once.
_BOTH = {"log.segment.delete.delay.ms": "100", "group.initial.rebalance.delay.ms": "0"}
# Kafka's advice for throughput: the kernel sizes the socket buffers, as it does Emberlog's.
_KAFKA_BUFFERS = {f"{name}.buffer.bytes": "-1" for name in ("socket.send", "socket.receive", "replica.socket.receive")}
_topics = count()


def wait_for(condition: Callable[[], T], what: str, pause: float = 0.02) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}")
        time.sleep(pause)
    return answer


class Servers:
    """One broker or three, by node id. They serve while this is open, and their data goes when it closes."""

    addresses: dict[int, str]

    def __init__(self, folder: Path) -> None:
        self.folder, self.brokers = folder, dict[int, Child]()
        self.other_pids: list[int] = []
        self._running = ExitStack()

    def prepare(self) -> None:
        """Does what comes before the first broker starts."""

    def command(self, node_id: int) -> list[str]:
        raise NotImplementedError

    def start(self, node_id: int) -> None:
        broker = Child(f"broker {node_id}", self.command(node_id), self.folder / f"node-{node_id}.log")
        self._running.callback(broker.kill)
        self.brokers[node_id] = broker

    def __enter__(self) -> Self:
        with ExitStack() as failing:
            failing.callback(self.close)
            self.prepare()
            for node_id in self.addresses:
                self.start(node_id)
            self.wait_until_listening()
            wait_for(lambda: len(self.admin.list_topics(timeout=60).brokers) == len(self.addresses), "all brokers")
            failing.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        vars(self).pop("admin", None)
        self._running.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def wait_until_listening(self) -> None:
        wait_for(lambda: all(map(self._listens, self.addresses)), "the brokers to listen", pause=0.005)

    def _listens(self, node_id: int) -> bool:
        if not self.brokers[node_id].running:
            raise RuntimeError(f"broker {node_id} did not start: {self.brokers[node_id].log_tail()}")
        with suppress(ConnectionError), connect(self.addresses[node_id]):
            return True
        return False

    @property
    def bootstrap(self) -> str:
        return ",".join(self.addresses.values())

    @property
    def pids(self) -> list[int]:
        return [*(broker.process.pid for broker in self.brokers.values()), *self.other_pids]

    @cached_property
    def admin(self) -> AdminClient:
        return AdminClient(EAGER_CLIENT | {"bootstrap.servers": self.bootstrap})

    def create(self, name: str, partitions: int, settings: dict[str, str] | None = None) -> None:
        """Every broker has a replica, and a write needs a majority of them in sync."""
        replicas = len(self.addresses)
        config = {"min.insync.replicas": str(replicas // 2 + 1), **(settings or {})}
        self.admin.create_topics([NewTopic(name, partitions, replicas, config=config)])[name].result()
        wait_for(lambda: len(self.in_sync(name)) == partitions, f"the topic {name}")

    def in_sync(self, topic: str) -> list[PartitionMetadata]:
        """The partitions that have a leader and all their replicas."""
        with suppress(KafkaException, KeyError):
            partitions = self.admin.list_topics(timeout=5).topics[topic].partitions.values()
            return [each for each in partitions if each.leader > 0 and len(each.isrs) == len(self.addresses)]
        return []

    def delete(self, *names: str) -> None:
        for deleted in self.admin.delete_topics(list(names)).values() if names else ():
            deleted.result()
        folders = [f"node-*/data/{name}-[0-9]*" for name in names]
        wait_for(lambda: not any(any(self.folder.glob(each)) for each in folders), "deleted files to go")

    @contextmanager
    def topic(self, partitions: int, settings: dict[str, str] | None = None) -> Iterator[str]:
        name = f"topic{next(_topics)}"
        self.create(name, partitions, settings)
        yield name
        self.delete(name)


class EmberlogServers(Servers):
    def __init__(self, folder: Path, nodes: int, settings: dict[str, str] | None = None) -> None:
        super().__init__(folder)
        self.addresses = {node_id: f"127.0.0.1:{lasting_port()}" for node_id in range(1, nodes + 1)}
        self._settings = _BOTH | (settings or {})

    def prepare(self) -> None:
        if len(self.addresses) > 1:
            zookeeper = self._running.enter_context(LocalZooKeeper(self.folder / "zookeeper"))
            self._settings["zookeeper.connect"] = zookeeper.address
            self.other_pids.append(zookeeper.child.process.pid)

    def command(self, node_id: int) -> list[str]:
        data, listener = self.folder / f"node-{node_id}" / "data", f"PLAINTEXT://{self.addresses[node_id]}"
        settings = self._settings | {"node.id": node_id, "log.dirs": data, "listeners": listener}
        return [sys.executable, "-m", "emberlog", "broker", *(f"--override={k}={v}" for k, v in settings.items())]


class KafkaServers(Servers):
    def __init__(self, folder: Path, nodes: int, heap_megabytes: int | None = None) -> None:
        super().__init__(folder)
        settings, jvm = _BOTH | {"log.initial.task.delay.ms": "100"} | _KAFKA_BUFFERS, SERVER_JVM
        if heap_megabytes:  # the cleaner's buffer alone would take 128 MiB of it
            settings["log.cleaner.dedupe.buffer.size"] = str(2 << 20)
            jvm = (*jvm, f"-Xms{heap_megabytes}m", f"-Xmx{heap_megabytes}m")
        if nodes > 1:
            self._nodes = KafkaCluster(folder, settings, jvm).nodes
        else:
            self._nodes = {1: Kafka(folder / "node-1", settings, jvm)}
        self.addresses = {node_id: node.address for node_id, node in self._nodes.items()}

    def prepare(self) -> None:
        self._commands = {node_id: node.prepare() for node_id, node in self._nodes.items()}

    def command(self, node_id: int) -> list[str]:
        return self._commands[node_id]


def connect(address: str) -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection
