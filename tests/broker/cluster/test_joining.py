import subprocess
import sys
from uuid import uuid4

import pytest
from kazoo.client import KazooClient

from emberlog_broker.bulk import append_files
from emberlog_broker.metadata.machines.image import Image, Registration, Status
from emberlog_broker.metadata.machines.placement import spread
from emberlog_common.errors import EmberlogError
from tests.support.requests import batch, create, produce, start_broker
from tests.support.waiting import free_port
from tests.support.wire import Wire


def new_producer_id(wire):
    return wire.call("init_producer_id", 4, {"transactional_id": None}).producer_id


def fill_alone(path, node_id):
    with (
        start_broker(path, {"node.id": node_id, "offsets.topic.num.partitions": 1}) as alone,
        Wire(alone.address) as wire,
    ):
        topic_id = create(wire, "t", configs={"retention.ms": -1})
        produce(wire, "t", batch(b"from before"))
        assert wire.call("find_coordinator", 3, {"key": "group"}).error_code == 0
        return topic_id, new_producer_id(wire)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_single_brokers_directory_joins_a_new_cluster_with_its_data(brokers, order):
    topic_id, producer_id = fill_alone(brokers.directory / "1", 1)
    brokers.start(*order)
    brokers.wait_for_state("t", leader=1, isr={1})
    assert brokers.values(1, "t") == [b"from before"]
    topic = brokers[1].broker.topics.get("t")
    assert (topic.topic_id, topic.configs) == (topic_id, {"retention.ms": "-1"})
    assert brokers[1].broker.directory.cluster_id == brokers[2].broker.directory.cluster_id
    with brokers.wire(2) as wire:
        assert new_producer_id(wire) > producer_id
    brokers.wait_for_state("__consumer_offsets", leader=1, isr={1, 2})


def test_a_directory_is_refused_where_it_does_not_belong(brokers, zookeeper):
    brokers.start(1)
    brokers.create("u", [1])
    fill_alone(brokers.directory / "2", 2)
    with pytest.raises(EmberlogError, match="can only join a cluster that is still empty"):
        brokers.start(2)
    with start_broker(brokers.directory / "2", {"node.id": 2}) as alone:
        assert alone.broker.topics.get("t")
    brokers.stop(1)
    with pytest.raises(EmberlogError, match="belongs to a cluster"):
        brokers.start(1, settings={"zookeeper.connect": ""})
    with pytest.raises(EmberlogError, match="belongs to a cluster"):
        append_files(brokers.directory / "1", [])
    with pytest.raises(EmberlogError, match="leads to no cluster"):
        brokers.start(1, settings={"zookeeper.connect": f"{zookeeper.address}/elsewhere"})


@pytest.mark.slow
def test_a_node_id_in_use_is_refused(brokers):
    brokers.start(1)
    with pytest.raises(EmberlogError, match=r"node\.id 1 is in use"):
        brokers.start(2, settings={"node.id": 1, "zookeeper.session.timeout.ms": 2000})


def test_metadata_from_a_later_version_is_refused(brokers):
    client = KazooClient(brokers.settings["zookeeper.connect"].partition("/")[0])
    client.start(60)
    root = f"/{brokers.settings['zookeeper.connect'].partition('/')[2]}/emberlog"
    for folder in ("topics", "sessions"):
        client.ensure_path(f"{root}/{folder}")
    client.set(root, b'{"version": 2}')
    client.stop()
    client.close()
    with pytest.raises(EmberlogError, match="in ZooKeeper has format version 2"):
        brokers.start(1)


@pytest.mark.parametrize("connect", ["host:port", "127.0.0.1:1,", "127.0.0.1:99999", "/path", "127.0.0.1:1/a/../b"])
def test_a_bad_address_is_refused(tmp_path, connect):
    with pytest.raises(EmberlogError, match=r"invalid value .* for zookeeper\.connect"):
        start_broker(tmp_path, {"zookeeper.connect": connect}).__enter__()


def test_a_session_shorter_than_the_lease_counts_on_is_refused(brokers):
    with pytest.raises(EmberlogError, match=r"grants sessions of 600000 ms at most: lower zookeeper\.session"):
        brokers.start(1, settings={"zookeeper.session.timeout.ms": 600_001})
    brokers.start(1, settings={"zookeeper.session.timeout.ms": 600_000})


def test_an_absent_zookeeper_is_named(tmp_path):
    settings = {"zookeeper.connect": f"127.0.0.1:{free_port()}", "zookeeper.connection.timeout.ms": 50}
    with pytest.raises(EmberlogError, match=r"cannot reach ZooKeeper at 127\.0\.0\.1"):
        start_broker(tmp_path, settings).__enter__()


def test_a_single_broker_does_not_load_kazoo(tmp_path):
    code = """if True:
        import sys
        from emberlog_broker.server.running import BrokerThread
        with BrokerThread({"log.dirs": sys.argv[1], "listeners": "PLAINTEXT://127.0.0.1:0"}):
            print("kazoo" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "False\n"


def test_replicas_go_to_different_racks():
    racks = dict(enumerate("aaabbc", 1))
    nodes = {n: Registration(n, uuid4(), uuid4(), rack=rack, status=Status.ACTIVE) for n, rack in racks.items()}
    assignment = spread(Image("cluster", brokers=nodes, sessions=frozenset([0])), 12, 3)
    assert all({racks[node_id] for node_id in replicas} == set("abc") for replicas in assignment)
    assert sorted(replicas[0] for replicas in assignment) == sorted([*racks] * 2)
