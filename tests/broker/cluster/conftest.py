import asyncio
import threading
from contextlib import contextmanager
from uuid import uuid4

import pytest

from emberlog.stack.cluster import LocalZooKeeper
from tests.support.requests import describe, fetch, produce, start_broker, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire

SETTINGS = {
    "zookeeper.session.timeout.ms": 60_000,
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 2,
    "group.initial.rebalance.delay.ms": 0,
}


class Brokers:
    """A cluster of brokers in threads, under a path of its own in ZooKeeper."""

    def __init__(self, directory, zookeeper):
        self.directory, self.running = directory, {}
        self.settings = SETTINGS | {"zookeeper.connect": f"{zookeeper.address}/tests/{uuid4().hex}"}

    def __getitem__(self, node_id):
        return self.running[node_id]

    @property
    def addresses(self):
        return ",".join(broker.address for broker in self.running.values())

    def start(self, *node_ids, settings=None):
        for node_id in node_ids:
            own = self.settings | {"node.id": node_id} | (settings or {})
            self.running[node_id] = start_broker(self.directory / str(node_id), own).__enter__()

    def stop(self, *node_ids):
        for node_id in node_ids:
            self.running.pop(node_id).__exit__()

    def wire(self, node_id):
        return Wire(self[node_id].address)

    def call(self, node_id, api, version, body):
        with self.wire(node_id) as wire:
            return wire.call(api, version, body)

    def create(self, topic, *replicas, configs=None):
        """Each partition's replicas. Returns when every broker has heard."""
        wanted = {
            "name": topic,
            "num_partitions": -1,
            "replication_factor": -1,
            "assignments": [{"partition_index": index, "broker_ids": ids} for index, ids in enumerate(replicas)],
            "configs": [{"name": name, "value": str(value)} for name, value in (configs or {}).items()],
        }
        created = self.call(replicas[0][0], "create_topics", 7, {"topics": [wanted]}).topics[0]
        assert created.error_code == 0, created.error_message
        for node_id in self.running:
            self.state(topic, node_id)

    def state(self, topic, node_id, index=0):
        with self.wire(node_id) as wire:
            return describe(wire, topic).partitions[index]

    def wait_for_state(self, topic, leader, isr):
        """Until the leader itself says so."""
        wait_for(lambda: (state := self.state(topic, leader)).leader_id == leader and set(state.isr_nodes) == isr)

    def produce(self, node_id, topic, records, **options):
        with self.wire(node_id) as wire:
            return produce(wire, topic, records, **options)

    def values(self, node_id, topic, offset=0, **options):
        with self.wire(node_id) as wire:
            return values(fetch(wire, topic, offset, **options))

    def log(self, node_id, topic):
        return self[node_id].broker.directory.logs.get((topic, 0))

    def stored(self, node_id, topic):
        return b"".join(file.read_bytes() for file in sorted((self.directory / f"{node_id}/{topic}-0").glob("*.log")))

    def on_loop(self, node_id, function):
        """Calls it with the broker, on the broker's own thread."""

        async def call():
            return function(broker)

        broker = self[node_id].broker
        return asyncio.run_coroutine_threadsafe(call(), broker.tasks.loop).result()

    @contextmanager
    def frozen(self, node_id):
        """Its loop stands still."""
        stands, thaw = threading.Event(), threading.Event()
        self[node_id].broker.tasks.loop.call_soon_threadsafe(lambda: (stands.set(), thaw.wait()))
        stands.wait()
        try:
            yield
        finally:
            thaw.set()


@pytest.fixture(scope="session")
def zookeeper(tmp_path_factory):
    server = LocalZooKeeper(tmp_path_factory.mktemp("zookeeper"))
    server.start()
    yield server
    server.child.kill()


@pytest.fixture
def brokers(tmp_path, zookeeper):
    cluster = Brokers(tmp_path, zookeeper)
    yield cluster
    stopping = [threading.Thread(target=cluster.stop, args=[node_id]) for node_id in cluster.running]
    for thread in stopping:
        thread.start()
    for thread in stopping:
        thread.join()
