import errno
import os
import select
import threading

import pytest

from emberlog_broker.log import disk
from emberlog_broker.log.partition import durability
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import (
    batch,
    create,
    describe,
    fetch,
    list_offset,
    produce,
    produce_request,
    produced,
    start_broker,
    try_create,
    values,
)
from tests.support.waiting import wait_for
from tests.support.wire import Wire


@pytest.fixture
def wire(tmp_path):
    settings = {"log.retention.check.interval.ms": 10, "log.cleaner.backoff.ms": 10}
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as connection:
        connection.broker = broker
        yield connection


def failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def test_flush_messages_1_acknowledges_after_an_fsync_that_waiting_producers_share(wire, monkeypatch):
    create(wire, "t", configs={"flush.messages": 1})
    real_sync, synced, go = durability.sync, [], threading.Event()

    def held_sync(path):
        if path.suffix == ".log":
            synced.append(path)
            assert go.wait(60)
        real_sync(path)

    monkeypatch.setattr(durability, "sync", held_sync)
    with Wire(wire.broker.address) as second, Wire(wire.broker.address) as reader:
        for producer in (wire, second) * 10:
            producer.send("produce", 9, produce_request("t", batch(b"value"), acks=1))
        wait_for(lambda: wire.broker.broker.partition("t", 0).log_end_offset == 20)
        assert values(fetch(reader, "t", 0)) == []
        assert select.select([wire.socket, second.socket], [], [], 0)[0] == []
        go.set()
        offsets = [produced(producer.receive()).base_offset for producer in (wire, second) * 10]
        assert sorted(offsets) == list(range(20))
        assert 1 <= len(synced) <= 2
        assert len(values(fetch(reader, "t", 0))) == 20


def test_a_failed_fsync_refuses_writes_and_keeps_serving_reads(wire, monkeypatch):
    create(wire, "t", configs={"flush.messages": 1})
    produce(wire, "t", batch(b"safe"))
    with monkeypatch.context() as patch:
        patch.setattr(durability, "sync", failing(errno.EIO))
        answer = produce(wire, "t", batch(b"doubtful"))
    assert (answer.error_code, answer.base_offset) == (ErrorCode.kafka_storage_error, -1)
    assert produce(wire, "t", batch(b"later")).error_code == ErrorCode.kafka_storage_error
    assert values(fetch(wire, "t", 0)) == [b"safe"]


def test_a_full_disk_refuses_writes_but_lets_users_read_and_make_room(wire, monkeypatch, tmp_path):
    create(wire, "t")
    create(wire, "junk")
    produce(wire, "t", batch(b"before"))
    with monkeypatch.context() as patch:
        patch.setattr(disk, "write_at", failing(errno.ENOSPC))
        patch.setattr("emberlog_common.files.open_private", failing(errno.ENOSPC))
        answer = produce(wire, "t", batch(b"refused"))
        assert (answer.error_code, "No space" in answer.error_message) == (ErrorCode.kafka_storage_error, True)
        assert try_create(wire, "new", 3).error_code == ErrorCode.kafka_storage_error
        assert describe(wire, "new").error_code == ErrorCode.unknown_topic_or_partition
        assert list(tmp_path.glob("new-?")) == []
        assert values(fetch(wire, "t", 0)) == [b"before"]
        assert wire.call("delete_topics", 5, {"topic_names": ["junk"]}).responses[0].error_code == 0
    assert produce(wire, "t", batch(b"after")).base_offset == 1
    assert try_create(wire, "new", 3).error_code == 0


def test_retention_runs_in_the_background(wire):
    create(wire, "t", configs={"segment.bytes": 100, "retention.bytes": 1})
    for _ in range(5):
        produce(wire, "t", batch(b"value"))
    assert wait_for(lambda: list_offset(wire, "t", -2).offset == 4)
    assert fetch(wire, "t", 0).error_code == ErrorCode.offset_out_of_range


def test_the_cleaner_runs_in_the_background(wire):
    create(wire, "t", configs={"segment.bytes": 100, "cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0.01})
    for n in range(5):
        produce(wire, "t", batch(b"%d" % n, key=b"key"))
    assert wait_for(lambda: {v for offset in range(5) for v in values(fetch(wire, "t", offset))} == {b"3", b"4"})
