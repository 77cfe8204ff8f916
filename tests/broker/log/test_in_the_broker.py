"""The log as clients meet it."""

import time

import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from emberlog_broker.bulk import StagedFile, append_files
from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_broker.server.running import BrokerThread
from tests.support.confluent import consume, create_topic, produce
from tests.support.logs import batch
from tests.support.waiting import wait_for

NO_RETRIES = {"retries": 0}


@pytest.fixture
def settings(tmp_path):
    return {
        "log.dirs": tmp_path / "data",
        "listeners": "PLAINTEXT://127.0.0.1:0",
        "log.retention.check.interval.ms": 50,
        "log.cleaner.backoff.ms": 50,
        "log.segment.delete.delay.ms": 0,
    }


@pytest.fixture
def address(settings):
    with BrokerThread(settings) as broker:
        yield broker.address


def stored(address):
    return [(message.offset(), message.value()) for message in consume(address, "t")[0]]


def test_retention_by_size_frees_the_disk(address, settings):
    create_topic(address, "t", {"segment.bytes": "1500", "retention.bytes": "3000"})
    produce(address, "t", [(None, b"x" * 1000)] * 10)
    wait_for(lambda: len(list(settings["log.dirs"].glob("t-0/*.log*"))) == 3)
    assert [offset for offset, _ in stored(address)] == [7, 8, 9]


def test_retention_by_time_keeps_the_offsets(address):
    create_topic(address, "t", {"retention.ms": "3600000"})
    produce(address, "t", [(None, b"old")] * 2, timestamp=int(time.time() - 7200) * 1000)
    wait_for(lambda: not stored(address))
    produce(address, "t", [(None, b"new")])
    assert stored(address) == [(2, b"new")]


def test_a_consumer_gets_past_many_segments_that_compaction_has_emptied(settings):
    with BrokerThread(settings | {"log.cleaner.enable": "false"}) as broker:
        create_topic(broker.address, "t", {"cleanup.policy": "compact", "segment.bytes": "1500"})
        produce(broker.address, "t", [(b"k", b"x" * 1000)] * 30)
    with BrokerThread(settings) as broker:
        wait_for(lambda: [offset for offset, _ in stored(broker.address)] == [28, 29])
        assert len(list(settings["log.dirs"].glob("t-0/*.log"))) > 20


def test_compaction_keeps_the_latest_and_then_drops_tombstones(address):
    create_topic(
        address, "t", {"cleanup.policy": "compact", "max.compaction.lag.ms": "100", "delete.retention.ms": "1"}
    )
    produce(address, "t", [(b"a", b"1"), (b"b", b"1"), (b"a", b"2"), (b"b", None)], {"compression.type": "zstd"})
    wait_for(lambda: stored(address) == [(2, b"2")])


def test_deleted_records_stay_deleted(settings):
    with BrokerThread(settings) as broker:
        produce(broker.address, "t", [(None, b"a"), (None, b"b")])
        admin = AdminClient({"bootstrap.servers": broker.address})
        [deleted] = admin.delete_records([TopicPartition("t", 0, 1)]).values()
        assert deleted.result().low_watermark == 1
    with BrokerThread(settings) as broker:
        assert stored(broker.address) == [(1, b"b")]


def test_a_full_disk_refuses_writes_until_there_is_room(address, disk):
    assert produce(address, "t", [(None, b"before")]) == [None]
    disk.free_bytes = 20
    assert produce(address, "t", [(None, b"refused")], NO_RETRIES) == [KafkaError.KAFKA_STORAGE_ERROR]
    assert stored(address) == [(0, b"before")]
    disk.free_bytes = None
    produce(address, "t", [(None, b"after")])
    assert stored(address) == [(0, b"before"), (1, b"after")]


def test_a_failed_fsync_is_never_acknowledged(address, disk):
    create_topic(address, "t", {"flush.messages": "1"})
    assert produce(address, "t", [(None, b"before")]) == [None]
    for disk.sync_fails in (True, False):
        assert produce(address, "t", [(None, b"refused")], NO_RETRIES) == [KafkaError.KAFKA_STORAGE_ERROR]
        assert stored(address) == [(0, b"before")]


def test_a_broker_goes_on_from_a_bulk_append(settings, tmp_path):
    (tmp_path / "staged").write_bytes(batch(b"bulk", timestamp=int(time.time()) * 1000))
    for offset in (0, 2):
        gained = append_files(settings["log.dirs"], [StagedFile("t", 0, tmp_path / "staged")])
        assert gained == {("t", 0): range(offset, offset + 1)}
        with BrokerThread(settings) as broker, OfflineDirectory(settings["log.dirs"]) as view:
            produce(broker.address, "t", [(None, b"wire")])
            assert stored(broker.address)[offset:] == [(offset, b"bulk"), (offset + 1, b"wire")]
            assert view.offsets("t", 0).high_watermark == offset + 2
