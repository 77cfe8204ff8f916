"""Offsets in the store read as those on the disk do."""

import random
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from emberlog_broker.remote import copying
from emberlog_broker.remote.store import ObjectStore
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from tests.support import source
from tests.support.commands import Commands
from tests.support.requests import batch, create, fetch, list_offset, produce, values
from tests.support.tiering import TIERED, value
from tests.support.waiting import wait_for

MAX_TIMESTAMP, LATEST_TIERED = -3, -5


@pytest.fixture
def small_blocks(monkeypatch):
    """A segment is then two parts, and a block holds two batches at most."""
    monkeypatch.setattr(copying, "BLOCK_BYTES", 400)
    monkeypatch.setattr(copying, "BLOCKS_PER_PART", 2)


def consumed(address, topic, count, offset=OFFSET_BEGINNING):
    with closing(Consumer({"bootstrap.servers": address, "group.id": "reader", "fetch.wait.max.ms": 20})) as consumer:
        consumer.assign([TopicPartition(topic, 0, offset)])
        return [message.value() for message in consumer.consume(count, 60)]


def test_every_offset_reads_the_same_once_it_has_left_the_disk(small_blocks, filled):
    assert [path.stem for path in (filled.path / "a-0").glob("*.log")] == [f"{20:020}"]
    for offset in range(21):
        answer = fetch(filled.wire, "a", offset, partition_max_bytes=1)
        assert (values(answer), answer.log_start_offset, answer.high_watermark) == ([value(offset)], 0, 21)
    filled.restart()
    assert consumed(filled.address, "a", 21) == filled.written
    assert [list_offset(filled.wire, "a", at, version=9).offset for at in (EARLIEST, LATEST_TIERED, LATEST)] == [
        0,
        19,
        21,
    ]


def test_a_search_by_time_agrees_with_a_topic_that_is_not_tiered(small_blocks, stack):
    times = random.Random(20).choices(range(1000, 1040), k=31)
    stack.configure({"retention.ms": -1}, "b")
    stack.fill(31, times)
    for time in times:
        produce(stack.wire, "b", batch(b"", timestamps=[time]))
    stack.wait_until_remote(30)
    for start in (0, 7, 13, 29):
        for topic in "ab":
            Commands(stack.address).run("topic", "trim", topic, "--before", start)
        for time in (MAX_TIMESTAMP, *range(999, 1042)):
            tiered, plain = (list_offset(stack.wire, topic, time) for topic in "ab")
            assert (tiered.error_code, tiered.offset, tiered.timestamp) == (0, plain.offset, plain.timestamp), time


@pytest.mark.parametrize("direct", [False, True])
def test_aborted_records_stay_hidden_from_any_first_offset(small_blocks, stack, direct):
    chance, writers, pending, committed = random.Random(2), [stack.init(name) for name in "xyz"], {}, {}
    for offset in range(60):
        writer = chance.choice(writers)
        if writer in pending and (chance.random() < 0.4 or offset > 50):
            outcome, written = chance.random() < 0.5, pending.pop(writer)
            assert writer.end(outcome) == 0
            committed |= written if outcome else {}
        else:
            assert (writer.add("a"), writer.write("a", value(offset))) == ([0], 0)
            pending.setdefault(writer, {})[offset] = value(offset)
    assert [writer.end(False) for writer in pending] == [0] * len(pending)
    stack.configure({"local.retention.ms": 0})
    stack.wait_until_remote(60 + len(pending))
    assert 10 < len(committed) < 35
    for start in range(0, 60, 3):
        rows = source.read(
            stack.address, assign='{"a": [0]}', startingOffsets=f'{{"a": {{"0": {start}}}}}', directReads=direct
        )
        assert {row["offset"]: row["value"] for row in rows} == {
            at: one for at, one in committed.items() if at >= start
        }
    assert consumed(stack.address, "a", len(committed)) == [committed[offset] for offset in sorted(committed)]


def test_an_open_transaction_keeps_its_segments_on_the_disk(stack):
    stack.fill(6)
    writer = stack.init()
    assert (writer.add("a"), writer.write("a", b"open")) == ([0], 0)
    stack.fill(15)
    stack.wait_until_remote(5)
    assert list_offset(stack.wire, "a", LATEST_TIERED, version=9).offset == 4
    assert writer.end(False) == 0
    stack.wait_until_remote(20)
    assert stack.read("a") == stack.written


def test_a_task_reads_the_objects_itself(small_blocks, filled):
    assert [row["value"] for row in source.read(filled.address, subscribe="a")] == filled.written
    assert not any(isinstance(item.task.result(), bytes) for item in filled.server.broker.remote.cache._items.values())


def test_the_folder_alone_is_never_taken_for_the_whole_topic(filled):
    with pytest.raises(EmberlogError, match=r"offsets 0 to 19 of a-0 are in file://.* only be read through a broker"):
        source.read(path=filled.path, subscribe="a")


def test_describe_shows_where_the_local_tail_starts(filled):
    commands = Commands(filled.address)
    (partition,) = commands.json("topic", "describe", "a")["partitions"]
    assert [partition[name] for name in ("log_start_offset", "local_start_offset", "high_watermark")] == [0, 20, 21]
    assert "local_start_offset" not in commands.json("topic", "describe", "b")["partitions"][0]


def test_the_cache_stays_within_its_size(stack):
    stack.configure({"segment.bytes": 150_000})
    cache = stack.server.broker.remote.cache
    cache._capacity, written = 1_000_000, [b"%02d" % number * 50_000 for number in range(30)]
    for one in written:
        produce(stack.wire, "a", batch(one))
    stack.wait_until_remote(29)
    for offset, one in enumerate(written):
        assert values(fetch(stack.wire, "a", offset)) == [one]
        assert 0 < cache.size <= 1_000_000


def test_a_fetch_of_more_partitions_than_the_cache_holds_loads_each_block_once(stack, monkeypatch):
    cache, unread, loads, sizes, get = stack.server.broker.remote.cache, set(range(30)), Counter(), [], ObjectStore.get
    create(stack.wire, "wide", len(unread), TIERED | {"local.retention.ms": 0})
    for index in unread:
        produce(stack.wire, "wide", batch(bytes(500_000)), partition=index)
    wait_for(lambda: all(stack.server.broker.directory.logs["wide", index].log_start_offset for index in unread))

    async def counted_get(store, name, *positions):
        loads[name] += 1
        sizes.append(cache.size)
        return await get(store, name, *positions)

    monkeypatch.setattr(ObjectStore, "get", counted_get)
    cache._capacity = 8_000_000
    while unread:
        wanted = [{"partition": index, "fetch_offset": 0, "partition_max_bytes": 1 << 20} for index in unread]
        answer = stack.wire.call("fetch", 12, {"min_bytes": 1, "topics": [{"topic": "wide", "partitions": wanted}]})
        unread -= {one.partition_index for one in answer.responses[0].partitions if one.records}
    assert max(sizes) <= 8_000_000
    assert {count for name, count in loads.items() if name.endswith(".log")} == {1}
