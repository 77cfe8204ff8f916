"""What threads cannot show: real kills, pauses and outages."""

import os

import pytest

from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.cluster import Cluster
from tests.support.requests import batch, create, fetch, produce, try_create, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, settings={"zookeeper.session.timeout.ms": 3000}) as running:
        yield running
    assert not any("Traceback" in member.log.read_text() for member in running)


def write(cluster, value, sequence, topic="t", index=0):
    records = batch(value, producer_id=1, producer_epoch=0, base_sequence=sequence)

    def attempt():
        with Wire(cluster.leader(topic, index).address) as wire:
            return produce(wire, topic, records, partition=index).error_code == 0

    wait_for(attempt)


def stored(member, folder):
    return b"".join(file.read_bytes() for file in sorted((member.data / folder).glob("*.log")))


def read(cluster):
    with Wire(cluster.leader("t").address) as wire:
        return values(fetch(wire, "t", 0))


def test_brokers_lead_nothing_while_zookeeper_is_away_and_go_on_when_it_is_back(cluster):
    with Wire(cluster[1].address) as wire:
        create(wire, "t")
    write(cluster, b"before", 0)
    leader = cluster.leader("t")
    other = next(member for member in cluster if member is not leader)
    cluster.zookeeper.child.kill()
    with Wire(leader.address) as wire:
        wait_for(lambda: fetch(wire, "t", 0).error_code == ErrorCode.not_leader_or_follower)
        assert cluster.partition("t", member=leader).leader_id == -1
        assert try_create(wire, "u").error_code == ErrorCode.request_timed_out
    other.stop()
    cluster.zookeeper.start()
    other.start()
    write(cluster, b"after", 1)
    cluster.wait_until_in_sync()
    assert read(cluster) == [b"before", b"after"]


def test_a_broker_whose_session_expired_registers_again(cluster):
    with Wire(cluster[1].address) as wire:
        create(wire, "t")
    write(cluster, b"before", 0)
    paused = cluster.leader("t")
    paused.pause()
    write(cluster, b"during", 1)
    paused.resume()
    wait_for(lambda: paused.node_id in cluster.partition("t", member=cluster.leader("t")).isr_nodes)
    assert read(cluster) == [b"before", b"during"]


def test_many_partitions_and_segments_outlive_the_killing_of_every_broker(cluster):
    with Wire(cluster[1].address) as wire:
        create(wire, "t", configs={"segment.bytes": 3 << 20})
        create(wire, "wide", 1000)
    for sequence in range(40):
        write(cluster, os.urandom(900_000), sequence)
    write(cluster, b"far", 0, "wide", 999)
    for member in cluster:
        member.kill()
    for member in cluster:
        member.start(wait=False)
    for member in cluster:
        member.wait_until_ready()
    write(cluster, b"last", 40)
    cluster.wait_until_in_sync()
    for folder, size in {"t-0": 40 * 900_000, "wide-999": 1}.items():
        wait_for(lambda folder=folder: len({stored(member, folder) for member in cluster}) == 1)
        assert len(stored(cluster[1], folder)) > size
