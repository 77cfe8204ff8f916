import logging
import random
import struct

import pytest

from emberlog_broker.server.handlers import produce as produce_handler
from emberlog_common.kafka.protocol.codec import encode_request, kafka_api
from emberlog_common.kafka.protocol.codec_kernel import MAX_REQUEST_ITEMS
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.records.compression import Compression
from tests.support.requests import (
    batch,
    create,
    fetch,
    fetch_request,
    fetched,
    produce,
    produce_request,
    produced,
    start_broker,
    values,
)
from tests.support.waiting import wait_for
from tests.support.wire import Wire


def framed(key, version, body):
    request = struct.pack(">hhih", key, version, 1, -1) + body
    return struct.pack(">i", len(request)) + request


def is_served(address):
    try:
        with Wire(address) as wire:
            return wire.call("api_versions", 0, {}).error_code == 0
    except ConnectionError:
        return False


MALFORMED = {
    "array of 4 billion topics": framed(3, 12, b"\0\xff\xff\xff\xff\x0f"),
    "nested array of 2 billion": framed(2, 1, b"\0\0\0\0\0\0\0\1\0\1t\x7f\xff\xff\xff"),
    "too many items": framed(3, 1, struct.pack(">i", MAX_REQUEST_ITEMS + 1) + bytes(2 * MAX_REQUEST_ITEMS + 2)),
    "cut short": framed(1, 4, b"\0\0"),
    "not UTF-8": framed(3, 1, b"\0\0\0\1\0\1\xff"),
    "unknown API": framed(9999, 0, b""),
    "unknown version": framed(3, 99, b""),
    "Produce version 0": framed(0, 0, bytes(10)),
    "negative size": struct.pack(">i", -1),
    "no room for a header": struct.pack(">ih", 2, 0),
    "above the size limit": struct.pack(">i", 100 * 2**20 + 1),
    "HTTP": b"GET / HTTP/1.1\r\n\r\n",
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_closes_only_its_own_connection(wire, other_wire, name, caplog):
    wire.send("api_versions", 0, {})
    wire.socket.sendall(MALFORMED[name])
    assert wire.receive().error_code == 0
    assert wire.is_closed()
    assert other_wire.call("api_versions", 0, {}).error_code == 0
    assert [record.levelno for record in caplog.records if "closing" in record.message] == [logging.WARNING]


def test_requests_may_be_split_anywhere(wire, topic):
    create(wire, topic, configs={"max.message.bytes": 10 * 2**20})
    rng = random.Random(3)
    sent = [rng.randbytes(size) for size in (1, 200_000, 7, 3_000_000, 50, 122_800, 0)]
    api = kafka_api("produce")
    stream = memoryview(b"".join(encode_request(api, 9, 0, "", produce_request(topic, batch(v))) for v in sent))
    wire.expected.extend([(api, 9, 0)] * len(sent))
    while stream:
        stream = stream[wire.socket.send(stream[: rng.choice([1, 2, 3, 1000, 70_000])]) :]
    assert [produced(wire.receive()).base_offset for _ in sent] == list(range(len(sent)))
    assert values(fetch(wire, topic, 0, partition_max_bytes=10 * 2**20)) == sent


def test_a_consumer_that_does_not_read_holds_up_nobody_and_loses_nothing(wire, other_wire, topic):
    create(wire, topic)
    value = random.Random(1).randbytes(1_000_000)
    produce(wire, topic, batch(value))
    for _ in range(40):  # far more than the socket's buffers hold
        wire.send("fetch", 12, fetch_request(topic, 0, partition_max_bytes=1))
    assert [produce(other_wire, topic, batch(b"small")).base_offset for _ in range(50)] == list(range(1, 51))
    assert all(values(fetched(wire.receive())) == [value] for _ in range(40))


def test_the_decompressed_size_is_limited(tmp_path):
    with start_broker(tmp_path, {"message.max.decompressed.bytes": 10_000}) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        codes = [produce(wire, "t", batch(bytes(n), compression=Compression.ZSTD)).error_code for n in (9_000, 11_000)]
        assert codes == [0, ErrorCode.message_too_large]


@pytest.mark.parametrize("acks", [0, 1])
def test_a_produce_that_outlasts_its_turn_keeps_its_place_in_the_order(wire, topic, monkeypatch, acks):
    monkeypatch.setattr(produce_handler, "TURN_SECONDS", -1)
    create(wire, topic)
    for first in (0, 20):
        data = [{"index": 0, "records": batch(b"%d" % n)} for n in range(first, first + 20)]
        request = {"acks": acks, "topic_data": [{"name": topic, "partition_data": data}]}
        wire.send("produce", 9, request, answered=bool(acks))
    wire.send("fetch", 12, fetch_request(topic, 0))
    *_, last = [wire.receive() for _ in range(len(wire.expected))]
    assert values(fetched(last)) == [b"%d" % n for n in range(40)]


@pytest.mark.parametrize("setting", ["max.connections", "max.connections.per.ip"])
def test_connections_beyond_the_limit_are_refused_until_one_closes(tmp_path, setting):
    with start_broker(tmp_path, {setting: 2}) as broker, Wire(broker.address) as first:
        with Wire(broker.address), Wire(broker.address) as third:
            assert third.is_closed()
            assert first.call("api_versions", 0, {}).error_code == 0
        assert wait_for(lambda: is_served(broker.address))


def test_buffered_bytes_are_limited_and_given_back(tmp_path):
    records = batch(bytes(600_000))
    with start_broker(tmp_path, {"queued.max.request.bytes": 1_000_000}) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        with Wire(broker.address) as stalled, Wire(broker.address) as refused:
            stalled.socket.sendall(framed(18, 0, b"") + struct.pack(">i", 600_000))
            stalled.read_frame()
            refused.socket.sendall(struct.pack(">i", 600_000))
            assert refused.is_closed()
            assert produce(wire, "t", batch(b"small requests still pass")).error_code == 0
            stalled.socket.shutdown(1)
            assert stalled.is_closed()
        assert [produce(wire, "t", records).error_code for _ in range(3)] == [0, 0, 0]


def test_a_claimed_size_reserves_little(tmp_path):
    with start_broker(tmp_path, {"queued.max.request.bytes": 3 * 2**20}) as broker, Wire(broker.address) as claimer:
        claimer.socket.sendall(framed(18, 0, b"") + struct.pack(">i", 100 * 2**20))
        claimer.read_frame()
        with Wire(broker.address) as wire:
            create(wire, "t")
            assert produce(wire, "t", batch(bytes(1_000_000))).error_code == 0


def test_an_idle_connection_is_closed_but_a_waiting_one_is_not(tmp_path):
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        create(wire, "t")
    with start_broker(tmp_path, {"connections.max.idle.ms": 600}) as broker, Wire(broker.address) as waiting:
        waiting.send("fetch", 12, fetch_request("t", 0, max_wait=1200))
        with Wire(broker.address) as idle:
            assert idle.is_closed()
        assert fetched(waiting.receive()).error_code == 0
