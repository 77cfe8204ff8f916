"""Our client against Kafka's quotas and tiered storage, whose answers may be empty."""

from dataclasses import replace

import pytest

from emberlog_common.kafka.client import writing
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.errors import BrokerUnavailableError
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.topics import ensure_topics
from tests.support.kafka import IS_OLDEST
from tests.support.requests import list_offset
from tests.support.source import offsets, read
from tests.support.waiting import wait_for
from tests.support.wire import Wire

pytestmark = pytest.mark.slow

_EARLIEST_LOCAL = -4


def fill(connection, topic, batches, settings=None):
    """Each batch has 100 records and 100 kB."""
    ensure_topics(connection, {topic: settings or {}}, partitions=1)
    with Cluster(connection) as cluster:
        for _ in range(batches):
            writing.append(cluster, topic, [(None, bytes(1000))] * 100)


def test_a_quota_slows_reads_and_writes_and_loses_nothing(broker, topic):
    broker.limit(topic, consumer_byte_rate=200_000.0, producer_byte_rate=200_000.0)
    limited = Connection(broker.address, client_id=topic)
    fill(limited, topic, 5)
    with Cluster(limited) as cluster:
        records = RangeReader.of(cluster, TopicPartition(topic, 0)).records(range(500))
        assert [each.offset for each in records] == [*range(500)]


def test_a_quota_that_no_batch_fits_is_named(broker, topic):
    fill(Connection(broker.address), topic, 1)
    broker.limit(topic, consumer_byte_rate=10.0)
    with Cluster(Connection(broker.address, client_id=topic)) as cluster:

        def read_again_and_again():
            list(RangeReader.of(cluster, TopicPartition(topic, 0)).records(range(100)))

        with pytest.raises(BrokerUnavailableError, match=r"throttles this client for \d+ s: raise its quota"):
            wait_for(read_again_and_again)


@pytest.mark.skipif(IS_OLDEST, reason="it has no tiered storage")
def test_a_slow_remote_read_is_not_the_end_of_a_range(broker, topic):
    connection = Connection(broker.address)
    fill(
        connection, topic, 25, {"remote.storage.enable": "true", "segment.bytes": str(2**20), "local.retention.ms": "1"}
    )
    with Wire(broker.address) as wire:
        wait_for(lambda: list_offset(wire, topic, _EARLIEST_LOCAL, version=8).offset >= 2000, 120)
    broker.slow_reads.write_text("3")
    assert offsets(read(broker.address, subscribe=topic)) == [*range(2500)]
    assert broker.slow_reads.read_text() == "0"
    broker.slow_reads.write_text("2")
    with Cluster(replace(connection, patience=0)) as cluster, pytest.raises(BrokerUnavailableError) as failure:
        list(RangeReader.of(cluster, TopicPartition(topic, 0)).records(range(2500)))
    assert "no records at offset 0 of 2500; if they are in tiered storage, raise" in str(failure.value)
