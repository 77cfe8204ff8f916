import time

from confluent_kafka import Producer

from emberlog_broker.replication.partition import Partition
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.records.batch import iter_headers
from tests.support.requests import batch, create, fetch, produce, start_broker, values
from tests.support.wire import Wire

UNKNOWN = ErrorCode.unknown_topic_or_partition


def send(wire, topic, sequence):
    numbered = batch(b"%d" % sequence, producer_id=7, producer_epoch=0, base_sequence=sequence)
    return produce(wire, topic, numbered).error_code


def test_the_batches_behind_a_refused_one_share_its_refusal(wire, topic):
    assert send(wire, topic, 0) == UNKNOWN
    create(wire, topic)
    assert [send(wire, topic, sequence) for sequence in (1, 2, 0, 1, 2)] == [UNKNOWN, UNKNOWN, 0, 0, 0]
    assert values(fetch(wire, topic, 0)) == [b"0", b"1", b"2"]


def test_a_batch_is_held_back_only_once(wire, topic):
    assert send(wire, topic, 4) == UNKNOWN
    create(wire, topic)
    assert [send(wire, topic, sequence) for sequence in (5, 5, 9)] == [
        UNKNOWN,
        0,
        ErrorCode.out_of_order_sequence_number,
    ]


def test_librdkafka_keeps_its_epoch_when_a_broker_becomes_leader_between_two_batches(tmp_path, monkeypatch):
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        create(wire, "orders")
        settings = {"enable.idempotence": True, "batch.num.messages": 1, "linger.ms": 0, "log_level": 0}
        producer = Producer({"bootstrap.servers": broker.address, **settings})
        producer.produce("orders", b"0")
        producer.flush()

        def refuse_once(*_, **__):
            monkeypatch.undo()
            time.sleep(0.1)  # the next batches are sent meanwhile
            raise ProtocolError(ErrorCode.not_leader_or_follower)

        monkeypatch.setattr(Partition, "append", refuse_once)
        for value in (b"1", b"2", b"3"):
            producer.produce("orders", value)
        assert producer.flush(30) == 0
        stored = fetch(wire, "orders", 0)
    assert values(stored) == [b"0", b"1", b"2", b"3"]
    assert {header.producer_epoch for _, header in iter_headers(stored.records)} == {0}
