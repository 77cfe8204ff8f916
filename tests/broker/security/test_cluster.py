"""Brokers that authenticate to each other and to a real ZooKeeper."""

from contextlib import ExitStack, contextmanager, suppress
from uuid import uuid4

import pytest
from confluent_kafka import Producer
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, NoNodeError

from emberlog.stack.cluster import LocalZooKeeper
from emberlog_broker.metadata.offline import alter_access
from emberlog_broker.metadata.store import StoreError
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.scram import Credential
from tests.support import confluent
from tests.support.requests import batch, create, describe, fetch, produce, start_broker, values
from tests.support.secured import SecuredBroker
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

LOGIN = {"zookeeper.auth.username": "emberlog", "zookeeper.auth.password": "secret-of-zookeeper"}
AS_BROKER = {"sasl.jaas.config": 'ScramLoginModule required username="broker" password="secret-of-broker";'}


@pytest.fixture(scope="module")
def zookeeper(tmp_path_factory):
    with LocalZooKeeper(tmp_path_factory.mktemp("zookeeper")) as running:
        yield running


@pytest.fixture
def place(zookeeper):
    return {"zookeeper.connect": f"{zookeeper.address}/{uuid4().hex}", "zookeeper.session.timeout.ms": "60000"}


@contextmanager
def visiting(place, **options):
    address, _, path = place["zookeeper.connect"].partition("/")
    client = KazooClient(address, **options)
    client.start(60)
    try:
        yield client, f"/{path}/emberlog"
    finally:
        client.stop()
        client.close()


def assert_locked(place, *kinds):
    def below(path):
        return [path, *(found for child in owner.get_children(path) for found in below(f"{path}/{child}"))]

    def walk_undisturbed():
        with suppress(NoNodeError):  # a topic's znode is replaced whenever its partitions change
            paths = below(root)
            assert all(any(path.startswith(f"{root}/{kind}") for path in paths) for kind in kinds), paths
            for path in paths:
                for attempt in (other.get, lambda at: other.set(at, b""), lambda at: other.create(f"{at}/x")):
                    with pytest.raises(NoAuthError):
                        attempt(path)
            return True

    with (
        visiting(place, auth_data=[("digest", ":".join(LOGIN.values()))]) as (owner, root),
        visiting(place) as (other, _),
    ):
        assert wait_for(walk_undisturbed)


@pytest.mark.parametrize("between", [AS_BROKER, {"security.inter.broker.protocol": "SSL"}], ids=["SCRAM", "mutual TLS"])
def test_three_brokers_replicate_commit_and_fail_over(tmp_path, place, between):
    shared = place | LOGIN | between | {"default.replication.factor": "3", "min.insync.replicas": "2"}
    shared |= {"transaction.state.log.num.partitions": "3", "offsets.topic.num.partitions": "1"}
    first_user = {"broker": (Credential.from_password("SCRAM-SHA-512", b"secret-of-broker"),)}
    alter_access(shared, lambda access: access.with_users(first_user))
    template = SecuredBroker(tmp_path, shared)
    with ExitStack() as running:
        brokers = {node: running.enter_context(template.twin(node)) for node in (1, 2, 3)}
        brokers[1].allow("broker", "ClusterAction", cluster=True)
        brokers[2].add_user("ann")
        brokers[3].allow("ann", "Write Read", topic="t", transactional_id="ann")
        admin = running.enter_context(brokers[1].wire("admin"))
        create(admin, "t", partitions=3)
        producer = Producer(brokers[1].client("ann") | {"transactional.id": "ann", "message.max.bytes": 1 << 20})
        producer.list_topics("t", 60)
        producer.init_transactions(60)
        producer.begin_transaction()
        for index in range(3):
            producer.produce("t", bytes(900_000), partition=index)
        producer.commit_transaction(60)
        del producer
        wait_for(
            lambda: (
                [one.log_end_offset for b in brokers.values() for one in b.broker.partitions if one.topic == "t"]
                == [2] * 9
            )
        )
        assert_locked(place, "access", "topics/t@", "sessions/")

        brokers[2].deny("ann", "Write", topic="t")
        brokers.pop(describe(admin, "t").partitions[0].leader_id).__exit__()
        with next(iter(brokers.values())).wire("ann") as ann:
            leader = brokers[
                wait_for(lambda: (found := describe(ann, "t").partitions[0].leader_id) in brokers and found)
            ]
        with leader.wire("ann") as ann:
            assert wait_for(lambda: values(fetch(ann, "t", 0)))[0] == bytes(900_000)
            assert produce(ann, "t", batch(b"x")).error_code == ErrorCode.topic_authorization_failed


def test_a_broker_without_the_right_copies_nothing_until_it_has_it(tmp_path, place, caplog):
    caplog.set_level("INFO", "emberlog_broker.security")
    template = SecuredBroker(tmp_path, place | AS_BROKER | {"default.replication.factor": 2})
    with template.twin(1) as first, template.twin(2) as second, first.wire("admin") as admin:
        first.add_user("broker")
        create(admin, "t")
        leader, follower = (first, second)[:: 1 if describe(admin, "t").partitions[0].leader_id == 1 else -1]
        assert confluent.produce("", "t", [(None, b"x")], leader.client("admin") | {"acks": 1}) == [None]
        wait_for(lambda: "User:broker has no right to ClusterAction" in caplog.text)
        copy = wait_for(lambda: follower.broker.partitions.by_name.get(("t", 0)))
        assert copy.log_end_offset == 0
        first.allow("broker", "ClusterAction", cluster=True)
        wait_for(lambda: copy.log_end_offset == 1)


def test_a_single_brokers_users_enter_an_open_tree_which_is_then_locked_in_two_rounds(tmp_path, place):
    with SecuredBroker(tmp_path) as alone, alone.wire("admin") as admin:
        create(admin, "t")
        alone.add_user("ann")
        alone.allow("ann", "Describe", topic="t")
    for more in ({}, LOGIN | {"zookeeper.set.acl": "false"}, LOGIN):
        with SecuredBroker(tmp_path, place | AS_BROKER | more) as joined, joined.wire("ann") as ann:
            assert describe(ann, "t").error_code == 0
            if more is LOGIN:
                assert_locked(place, "access", "topics/t@", "sessions/")
            else:
                with visiting(place) as (stranger, root):
                    assert b"secret" not in stranger.get(f"{root}/access")[0]
    for wrong in ({}, LOGIN | {"zookeeper.auth.password": "wrong"}):
        with pytest.raises(StoreError, match="are missing or wrong"), start_broker(tmp_path / "other", place | wrong):
            pass
