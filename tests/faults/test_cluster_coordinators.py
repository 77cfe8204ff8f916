"""Transactions, sinks and groups whose coordinator and partitions are on different brokers."""

import time
from contextlib import ExitStack
from itertools import count

import pytest

from emberlog_common.kafka.client import reading, writing
from emberlog_common.kafka.client.cluster import GROUP, TRANSACTION, TopicPartition
from emberlog_common.kafka.client.cluster import Cluster as Client
from emberlog_common.kafka.client.sink import Attempt, SinkBatch, SinkClient
from emberlog_common.kafka.client.writing import commit_offsets
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import SINK_COMMIT
from tests.support import faults
from tests.support.cluster import Cluster
from tests.support.requests import batch, fetch, produce, try_create
from tests.support.waiting import wait_for
from tests.support.wire import Wire

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    settings = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 100}
    with Cluster(tmp_path_factory.mktemp("cluster"), settings=settings, links=True) as running:
        yield running


class Scene:
    """A name's coordinator, and a topic with one partition on it (`near`) and one on another broker (`far`)."""

    def __init__(self, cluster, client, name):
        self.client, self.name, self.near, self.far = client, name, TopicPartition(name, 0), TopicPartition(name, 1)
        self._cluster = cluster
        self.coordinator = self.coordinator_of(TRANSACTION)
        self.other, third = (member for member in cluster if member is not self.coordinator)
        ids = [self.coordinator.node_id, self.other.node_id, third.node_id]
        assignments = [{"partition_index": index, "broker_ids": ids[index:] + ids[:index]} for index in (0, 1)]
        with Wire(self.other.address) as wire:
            assert try_create(wire, name, -1, assignments=assignments).error_code == 0
        assert self.ends() == [0, 0]

    def coordinator_of(self, kind):
        address = self.client.retrying(lambda: self.client.coordinator(kind, self.name)).address
        return next(member for member in self._cluster if member.client_link.port == address.port)

    def ends(self, committed=True):
        wanted = dict.fromkeys([self.near, self.far], reading.LATEST)
        found = self.client.retrying(lambda: reading.list_offsets(self.client, wanted, committed))
        return [found[name] for name in wanted]

    def aborted(self, partition):
        return self.client.retrying(lambda: reading.fetch(self.client, partition, None, 0, 2**20, True)).aborted

    def sink(self):
        return SinkClient(self.client, SinkBatch(self.name, "run", 0, False))

    def begin(self, partitions, timeout_ms=600_000):
        begun = self.sink().begin(partitions, timeout_ms)
        return {"producer_id": begun.producer_id, "producer_epoch": begun.producer_epoch}

    def write(self, producer, partition, sequence=0):
        records = batch(b"row", transactional=True, base_sequence=sequence, **producer)
        writing.produce(self.client, {partition: records}, self.name)

    def ask(self, kind, api, version, request):
        def call():
            answer = self.client.coordinator(kind, self.name).call(kafka_api(api), version, request)
            if answer.error_code:
                raise ProtocolError(ErrorCode(answer.error_code))
            return answer

        return self.client.retrying(call)


@pytest.fixture
def scene(cluster, topic):
    with Client(Connection(cluster.bootstrap_servers)) as client:
        cluster.wait_until_in_sync()
        yield Scene(cluster, client, topic)


def test_a_remote_leader_refuses_a_write_that_no_marker_would_follow(scene):
    producer = scene.begin([scene.near])
    with pytest.raises(ProtocolError) as refusal:
        scene.write(producer, scene.far)
    assert refusal.value.code == ErrorCode.invalid_txn_state
    assert scene.ends(committed=False) == [0, 0]


def test_a_write_joins_by_itself_and_a_late_one_is_refused(scene):
    caller = {"transactional_id": scene.name}
    granted = scene.ask(TRANSACTION, "init_producer_id", 4, caller | {"transaction_timeout": 600_000})
    producer = {"producer_id": granted.producer_id, "producer_epoch": granted.producer_epoch}
    with Wire(scene.other.address) as wire:

        def write(sequence):
            records = batch(b"row", transactional=True, base_sequence=sequence, **producer)
            return produce(wire, scene.name, records, 12, partition=1, **caller).error_code

        assert [write(0), write(1)] == [0, 0]
        scene.ask(TRANSACTION, "end_txn", 5, caller | producer | {"committed": True})
        assert write(2) == ErrorCode.invalid_producer_epoch
    assert scene.ends() == scene.ends(committed=False) == [0, 3]


def test_a_sink_counts_the_rows_on_other_brokers(scene):
    producer = scene.begin([scene.near, scene.far])
    scene.write(producer, scene.near)
    scene.write(producer, scene.far)
    with pytest.raises(ProtocolError, match="a task wrote 3 rows, the log holds 2"):
        scene.sink().commit([Attempt(**producer, record_count=3)])
    assert scene.aborted(scene.far) == [(producer["producer_id"], 0)]


def test_writes_on_another_broker_keep_a_sink_alive(scene):
    producer, until = scene.begin([scene.far], timeout_ms=3000), time.monotonic() + 4.5
    for sequence in count():
        scene.write(producer, scene.far, sequence)
        if time.monotonic() > until:
            break
        time.sleep(0.1)
    assert scene.sink().commit([Attempt(**producer, record_count=sequence + 1)]).last_batch_id == 0


def test_the_next_coordinator_finishes_a_commit_that_is_half_marked(cluster, scene):
    producer = scene.begin([scene.near, scene.far])
    scene.write(producer, scene.near)
    scene.write(producer, scene.far)
    with ExitStack() as stack:
        coordinator, other = (stack.enter_context(Wire(one.address)) for one in (scene.coordinator, scene.other))
        with faults.cut_from_peers(cluster, scene.other):  # it still fetches, but nobody reaches it
            request = {"sink_id": scene.name, "run_id": "run", "fsync": False, "winners": [producer]}
            coordinator.send(SINK_COMMIT, 0, request)
            with Wire(scene.coordinator.address) as reader:
                wait_for(lambda: fetch(reader, scene.name, 0).last_stable_offset == 2)
            assert fetch(other, scene.name, 0, partition=1).last_stable_offset == 0
            stack.enter_context(faults.kill(cluster, scene.coordinator))
        wait_for(lambda: min(scene.ends()) >= 2)
        assert scene.aborted(scene.near) == scene.aborted(scene.far) == []
        assert scene.sink().commit([Attempt(**producer)]).already_committed


def test_a_groups_offsets_outlive_its_coordinator(cluster, scene):
    commit_offsets(scene.client, scene.name, {scene.far: 7})
    with faults.kill(cluster, scene.coordinator_of(GROUP)):
        (topic,) = scene.ask(GROUP, "offset_fetch", 7, {"group_id": scene.name, "topics": None}).topics
    assert [(one.partition_index, one.committed_offset) for one in topic.partitions] == [(1, 7)]
