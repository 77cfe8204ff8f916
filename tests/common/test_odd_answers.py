"""An answer that is empty, throttled or partial is never success. The answers are a real broker's, with parts cut."""

import pytest

from emberlog_common.kafka.client import broker_socket, reading, writing
from emberlog_common.kafka.client.broker_socket import BrokerSocket
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import BrokerUnavailableError, UnsupportedApiError
from emberlog_common.kafka.client.transactions import Transaction
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.extensions import LOCATE
from emberlog_common.kafka.ranges import RangeReader
from tests.support.confluent import create_topic


def append(cluster, partition):
    writing.append(cluster, partition.topic, [(None, b"value")])


def read(cluster, partition):
    assert [record.value for record in RangeReader.of(cluster, partition).records(range(1))] == [b"value"]


def find_range(cluster, partition):
    assert reading.offset_ranges(cluster, [partition]) == {partition: range(1)}


def describe(cluster, partition):
    assert cluster.retrying(lambda: cluster.topics([partition.topic]))[partition.topic].leaders.keys() == {0}


def commit(cluster, partition):
    writing.commit_offsets(cluster, partition.topic, {partition: 1})


def add_to_transaction(cluster, partition):
    Transaction.begin(cluster, partition.topic, 60_000).add_partitions(cluster, [partition])


def emptied(*path):
    def cut(answer):
        for name in path[:-1]:
            (answer,) = getattr(answer, name)
        setattr(answer, path[-1], [])

    return cut


def throttled(answer):
    answer.responses, answer.throttle_time = [], 1


def no_offset(answer):
    answer.topics[0].partitions[0].offset = -1


@pytest.fixture
def partition(broker, topic, monkeypatch):
    """It has one record, on a broker that passes for Kafka."""
    create_topic(broker.address, topic)
    with Cluster(Connection(broker.address)) as cluster:
        append(cluster, TopicPartition(topic, 0))
    supports = BrokerSocket.supports
    monkeypatch.setattr(BrokerSocket, "supports", lambda self, api, *v: api is not LOCATE and supports(self, api, *v))
    return TopicPartition(topic, 0)


@pytest.mark.parametrize(
    ("use", "api", "spoil", "message"),
    [
        (read, "fetch", emptied("responses", "partitions", "records"), "gave no records at offset 0 of 1"),
        (read, "fetch", emptied("responses", "partitions"), "left out topic-"),
        (read, "fetch", emptied("responses"), "left out topic-"),
        (read, "fetch", throttled, "is throttled: raise the client's consumer_byte_rate"),
        (find_range, "list_offsets", emptied("topics"), "left out topic-"),
        (find_range, "list_offsets", no_offset, "left out topic-"),
        (describe, "metadata", emptied("topics"), "left out topic-"),
        (describe, "metadata", emptied("topics", "partitions"), "left out topic-"),
        (append, "produce", emptied("responses"), "left out topic-"),
        (commit, "offset_commit", emptied("topics", "partitions"), "left out topic-"),
        (add_to_transaction, "add_partitions_to_txn", emptied("results_by_topic_v3_and_below"), "left out topic-"),
    ],
)
def test_an_odd_answer_is_asked_for_again_and_then_named(broker, partition, monkeypatch, use, api, spoil, message):
    call, left = BrokerSocket.call, 3

    def spoiling(self, asked, version, body):
        nonlocal left
        answer = call(self, asked, version, body)
        if asked.name == api and left:
            left -= 1
            spoil(answer)
        return answer

    monkeypatch.setattr(BrokerSocket, "call", spoiling)
    with Cluster(Connection(broker.address)) as cluster:
        use(cluster, partition)
    assert left == 0
    left = 1000
    with (
        Cluster(Connection(broker.address, patience=0)) as cluster,
        pytest.raises(BrokerUnavailableError, match=message),
    ):
        use(cluster, partition)


def test_a_broker_that_is_too_old_is_told_the_oldest_version(broker, partition, monkeypatch):
    monkeypatch.setattr(BrokerSocket, "supports", lambda self, api, version=0: version < 10)
    oldest = f"version 11 of metadata.*Apache Kafka {broker_socket.OLDEST_KAFKA} or later"
    with Cluster(Connection(broker.address)) as cluster, pytest.raises(UnsupportedApiError, match=oldest):
        describe(cluster, partition)
