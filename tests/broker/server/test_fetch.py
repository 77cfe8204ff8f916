import random
import time
import uuid

import pytest

from emberlog_broker.log.disk import FileRange
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import LOCATE, machine_identity
from emberlog_common.kafka.records.record import build_marker, iter_records
from tests.support.requests import batch, create, fetch, fetch_request, fetched, list_offset, produce, values
from tests.support.waiting import wait_for

FOR_EVER = 600_000


def watchers(broker, topic):
    return broker.broker.partition(topic, 0).watchers


@pytest.mark.parametrize("size", [10, 300_000], ids=["copied", "sendfile"])
def test_every_version_returns_the_records(wire, topic, size):
    topic_id, value = create(wire, topic), random.Random(1).randbytes(size)
    produce(wire, topic, batch(value))
    for version in range(4, 18):
        answer = fetch(wire, topic, 0, version, topic_id=topic_id)
        assert (values(answer), answer.high_watermark, answer.last_stable_offset) == ([value], 1, 1)


@pytest.mark.parametrize(
    ("offset", "options", "code"),
    [
        (0, {}, ErrorCode.none),
        (1, {}, ErrorCode.offset_out_of_range),
        (-1, {}, ErrorCode.offset_out_of_range),
        (0, {"partition": 9}, ErrorCode.unknown_topic_or_partition),
        (0, {"version": 13, "topic_id": uuid.UUID(int=9)}, ErrorCode.unknown_topic_id),
        (0, {"wanted": {"current_leader_epoch": 1}}, ErrorCode.unknown_leader_epoch),
    ],
)
def test_empty_and_failed_partitions_carry_zero_length_records(wire, topic, offset, options, code):
    create(wire, topic)
    answer = fetch(wire, topic, offset, max_wait=FOR_EVER if code else 0, **options)
    assert (answer.error_code, answer.records) == (code, b"")


def test_a_fetch_into_the_middle_of_a_batch_returns_that_batch(wire, topic):
    create(wire, topic)
    produce(wire, topic, batch(b"0"))
    produce(wire, topic, batch(b"1", b"2", b"3"))
    assert values(fetch(wire, topic, 2)) == [b"1", b"2", b"3"]


@pytest.mark.parametrize("limit", ["max_bytes", "partition_max_bytes"])
def test_only_the_first_batch_of_an_answer_may_pass_the_byte_limit(wire, topic, limit):
    create(wire, topic, 3)
    for partition in (1, 1, 2):
        produce(wire, topic, batch(bytes(1000)), partition=partition)
    limits = {"max_bytes": 1 << 20, "partition_max_bytes": 1 << 20, limit: 10}
    wanted = [{"partition": index, "partition_max_bytes": limits["partition_max_bytes"]} for index in range(3)]
    response = wire.call(
        "fetch", 12, {"max_bytes": limits["max_bytes"], "topics": [{"topic": topic, "partitions": wanted}]}
    )
    assert [len(values(answer)) for answer in response.responses[0].partitions] == [0, 1, 0]


def test_a_waiting_fetch_returns_when_data_arrives(broker, wire, other_wire, topic):
    create(wire, topic)
    wire.send("fetch", 12, fetch_request(topic, 0, max_wait=FOR_EVER))
    wait_for(lambda: watchers(broker, topic))
    produce(other_wire, topic, batch(b"news"))
    assert values(fetched(wire.receive())) == [b"news"]


def test_a_waiting_fetch_waits_for_min_bytes(broker, wire, other_wire, topic):
    create(wire, topic)
    wire.send("fetch", 12, fetch_request(topic, 0, max_wait=FOR_EVER, min_bytes=1000))
    wait_for(lambda: watchers(broker, topic))
    for value in (b"a", b"b", bytes(1000)):
        produce(other_wire, topic, batch(value))
    assert values(fetched(wire.receive())) == [b"a", b"b", bytes(1000)]


def test_a_waiting_fetch_returns_what_there_is_at_its_maximum_wait(wire, topic):
    create(wire, topic)
    produce(wire, topic, batch(b"little"))
    started = time.monotonic()
    assert values(fetch(wire, topic, 0, max_wait=100, min_bytes=1000)) == [b"little"]
    assert time.monotonic() - started > 0.09


def test_answers_leave_in_request_order_behind_a_waiting_fetch(broker, wire, other_wire, topic):
    create(wire, topic)
    wire.send("fetch", 12, fetch_request(topic, 0, max_wait=FOR_EVER))
    for _ in range(3):
        wire.send("api_versions", 0, {})
    wait_for(lambda: watchers(broker, topic))
    produce(other_wire, topic, batch(b"first"))
    assert values(fetched(wire.receive())) == [b"first"]
    assert [wire.receive().error_code for _ in range(3)] == [0, 0, 0]


def test_a_waiting_fetch_ends_with_its_connection(broker, wire, topic):
    create(wire, topic)
    wire.send("fetch", 12, fetch_request(topic, 0, max_wait=FOR_EVER))
    wait_for(lambda: watchers(broker, topic))
    wire.socket.close()
    assert wait_for(lambda: not watchers(broker, topic))


