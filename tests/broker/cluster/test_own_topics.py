"""Emberlog's own topics are all made by one rule, and are read through a change of leader."""

import pytest

import emberlog
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import read_chunk
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.topics import ensure_topics
from tests.support.confluent import produce


@pytest.mark.parametrize(("running", "default", "replicas"), [(2, 1, 2), (4, 1, 3), (4, 4, 4)])
def test_a_topic_gets_the_default_replicas_but_three_where_it_can(brokers, running, default, replicas):
    brokers.start(*range(1, running + 1), settings={"default.replication.factor": default})
    connection = Connection(brokers[running].address)
    assert ensure_topics(connection, {"own": {}}) == set()
    assert len(brokers.state("own", running).replica_nodes) == replicas
    assert ensure_topics(connection, {"own": {}}) == {"own"}


def test_only_an_urgent_topic_is_made_short_of_the_default_replicas(brokers):
    brokers.start(1)
    with pytest.raises(emberlog.EmberlogError, match=r"the topic own can't be created: .*3"):
        ensure_topics(Connection(brokers.addresses), {"own": {}})
    ensure_topics(Connection(brokers.addresses), {"own": {}}, urgent=True)
    assert len(brokers.state("own", 1).replica_nodes) == 1


def test_a_read_goes_on_at_the_next_leader(brokers):
    brokers.start(1, 2, 3)
    brokers.create("t", [1, 2, 3])
    assert produce(brokers.addresses, "t", [("k", "first"), ("k", "second")]) == [None, None]
    partition = TopicPartition("t", 0)
    with Cluster(Connection(brokers.addresses)) as cluster:
        reader = RangeReader(partition, lambda at: read_chunk(cluster, partition, None, at, 1, committed=True), 60)
        records = reader.records(range(2))
        assert next(records).value == b"first"
        brokers.stop(1)
        assert [record.value for record in records] == [b"second"]
