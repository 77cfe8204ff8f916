"""A real ZooKeeper and broker processes, which tests can kill, pause, wipe, cut off and start again."""

import random
import shutil
import signal
import socket
import sys
from contextlib import ExitStack, suppress

from emberlog.stack.cluster import LocalZooKeeper
from emberlog_common.children import Child
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for
from tests.support.wire import Wire


def lasting_port(taken=set()):  # noqa: B006 (shared on purpose)
    """A free port below those of outgoing connections, so that none of them takes it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in taken:
                taken.add(port)
                return port


class Member:
    """One broker. `address` goes straight to it; with links, everyone else is told the proxy's."""

    def __init__(self, cluster, node_id, settings):
        port = lasting_port()
        self.node_id, self.address = node_id, f"127.0.0.1:{port}"
        self.data, self.log = cluster.directory / f"broker-{node_id}", cluster.directory / f"broker-{node_id}.log"
        self.child, self.paused, self.python = None, False, cluster.python
        self.settings = {
            "node.id": node_id,
            "log.dirs": self.data,
            "listeners": f"PLAINTEXT://{self.address}",
            "zookeeper.connect": cluster.zookeeper.address + cluster.chroot,
        }
        if proxy := cluster.proxy:
            peer_port = lasting_port()
            self.client_link, self.peer_link = proxy.link(port), proxy.link(peer_port)
            self.zookeeper_link = proxy.link(cluster.zookeeper.port)
            self.settings |= {
                "listeners": f"PLAINTEXT://{self.address},PEERS://127.0.0.1:{peer_port}",
                "advertised.listeners": f"PLAINTEXT://{self.client_link.address},PEERS://{self.peer_link.address}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PEERS:PLAINTEXT",
                "inter.broker.listener.name": "PEERS",
                "zookeeper.connect": self.zookeeper_link.address + cluster.chroot,
            }
        self.settings |= settings

    @property
    def running(self):
        return self.child is not None and self.child.running

    def start(self, wait=True):
        overrides = [part for key, value in self.settings.items() for part in ("--override", f"{key}={value}")]
        command = [self.python, "-P", "-m", "emberlog", "broker", *overrides]
        self.child = Child(f"broker {self.node_id}", command, self.log)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        self.child.wait_until(lambda: "is listening" in self.child.output())

    def kill(self):
        self.paused = False
        if self.child:
            self.child.kill()

    def stop(self):
        self.paused = False
        self.child.stop(120)
        assert self.child.process.returncode == 0, self.child.output()

    def pause(self):
        self.paused = True
        self.child.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.child.process.send_signal(signal.SIGCONT)
        self.paused = False

    def wipe(self):
        assert not self.running
        shutil.rmtree(self.data)


class Cluster:
    """`cluster[1]` is the broker with node id 1. Pass a started `zookeeper` to share it, under a `chroot` each."""

    python = sys.executable  # whose Emberlog the brokers run

    def __init__(self, directory, brokers=3, settings=None, *, links=False, zookeeper=None, chroot=""):
        self.directory, self.chroot, self._count, self._links = directory, chroot, brokers, links
        self._owns_zookeeper = zookeeper is None
        self.zookeeper = zookeeper or LocalZooKeeper(directory / "zookeeper", lasting_port())
        self.members = {}
        self.settings = {
            "default.replication.factor": min(brokers, 3),
            "min.insync.replicas": 2 if brokers > 2 else 1,
            "zookeeper.session.timeout.ms": 4000,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "group.initial.rebalance.delay.ms": 0,
            **(settings or {}),
        }

    def __enter__(self):
        with ExitStack() as stack:
            if self._owns_zookeeper:
                self.zookeeper.start()
                stack.callback(lambda: self.zookeeper.child.kill())
            self.proxy = Proxy() if self._links else None
            if self.proxy:
                stack.callback(self.proxy.close)
            stack.callback(lambda: [member.kill() for member in self])
            for _ in range(self._count):
                self.add(wait=False)
            for member in self:
                member.wait_until_ready()
            wait_for(lambda: all(len(self.metadata(member).brokers) == self._count for member in self))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()

    def __getitem__(self, node_id):
        return self.members[node_id]

    def __iter__(self):
        return iter(self.members.values())

    @property
    def bootstrap_servers(self):
        return ",".join(member.client_link.address if self.proxy else member.address for member in self)

    def add(self, settings=None, wait=True):
        member = Member(self, len(self.members) + 1, self.settings | (settings or {}))
        self.members[member.node_id] = member
        member.start(wait)
        return member

    def metadata(self, member=None):
        """What one broker, by default the first that answers, knows of all topics."""
        for asked in [member] if member else [other for other in self if other.running and not other.paused]:
            with suppress(OSError), Wire(asked.address) as wire:
                return wire.call("metadata", 12, {"topics": None})
        raise AssertionError("no broker answers")

    def partition(self, topic, index=0, member=None):
        (found,) = (known for known in self.metadata(member).topics if known.name == topic)
        return next(partition for partition in found.partitions if partition.partition_index == index)

    def leader(self, topic, index=0):
        """Waits for a leader that runs."""

        def running_leader():
            member = self.members.get(self.partition(topic, index).leader_id)
            return member if member and member.running and not member.paused else None

        return wait_for(running_leader)

    def controller(self):
        return wait_for(lambda: self.members.get(self.metadata().controller_id))

    def wait_until_in_sync(self, timeout=120):
        """Until each running broker says that every partition has a leader and all its replicas in sync."""

        def in_sync(member):
            partitions = [partition for topic in self.metadata(member).topics for partition in topic.partitions]
            return all(p.leader_id >= 0 and set(p.isr_nodes) == set(p.replica_nodes) for p in partitions)

        wait_for(lambda: all(in_sync(member) for member in self if member.running), timeout)
