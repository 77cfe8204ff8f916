import shutil

import pytest
from confluent_kafka import Producer

from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import LOCATE
from emberlog_common.kafka.records.record import iter_records
from tests.support.requests import batch, fetch, list_offset, produce, produce_request, produced
from tests.support.waiting import wait_for

LATEST = -1


def locate(wire, end_offset):
    return wire.call(LOCATE, 0, {"topic": "t", "partition": 0, "end_offset": end_offset, "max_bytes": 1 << 20})


def test_a_record_is_acknowledged_and_shown_only_when_every_replica_in_sync_has_it(brokers):
    brokers.start(1, 2, 3)
    brokers.create("t", [1, 2, 3])
    with brokers.wire(1) as writer, brokers.wire(1) as reader:
        with brokers.frozen(3):
            writer.send("produce", 9, produce_request("t", batch(b"a")))
            wait_for(lambda: brokers.log(2, "t").log_end_offset == 1)
            assert produce(reader, "t", batch(b"b"), acks=1).base_offset == 1
            assert produce(reader, "t", batch(b"c"), timeout=10).error_code == ErrorCode.request_timed_out
            assert (brokers.values(1, "t"), list_offset(reader, "t", LATEST).offset) == ([], 0)
            assert locate(reader, 3).ranges == []
        assert produced(writer.receive()).base_offset == 0
    wait_for(lambda: brokers.values(1, "t") == [b"a", b"b", b"c"])
    assert brokers.stored(1, "t") == brokers.stored(2, "t") == brokers.stored(3, "t")
    assert brokers.produce(2, "t", batch(b"d")).error_code == ErrorCode.not_leader_or_follower


def test_the_isr_shrinks_and_grows_and_below_its_minimum_writes_are_refused(brokers):
    brokers.start(1, 2, settings={"replica.lag.time.max.ms": 300})
    brokers.create("t", [1, 2])
    with brokers.frozen(2):
        wait_for(lambda: brokers.produce(1, "t", batch(b"a"), acks=1).error_code == 0)
        brokers.wait_for_state("t", leader=1, isr={1})
        assert brokers.produce(1, "t", batch(b"b")).error_code == ErrorCode.not_enough_replicas
        assert brokers.values(1, "t") == []
    wait_for(lambda: brokers.values(1, "t") == [b"a"])


def test_a_stuck_leader_and_controller_is_replaced_and_wakes_up_with_no_lease(brokers):
    brokers.start(1, settings={"zookeeper.session.timeout.ms": 2000})
    brokers.start(2, 3)
    brokers.create("t", [1, 2, 3])
    sent = batch(b"a", producer_id=7, producer_epoch=0, base_sequence=0)
    assert brokers.produce(1, "t", sent).base_offset == 0
    with brokers.wire(1) as stale:
        list_offset(stale, "t", LATEST)
        with brokers.frozen(1):
            stale.send("produce", 9, produce_request("t", batch(b"late"), acks=1))
            brokers.wait_for_state("t", leader=2, isr={2, 3})
            assert brokers.call(2, "describe_cluster", 0, {}).controller_id in (2, 3)
            assert brokers.produce(2, "t", sent).base_offset == 0  # a resend is known to the new leader
            assert brokers.produce(2, "t", batch(b"b")).base_offset == 1
        assert produced(stale.receive()).error_code == ErrorCode.not_leader_or_follower
    brokers.wait_for_state("t", leader=2, isr={1, 2, 3})
    assert brokers.stored(1, "t") == brokers.stored(2, "t")


def test_a_waiting_write_fails_when_leadership_goes_and_its_record_is_cut(brokers):
    brokers.start(1, 2)
    brokers.create("t", [1, 2], configs={"min.insync.replicas": 1})
    assert brokers.produce(1, "t", batch(b"kept")).error_code == 0
    with brokers.wire(1) as writer, brokers.frozen(2):
        # A fetch that broker 2 left waiting takes along one answer's worth of records, and no more.
        assert brokers.produce(1, "t", batch(b"perhaps"), acks=1).error_code == 0
        writer.send("produce", 9, produce_request("t", batch(b"lost" * 10)))
        wait_for(lambda: brokers.log(1, "t").log_end_offset == 3)
        moves = [{"name": "t", "partitions": [{"partition_index": 0, "replicas": [2, 1]}]}]
        brokers.call(1, "alter_partition_reassignments", 0, {"topics": moves})
        brokers.call(1, "elect_leaders", 2, {"election_type": 0, "topic_partitions": None})
        assert produced(writer.receive()).error_code == ErrorCode.not_leader_or_follower
    brokers.wait_for_state("t", leader=2, isr={1, 2})
    assert brokers.produce(2, "t", batch(b"next")).error_code == 0
    assert [value for value in brokers.values(2, "t") if value != b"perhaps"] == [b"kept", b"next"]
    assert brokers.stored(1, "t") == brokers.stored(2, "t")