def test_a_waiting_fetch_hears_that_its_topic_was_deleted(broker, wire, other_wire, topic):
    create(wire, topic)
    wire.send("fetch", 12, fetch_request(topic, 0, max_wait=FOR_EVER))
    wait_for(lambda: watchers(broker, topic))
    other_wire.call("delete_topics", 5, {"topic_names": [topic]})
    assert fetched(wire.receive()).error_code == ErrorCode.unknown_topic_or_partition


def test_a_cold_read_holds_up_nobody_else(wire, other_wire, topic, monkeypatch):
    create(wire, topic)
    produce(wire, topic, batch(b"cold"))
    events = []
    monkeypatch.setattr(FileRange, "is_cached", lambda found: topic not in str(found.path))
    monkeypatch.setattr(FileRange, "prefetch", lambda _: (events.append("reading"), wait_for(lambda: "go" in events)))
    wire.send("fetch", 12, fetch_request(topic, 0))
    wait_for(lambda: events)
    assert produce(other_wire, topic, batch(b"meanwhile")).base_offset == 1
    events.append("go")
    assert values(fetched(wire.receive())) == [b"cold"]


def append_on_the_broker(broker, topic, records):
    partition = broker.broker.partition(topic, 0)
    end = partition.high_watermark
    broker.broker.tasks.loop.call_soon_threadsafe(partition.append, records)
    wait_for(lambda: partition.high_watermark > end)


def locate(wire, topic, start, end, **more):
    return wire.call(LOCATE, 0, {"topic": topic, "start_offset": start, "end_offset": end, "max_bytes": 1 << 20} | more)


def test_read_committed_stops_at_an_open_transaction_and_lists_it_once_aborted(broker, wire, topic):
    create(wire, topic)
    produce(wire, topic, batch(b"plain"))
    doomed = batch(b"doomed", producer_id=2**41, producer_epoch=0, base_sequence=0, transactional=True)
    append_on_the_broker(broker, topic, doomed)
    assert values(fetch(wire, topic, 0)) == [b"plain", b"doomed"]
    assert values(fetch(wire, topic, 0, isolation_level=1)) == [b"plain"]
    assert fetch(wire, topic, 1, isolation_level=1).aborted_transactions == []
    assert [list_offset(wire, topic, -1, isolation_level=level).offset for level in (0, 1)] == [2, 1]
    assert [locate(wire, topic, 0, 9, isolation_level=level).next_offset for level in (0, 1)] == [2, 1]

    wire.send("fetch", 12, fetch_request(topic, 1, isolation_level=1, max_wait=FOR_EVER))
    wait_for(lambda: watchers(broker, topic))
    append_on_the_broker(broker, topic, build_marker(2**41, 0, committed=False, timestamp=int(time.time() * 1000)))
    for answer in (fetched(wire.receive()), locate(wire, topic, 0, 9, isolation_level=1)):
        assert answer.last_stable_offset == 3
        assert [(a.producer_id, a.first_offset) for a in answer.aborted_transactions] == [(2**41, 1)]


def test_locate_names_the_bytes_on_disk_across_segments(wire, topic):
    topic_id = create(wire, topic, configs={"segment.bytes": 200})
    for n in range(6):
        produce(wire, topic, batch(b"%d" % n))
    answer, found = locate(wire, topic, 1, 5), b""
    for located in answer.ranges:
        with open(located.path, "rb") as segment:  # noqa: PTH123
            segment.seek(located.position)
            found += segment.read(located.length)
    assert [record.offset for record in iter_records(found)] == [1, 2, 3, 4]
    assert (answer.topic_id, answer.machine, answer.next_offset) == (topic_id, machine_identity(), 5)
    assert locate(wire, topic, 1, 5, max_bytes=1).next_offset == 2
    beyond = locate(wire, topic, 7, 9)
    assert (beyond.error_code, beyond.high_watermark) == (ErrorCode.offset_out_of_range, 6)


def test_offsets_by_time(wire, topic):
    create(wire, topic, configs={"retention.ms": -1})
    produce(wire, topic, batch(b"a", b"b", timestamps=[2, 4]))
    produce(wire, topic, batch(b"c", b"d", timestamps=[6, 8]))
    found = [list_offset(wire, topic, timestamp) for timestamp in (3, 5, 7, 9)]
    assert [(answer.offset, answer.timestamp) for answer in found] == [(1, 4), (2, 6), (3, 8), (-1, -1)]
    for version in range(1, 11):
        assert [list_offset(wire, topic, which, version).offset for which in (-2, -1)] == [0, 4]


def test_timestamps_may_go_backwards(wire, topic):
    create(wire, topic, configs={"retention.ms": -1})
    for timestamp in (10, 30, 20, 5):
        produce(wire, topic, batch(b"value", timestamps=[timestamp]))
    assert [list_offset(wire, topic, timestamp).offset for timestamp in (5, 15, 30, 31)] == [0, 1, 1, -1]
    assert list_offset(wire, topic, -3).offset == 1
    assert list_offset(wire, topic, -3, version=6).error_code == ErrorCode.unsupported_version
