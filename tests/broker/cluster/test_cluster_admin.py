import threading

import pytest
from confluent_kafka import ElectionType, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.peers.kafka import run_tool
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.confluent import consume
from tests.support.requests import batch, create, describe, start_broker, try_create
from tests.support.waiting import wait_for
from tests.support.wire import Wire

TOPIC, BROKER = 2, 4


def move(wire, replicas, topic="t", index=0, **more):
    topics = [{"name": topic, "partitions": [{"partition_index": index, "replicas": replicas}]}]
    return (
        wire.call("alter_partition_reassignments", 1, {"topics": topics, **more}).responses[0].partitions[0].error_code
    )


def moving(wire):
    topics = wire.call("list_partition_reassignments", 0, {"topics": None}).topics
    return [(p.replicas, p.adding_replicas, p.removing_replicas) for topic in topics for p in topic.partitions]


def elect(wire, kind=0):
    request = {"election_type": kind, "topic_partitions": [{"topic": "t", "partitions": [0]}]}
    return wire.call("elect_leaders", 2, request).replica_election_results[0].partition_result[0].error_code


def alter(wire, kind, name, setting, value):
    resource = {"resource_type": kind, "resource_name": name, "configs": [{"name": setting, "value": value}]}
    assert wire.call("incremental_alter_configs", 1, {"resources": [resource]}).responses[0].error_code == 0


class Traffic:
    """Numbers from an idempotent producer, for as long as the block lasts."""

    def __init__(self, addresses):
        self._producer = Producer({"bootstrap.servers": addresses, "enable.idempotence": True, "log_level": 0})
        self.sent, self.outcomes, self._done = [], [], threading.Event()
        self._thread = threading.Thread(target=self._send)

    def _send(self):
        while not self._done.wait(0.002):
            self.sent.append(b"%d" % len(self.sent))
            self._producer.produce("t", self.sent[-1], on_delivery=lambda error, _: self.outcomes.append(error))
            self._producer.poll(0)

    def wait_for_more(self):
        before = len(self.sent)
        wait_for(lambda: len(self.outcomes) > before + 10)

    def __enter__(self):
        self._thread.start()
        self.wait_for_more()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()
        assert self._producer.flush(60) == 0

    def check(self, addresses):
        assert self.outcomes == [None] * len(self.sent)
        assert [message.value() for message in consume(addresses, "t")[0]] == self.sent


def test_topics_and_settings_change_through_any_broker(brokers):
    brokers.start(1, 2, 3)
    with brokers.wire(1) as one, brokers.wire(2) as two, brokers.wire(3) as three:
        create(two, "t", 3)
        assert try_create(three, "t").error_code == ErrorCode.topic_already_exists
        assert try_create(three, "t", replication_factor=4).error_code == ErrorCode.topic_already_exists
        assert try_create(three, "u", replication_factor=4).error_code == ErrorCode.invalid_replication_factor
        grown = three.call("create_partitions", 3, {"topics": [{"name": "t", "count": 6, "assignments": None}]})
        assert grown.results[0].error_code == 0
        alter(two, TOPIC, "t", "retention.ms", "1234")
        alter(three, BROKER, "", "message.max.bytes", "5678")
        resource = {"resource_type": TOPIC, "resource_name": "t", "configuration_keys": None}
        configs = {
            c.name: c.value for c in one.call("describe_configs", 4, {"resources": [resource]}).results[0].configs
        }
        assert (configs["retention.ms"], configs["max.message.bytes"]) == ("1234", "5678")
        assert len({tuple(partition.replica_nodes) for partition in describe(one, "t").partitions}) == 6
        brokers.stop(1)
        assert three.call("delete_topics", 5, {"topic_names": ["t"]}).responses[0].error_code == 0
    assert (brokers.directory / "1/t-0").exists()
    brokers.start(1)
    wait_for(lambda: not list(brokers.directory.glob("*/t-[0-9]")))


@pytest.mark.slow
def test_a_partition_moves_to_a_new_broker_under_traffic(brokers):
    brokers.start(1, 2)
    brokers.create("t", [1, 2])
    brokers.start(3)
    with Traffic(brokers.addresses) as traffic, brokers.wire(2) as wire:
        with brokers.frozen(3):
            assert (move(wire, [3, 2]), moving(wire)) == (0, [([1, 2, 3], [3], [1])])
            assert (move(wire, None), moving(wire), brokers.state("t", 2).replica_nodes) == (0, [], [1, 2])
            assert move(wire, [3, 2]) == 0
        brokers.wait_for_state("t", leader=3, isr={2, 3})
        traffic.wait_for_more()
        assert wire.call("unregister_broker", 0, {"broker_id": 1}).error_code == ErrorCode.invalid_request
        wait_for(lambda: not (brokers.directory / "1/t-0").exists())
        brokers.stop(1)
        wait_for(lambda: wire.call("unregister_broker", 0, {"broker_id": 1}).error_code == 0)
        assert [b.broker_id for b in wire.call("describe_cluster", 2, {"include_fenced_brokers": True}).brokers] == [
            2,
            3,
        ]
    traffic.check(brokers.addresses)


