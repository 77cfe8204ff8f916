import time

import pytest

from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.records.batch import read_header
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.errors import MAX_LISTED_RECORDS
from emberlog_common.kafka.records.record import Record, build_batch, iter_records
from tests.support.requests import batch, create, fetch, produce, produce_request, produced, start_broker, values
from tests.support.wire import Wire


@pytest.mark.parametrize("acks", [1, -1])
def test_every_version_appends_and_answers_with_the_offset(wire, topic, acks):
    create(wire, topic)
    answers = [produce(wire, topic, batch(b"a", b"b"), version=version, acks=acks) for version in range(3, 13)]
    assert [(answer.error_code, answer.base_offset) for answer in answers] == [(0, 2 * n) for n in range(10)]


def test_acks_0_gets_no_answer(wire, topic):
    create(wire, topic)
    wire.send("produce", 9, produce_request(topic, batch(b"quiet"), acks=0), answered=False)
    assert values(fetch(wire, topic, 0)) == [b"quiet"]


def test_a_failure_with_acks_0_closes_the_connection(wire, topic):
    wire.send("produce", 9, produce_request(topic, batch(b"lost"), acks=0), answered=False)
    assert wire.is_closed()


def test_a_refusal_lists_the_bad_records(wire, topic):
    create(wire, topic, configs={"cleanup.policy": "compact"})
    records = [Record(0, 5, None if index % 10 == 9 else b"key", b"value") for index in range(100)]
    answer = produce(wire, topic, build_batch(records))
    assert answer.error_code == ErrorCode.invalid_record
    assert [fault.batch_index for fault in answer.record_errors] == list(range(9, 100, 10))
    assert "record 99 of the batch has no key" in answer.record_errors[-1].batch_index_error_message

    answer = produce(wire, topic, build_batch([*records[:10], Record(0, 2**50, b"key", b"value")]))
    assert answer.error_code == ErrorCode.invalid_timestamp
    assert [fault.batch_index for fault in answer.record_errors] == [9, 10]


def test_one_answer_lists_a_bounded_number_of_records(wire, topic):
    create(wire, topic, 2, {"cleanup.policy": "compact"})
    keyless = batch(*[b""] * (MAX_LISTED_RECORDS + 1), compression=Compression.ZSTD)
    data = [{"name": topic, "partition_data": [{"index": index, "records": keyless} for index in (0, 1)]}]
    answers = wire.call("produce", 9, {"acks": 1, "topic_data": data}).responses[0].partition_responses
    assert [len(answer.record_errors) for answer in answers] == [MAX_LISTED_RECORDS, 0]
    assert {answer.error_code for answer in answers} == {ErrorCode.invalid_record}


def flipped(records):
    records[-1] ^= 1
    return records


@pytest.mark.parametrize(
    ("configs", "records", "options", "code"),
    [
        ({}, flipped(batch(b"value")), {}, ErrorCode.corrupt_message),
        ({}, batch(b"value"), {"acks": 2}, ErrorCode.invalid_required_acks),
        ({}, batch(b"value"), {"partition": 1}, ErrorCode.unknown_topic_or_partition),
        ({}, batch(b"value"), {"partition": -1}, ErrorCode.unknown_topic_or_partition),
        ({}, batch(b"a") + batch(b"b"), {}, ErrorCode.invalid_record),
        ({}, None, {}, ErrorCode.invalid_record),
        ({}, batch(b"v", compression=Compression.ZSTD), {"version": 6}, ErrorCode.unsupported_compression_type),
        ({}, batch(b"value", timestamps=[2**50]), {}, ErrorCode.invalid_timestamp),
        ({"cleanup.policy": "compact"}, batch(b"no key"), {}, ErrorCode.invalid_record),
        ({"max.message.bytes": 100}, batch(bytes(100)), {}, ErrorCode.message_too_large),
        ({"segment.bytes": 100}, batch(bytes(100)), {}, ErrorCode.record_list_too_large),
    ],
    ids=lambda value: value.name if isinstance(value, ErrorCode) else "",
)
def test_a_refused_batch_carries_offset_minus_1_and_is_not_stored(wire, topic, configs, records, options, code):
    create(wire, topic, configs=configs)
    answer = produce(wire, topic, records, **options)
    assert (answer.error_code, answer.base_offset) == (code, -1)
    assert fetch(wire, topic, 0).high_watermark == 0


def test_one_bad_partition_does_not_spoil_the_others(wire, topic):
    create(wire, topic, 2)
    data = [{"index": 0, "records": flipped(batch(b"bad"))}, {"index": 1, "records": batch(b"good")}]
    response = wire.call("produce", 9, {"acks": 1, "topic_data": [{"name": topic, "partition_data": data}]})
    assert [a.error_code for a in response.responses[0].partition_responses] == [ErrorCode.corrupt_message, 0]
    assert values(fetch(wire, topic, 0, partition=1)) == [b"good"]


def test_a_write_outside_its_transaction_is_abortable_from_version_11(wire, topic):
    create(wire, topic)
    wire.call("find_coordinator", 3, {"key": topic, "key_type": 1})
    producer = wire.call("init_producer_id", 2, {"transactional_id": topic, "transaction_timeout": 60_000})
    identity = {"producer_id": producer.producer_id, "producer_epoch": producer.producer_epoch}
    records = batch(b"value", base_sequence=0, transactional=True, **identity)
    codes = [produce(wire, topic, records, version, transactional_id=topic).error_code for version in (10, 11)]
    assert codes == [ErrorCode.invalid_txn_state, ErrorCode.transaction_abortable]


def test_log_append_time_replaces_the_producers_timestamp(wire, topic):
    create(wire, topic, configs={"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    answer = produce(wire, topic, batch(b"value", timestamps=[5]))
    assert answer.log_append_time >= before
    assert [record.timestamp for record in iter_records(fetch(wire, topic, 0).records)] == [answer.log_append_time]


def test_a_topics_compression_type_recompresses(wire, topic):
    create(wire, topic, configs={"compression.type": "lz4"})
    produce(wire, topic, batch(b"value", compression=Compression.GZIP))
    answer = fetch(wire, topic, 0)
    assert (read_header(answer.records).compression, values(answer)) == (Compression.LZ4, [b"value"])


def test_a_resend_of_any_of_the_last_five_batches_stores_nothing_even_after_a_restart(tmp_path):
    batches = [batch(b"%d" % n, producer_id=7, producer_epoch=0, base_sequence=n) for n in range(6)]
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        for records in batches:
            wire.send("produce", 9, produce_request("t", records))
        assert [produced(wire.receive()).base_offset for _ in batches] == [0, 1, 2, 3, 4, 5]
        assert [produce(wire, "t", records).base_offset for records in batches[1:]] == [1, 2, 3, 4, 5]
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        assert [produce(wire, "t", records).base_offset for records in batches[1:]] == [1, 2, 3, 4, 5]
        assert produce(wire, "t", batches[0]).error_code == ErrorCode.out_of_order_sequence_number
        assert fetch(wire, "t", 0).high_watermark == 6


def test_a_producer_whose_state_is_gone_may_go_on(wire, topic):
    create(wire, topic)
    answer = produce(wire, topic, batch(b"value", producer_id=2**40, producer_epoch=0, base_sequence=41))
    assert (answer.error_code, answer.base_offset) == (0, 0)