def test_after_a_restart_the_watermark_and_the_last_stable_offset_are_as_they_were(brokers):
    brokers.start(1, 2, settings={"transaction.state.log.min.isr": 1})
    brokers.create("t", [1, 2])
    brokers.produce(1, "t", batch(b"plain"))
    producer = Producer({"bootstrap.servers": brokers.addresses, "transactional.id": "open", "log_level": 0})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("t", b"in an open transaction")
    assert producer.flush(60) == 0
    brokers.stop(2)
    brokers.produce(1, "t", batch(b"uncommitted"), acks=1)
    brokers.stop(1)
    brokers.start(1)
    brokers.wait_for_state("t", leader=1, isr={1})
    with brokers.wire(1) as wire:
        answer = fetch(wire, "t", 0)
        assert (answer.high_watermark, answer.last_stable_offset) == (2, 1)
        assert list_offset(wire, "t", LATEST).error_code == ErrorCode.offset_not_available
        assert list_offset(wire, "t", LATEST, version=4).error_code == ErrorCode.leader_not_available
        assert (locate(wire, 2).error_code, locate(wire, 3).error_code) == (0, ErrorCode.offset_not_available)
        brokers.start(2)
        wait_for(lambda: list_offset(wire, "t", LATEST).offset == 3)


@pytest.mark.parametrize("lost", [".", "t-0"])
def test_a_broker_that_lost_its_log_waits_for_a_complete_one_and_copies_from_the_log_start(brokers, lost):
    brokers.start(1, 2)
    brokers.create("t", [1, 2])
    brokers.produce(1, "t", batch(b"a", b"b", b"c"))
    doomed = [{"name": "t", "partitions": [{"partition_index": 0, "offset": 1}]}]
    deleted = brokers.call(1, "delete_records", 2, {"topics": doomed, "timeout": 60_000}).topics[0].partitions[0]
    assert (deleted.low_watermark, brokers.log(2, "t").log_start_offset) == (1, 1)
    brokers.stop(2, 1)
    shutil.rmtree(brokers.directory / "1" / lost)
    brokers.start(1)
    state = brokers.state("t", 1)
    assert (state.leader_id, state.error_code, state.offline_replicas) == (-1, ErrorCode.leader_not_available, [2])
    brokers.start(2)
    brokers.wait_for_state("t", leader=2, isr={1, 2})
    assert (brokers.stored(1, "t"), brokers.log(1, "t").log_start_offset) == (brokers.stored(2, "t"), 1)


def test_a_follower_syncs_before_it_answers_for_a_topic_that_asks_for_it(brokers):
    brokers.start(1, 2)
    brokers.create("t", [1, 2], configs={"flush.messages": 1})
    assert brokers.produce(1, "t", batch(b"a")).error_code == 0
    assert [brokers.log(node_id, "t").flushed_offset for node_id in (1, 2)] == [1, 1]


def test_a_leader_whose_log_has_failed_gives_way(brokers):
    brokers.start(1, 2, 3)
    brokers.create("t", [1, 2, 3])
    brokers.log(1, "t").durability.failure = "the disk has failed"
    brokers.wait_for_state("t", leader=2, isr={2, 3})
    assert brokers.produce(2, "t", batch(b"a")).error_code == 0


@pytest.mark.slow
def test_a_tombstone_outlasts_its_horizon_until_an_absent_replica_has_cleaned_past_it(brokers):
    eager = {"log.cleaner.backoff.ms": 0}
    configs = {"cleanup.policy": "compact", "delete.retention.ms": 0, "min.cleanable.dirty.ratio": 0}
    brokers.start(1, 2, settings=eager)
    brokers.create("t", [1, 2], configs=configs | {"segment.bytes": 100, "min.insync.replicas": 1})

    def keys(node_id):
        try:
            return [(record.key, record.value) for record in iter_records(brokers.stored(node_id, "t"))]
        except FileNotFoundError:  # the cleaner is swapping segments
            return keys(node_id)

    brokers.produce(1, "t", batch(b"secret", key=b"k"))
    brokers.stop(2)
    for key, value in [(b"k", None), (b"a", b"1"), (b"b", b"2")]:
        brokers.produce(1, "t", batch(value, key=key))
    wait_for(lambda: brokers.log(1, "t").held_offset == 1)
    assert brokers.values(1, "t", 1)[0] is None
    brokers.start(2, settings=eager)
    wait_for(lambda: keys(1) == keys(2) == [(b"a", b"1"), (b"b", b"2")])
