import asyncio
import shutil

import pytest

from emberlog_broker.metadata.embedded_store import EmbeddedStore
from emberlog_broker.replication.internal_topic import java_hash
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support.requests import batch, create, describe, fetch, produce, start_broker, values
from tests.support.wire import Wire


@pytest.fixture
def stored(tmp_path):
    """A stopped broker's directory with one record in topic t."""
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        create(wire, "t", configs={"max.message.bytes": 200})
        produce(wire, "t", batch(b"kept"))
    return tmp_path


def test_topics_keep_their_id_partitions_and_settings(tmp_path):
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        topic_id = create(wire, "t", configs={"max.message.bytes": 200})
        wire.call("create_partitions", 3, {"topics": [{"name": "t", "count": 3}]})
        create(wire, "gone")
        wire.call("delete_topics", 5, {"topic_names": ["gone"]})
    with start_broker(tmp_path) as broker, Wire(broker.address) as wire:
        described = describe(wire, "t")
        assert (described.topic_id, [p.leader_epoch for p in described.partitions]) == (topic_id, [0, 0, 0])
        assert produce(wire, "t", batch(bytes(200))).error_code == ErrorCode.message_too_large
        assert describe(wire, "gone").error_code == ErrorCode.unknown_topic_or_partition


def test_a_consumer_can_tell_that_a_crash_took_records_it_had_read(tmp_path):
    running, crashed = tmp_path / "running", tmp_path / "crashed"
    with start_broker(running) as broker, Wire(broker.address) as wire:
        create(wire, "t")
        produce(wire, "t", batch(b"kept"))
        shutil.copytree(running, crashed)
        produce(wire, "t", batch(b"lost"))
    with start_broker(crashed) as broker, Wire(broker.address) as wire:

        def end_of(epoch):
            topics = [{"topic": "t", "partitions": [{"partition": 0, "leader_epoch": epoch}]}]
            answer = wire.call("offset_for_leader_epoch", 4, {"topics": topics}).topics[0].partitions[0]
            return answer.leader_epoch, answer.end_offset

        assert describe(wire, "t").partitions[0].leader_epoch == 1
        assert [end_of(epoch) for epoch in (0, 1, 2)] == [(0, 1), (1, 1), (-1, -1)]
        produce(wire, "t", batch(b"new", b"newer"))
        assert [end_of(epoch) for epoch in (0, 1, 2)] == [(0, 1), (1, 3), (-1, -1)]
        assert fetch(wire, "t", 2, wanted={"current_leader_epoch": 0}).error_code == ErrorCode.fenced_leader_epoch
        diverged = fetch(wire, "t", 2, wanted={"current_leader_epoch": 1, "last_fetched_epoch": 0})
        assert (vars(diverged.diverging_epoch), values(diverged)) == ({"epoch": 0, "end_offset": 1}, [])


def test_an_interrupted_deletion_is_finished(stored):
    (path,) = stored.glob("metadata/topic-*.json")
    path.rename(path.with_suffix(".deleted"))
    with start_broker(stored) as broker, Wire(broker.address) as wire:
        assert describe(wire, "t").error_code == ErrorCode.unknown_topic_or_partition
    assert [*stored.glob("t-0*"), *stored.glob("metadata/topic-*")] == []


def test_logs_without_metadata_are_left_alone(stored, caplog):
    shutil.rmtree(stored / "metadata")
    with start_broker(stored):
        assert "'t', which is not a topic here" in caplog.text
    assert b"kept" in next(stored.glob("t-0/*.log")).read_bytes()


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "format version 2"), ('{"version": 1, "na', "is damaged")]
)
def test_unreadable_metadata_stops_the_start_and_harms_nothing(stored, content, message):
    (path,) = stored.glob("metadata/topic-*.json")
    original = path.read_bytes()
    path.write_text(content)
    with pytest.raises(EmberlogError, match=message), start_broker(stored):
        pass
    path.write_bytes(original)
    with start_broker(stored) as broker, Wire(broker.address) as wire:
        assert values(fetch(wire, "t", 0)) == [b"kept"]


def test_producer_ids_are_never_handed_out_twice(tmp_path):
    async def reserve_twice():
        store = EmbeddedStore(tmp_path)
        await store.load()
        return await asyncio.gather(store.reserve_producer_ids(10), store.reserve_producer_ids(10))

    assert [asyncio.run(reserve_twice()) for _ in range(2)] == [[0, 10], [20, 30]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", 0), ("hello", 99162322), ("polygenelubricants", 0), ("hello world!", 217287203), ("\U0001f600", 1772899)],
)
def test_keys_hash_as_in_java(text, expected):
    assert java_hash(text) == expected