@pytest.mark.slow
def test_a_controlled_stop_moves_leadership_first_and_an_election_brings_it_back(brokers):
    brokers.start(1, 2, 3)
    brokers.create("t", [1, 2, 3])
    with Traffic(brokers.addresses) as traffic, brokers.wire(3) as wire:
        stopped = brokers[1].broker
        brokers.stop(1)
        assert stopped.topics.get("t").partitions[0].leader == 2  # it was still there to hear
        brokers.wait_for_state("t", leader=2, isr={2, 3})
        traffic.wait_for_more()
        assert elect(wire) == ErrorCode.preferred_leader_not_available
        brokers.start(1)
        brokers.wait_for_state("t", leader=2, isr={1, 2, 3})
        admin = AdminClient({"bootstrap.servers": brokers.addresses})
        assert list(admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition("t", 0)]).result(60).values()) == [None]
        brokers.wait_for_state("t", leader=1, isr={1, 2, 3})
        traffic.wait_for_more()
    traffic.check(brokers.addresses)


@pytest.mark.slow
def test_the_preferred_leader_returns_by_itself(brokers):
    brokers.settings["leader.imbalance.check.interval.seconds"] = 1
    brokers.start(1, 2)
    brokers.create("t", [1, 2])
    brokers.stop(1)
    brokers.wait_for_state("t", leader=2, isr={2})
    brokers.start(1)
    brokers.wait_for_state("t", leader=1, isr={1, 2})


@pytest.mark.slow
@pytest.mark.parametrize("by_setting", [False, True])
def test_a_replica_that_fell_behind_leads_only_when_that_is_asked_for(brokers, by_setting):
    brokers.start(1, 2)
    brokers.create("t", [1, 2], configs={"min.insync.replicas": 1})
    brokers.stop(2)
    brokers.produce(1, "t", batch(b"lost"))
    brokers.stop(1)
    brokers.start(2)
    assert brokers.state("t", 2).leader_id == -1
    with brokers.wire(2) as wire:
        if by_setting:
            alter(wire, TOPIC, "t", "unclean.leader.election.enable", "true")
        else:
            assert elect(wire, kind=1) == 0
    assert brokers.produce(2, "t", batch(b"new")).base_offset == 0
    brokers.start(1)
    brokers.wait_for_state("t", leader=2, isr={1, 2})
    assert brokers.stored(1, "t") == brokers.stored(2, "t")


def test_a_single_broker_answers_the_same_calls(tmp_path):
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        assert (move(wire, [1]), moving(wire), elect(wire)) == (0, [], ErrorCode.election_not_needed)
        assert [move(wire, replicas) for replicas in ([], [1, 1], [2])] == [ErrorCode.invalid_replica_assignment] * 3
        assert move(wire, [1, 2], allow_replication_factor_change=False) == ErrorCode.invalid_replication_factor
        assert move(wire, None) == ErrorCode.no_reassignment_in_progress
        assert {move(wire, [1], index=-1), move(wire, [1], topic="u")} == {ErrorCode.unknown_topic_or_partition}


@pytest.mark.slow
def test_kafkas_own_tools_move_replicas_and_leaders(brokers, tmp_path):
    def tool(name, *arguments):
        return run_tool(f"org.apache.kafka.tools.{name}", "--bootstrap-server", brokers.addresses, *arguments)

    brokers.start(1, 2, 3)
    brokers.create("t", [1, 2])
    brokers.produce(1, "t", batch(b"a"))
    plan = tmp_path / "plan.json"
    plan.write_text('{"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [3, 1]}]}')
    reassign = ("reassign.ReassignPartitionsCommand", "--reassignment-json-file", str(plan))
    assert "Successfully started" in tool(*reassign, "--execute")
    brokers.wait_for_state("t", leader=1, isr={1, 3})
    assert "t-0 is completed" in tool(*reassign, "--verify")
    tool("LeaderElectionCommand", "--election-type", "preferred", "--all-topic-partitions")
    brokers.wait_for_state("t", leader=3, isr={1, 3})
    wait_for(lambda: brokers.values(3, "t") == [b"a"])
