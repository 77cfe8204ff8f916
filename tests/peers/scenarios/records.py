"""Producing, fetching and finding offsets."""

import itertools
import struct
import uuid

from emberlog_common.kafka.protocol.codec import kafka_api
from emberlog_common.kafka.records.batch import assemble, iter_headers, read_body, read_header
from emberlog_common.kafka.records.compression import Compression
from emberlog_common.kafka.records.record import Record, build_batch, iter_records
from tests.peers.script import EARLIEST, LATEST, MAX_TIMESTAMP, batch


def every_version_of_produce_fetch_and_list_offsets(s):
    s.create()
    record = Record(0, 5, b"key", None, [("h", b"1"), ("h", None)])
    for version in s.versions("produce"):
        s.produce("append", build_batch([record]), version)
        assert s.produce("no such partition", batch(b"a"), version, partition=7).base_offset == -1
    for version in s.versions("fetch"):
        s.fetch("from the middle", 8, version)
        s.fetch("committed only", 8, version, isolation_level=1)
        assert s.fetch("beyond the end", 99, version).records == b""
        assert s.fetch("no such partition", 0, version, partitions=[7]).records == b""
    for version in s.versions("list_offsets"):
        for timestamp in (EARLIEST, LATEST, MAX_TIMESTAMP, -4, -5, -9, 5, 6):
            s.offset(f"at {timestamp}", timestamp, version)
        s.offset("no such partition", LATEST, version, partition=7)


def fetch_boundaries(s):
    s.create(2)
    assert s.fetch("an empty log", 0).records == b""
    for partition in (0, 1):
        s.produce(None, batch(b"a" * 500, b"b", b"c"), partition=partition)
        s.produce(None, batch(b"d"), partition=partition)
    assert len(list(iter_records(s.fetch("the middle of a batch", 1).records))) == 4
    assert len(list(iter_records(s.fetch("a first batch above the limit", 0, limit=10).records))) == 3
    s.fetch("only the first partition may pass the limit", 0, partitions=[1, 0], limit=10)
    s.fetch("the request's limit", 0, partitions=[0, 1], max_bytes=10)
    s.fetch("no bytes at all", 0, max_bytes=0, limit=0)
    s.fetch("at the end", 4)
    s.fetch("just past the end", 5)
    s.fetch("a negative offset", -1)
    s.fetch("a future leader epoch", 0, epoch=5)
    s.fetch("an unknown topic", 0, 12, topic="absent")
    s.topic_ids["absent"] = uuid.UUID(int=77)
    s.fetch("an unknown topic id", 0, topic="absent")
    s.note("a session is granted", s.ask(None, "fetch", s.fetch_request(0, session_epoch=0)).session_id != 0)
    s.ask("an unknown session", "fetch", s.fetch_request(0, session_id=12345, session_epoch=1))
    for epoch in (-1, 0, 1):
        wanted = [{"topic": s.name, "partitions": [{"partition": 0, "leader_epoch": epoch}]}]
        s.ask(f"the end of epoch {epoch}", "offset_for_leader_epoch", {"replica_id": -1, "topics": wanted})


def fetch_sessions(s):
    def step(label, offset=0, partitions=(), forget=(), at=None, **more):
        forgotten = [{"topic": s.name, "topic_id": s.topic_ids[s.name], "partitions": list(forget)}]
        session = {"session_id": session_id, "session_epoch": next(epochs), "forgotten_topics_data": forgotten}
        return s.ask(label, "fetch", s.fetch_request(offset, partitions=partitions, **session | more), at or version)

    s.create(3)
    for end, version in enumerate((7, 12, 17)):
        session_id, epochs = 0, itertools.count()
        session_id = step("opening", end, [0, 1]).session_id
        step("nothing new")
        for partition in (0, 1, 2):
            s.produce(None, batch(b"a"), partition=partition)
        step("room for one", max_bytes=1)
        step("the other's turn", max_bytes=1)
        step("one has moved on", end + 1, [0])
        step("one is forgotten, and one added", end + 1, [2], forget=[1])
        step("beyond the end", 99, [2])
        step("an error is repeated")
        step("the error is over", end + 1, [2])
        step("a wait for nothing", max_wait=50, min_bytes=1)
        step("all are forgotten", forget=[0, 2])
        step("which ended the session")
        session_id, epochs = 0, itertools.count()
        session_id = step("opening again", end + 1, [0]).session_id
        step("names and ids are mixed", at=12 if version > 12 else 13)
        step("a wrong epoch", session_epoch=9)
        step("closing", end + 1, [0], session_epoch=-1)
        step("closed", session_epoch=1)


def waiting_fetches(s):
    s.create()
    s.fetch("nothing comes", 0, max_wait=100, min_bytes=1)
    waiting = s.begin("fetch", s.fetch_request(0, max_wait=600_000, min_bytes=1))
    s.produce(None, batch(b"a"))
    waiting("data arrives")
    s.fetch("too little comes", 0, max_wait=100, min_bytes=10_000)
    s.fetch("an error does not wait", 9, max_wait=600_000, min_bytes=1)


def answers_keep_their_order_and_acks_0_gets_none(s):
    s.create()
    s.wire.send("fetch", 12, s.fetch_request(0, max_wait=200, min_bytes=1))
    s.wire.send("produce", 9, s.produce_request(batch(b"a"), acks=0), answered=False)
    s.wire.send("produce", 9, s.produce_request(batch(b"b"), acks=1))
    s.note("the fetch", bytes(s.wire.receive().responses[0].partitions[0].records))
    s.note("the second produce", s.wire.receive().responses[0].partition_responses[0].base_offset)
    s.wire.send("produce", 9, s.produce_request(batch(b"c"), acks=0, partition=9), answered=False)
    s.note("a failure with acks=0 closes the connection", s.wire.is_closed())


def offsets_by_time(s):
    s.create(2)
    s.offset("an empty log", 1)
    s.offset("an empty log's largest", MAX_TIMESTAMP)
    s.produce(None, batch(b"a", b"b", timestamps=[2, 4]))
    s.produce(None, batch(b"c", b"d", timestamps=[6, 8], compression=Compression.GZIP))
    assert [s.offset(f"at {time}", time) for time in (3, 5, 7, 9)] == [1, 2, 3, -1]
    for timestamps in ([50, 10], [90, 20, 90], [70]):
        s.produce(None, batch(*[b"x"] * len(timestamps), timestamps=timestamps), partition=1)
    for time in (0, 15, 60, 91, MAX_TIMESTAMP):
        s.offset(f"out of order, at {time}", time, partition=1)
    twice = [{"name": s.name, "partitions": [{"partition_index": 0, "timestamp": LATEST}] * 2}]
    s.ask("one partition twice", "list_offsets", {"replica_id": -1, "topics": twice})


def refused_batches(s):
    s.create(max_message_bytes=1000)
    good = batch(b"a", b"b")
    header = read_header(good)
    body = bytes(read_body(good, 0, header))
    refused = {
        "a wrong checksum": good[:-1] + b"?",
        "cut short": good[:-1],
        "two batches": good + good,
        "no bytes": b"",
        "too large": batch(b"x" * 1000),
        "a wrong count": assemble(header._replace(record_count=3, last_offset_delta=2), body),
        "a wrong last offset": assemble(header._replace(last_offset_delta=5), body),
        "no records": assemble(header._replace(record_count=0, last_offset_delta=-1), b""),
        "a control batch": batch(b"a", control=True),
        "a far future timestamp": batch(b"a", timestamps=[2**50]),
        "a producer id with no sequence": batch(b"a", producer_id=9, producer_epoch=0),
    }
    for label, records in refused.items():
        assert s.produce(label, records).base_offset == -1
    s.produce("invalid acks", good, acks=2)
    s.produce("an unknown topic", good, topic="absent")
    s.produce("zstd before version 7", batch(b"a", compression=Compression.ZSTD), 6)
    assert s.offset("nothing was stored", LATEST) == 0


def bad_records_are_listed(s):
    s.create(cleanup_policy="compact")
    good, keyless, late = Record(0, 5, b"k", b"v"), Record(0, 5, None, b"v"), Record(0, 2**50, b"k", b"v")
    batches = {
        "ten without a key": ([good] * 9 + [keyless]) * 10,
        "two too late": [late, good, late],
        "one of each": [keyless, good, late],
        "both in one record": [good, Record(0, 2**50, None, b"v")],
    }
    for label, records in batches.items():
        for codec in (Compression.NONE, Compression.GZIP):
            assert s.produce(f"{label}, {codec.name}", build_batch(records, compression=codec)).record_errors


def compression_and_broker_timestamps(s):
    for target in ("producer", "uncompressed", "lz4"):
        topic = f"{s.name}-{target}"
        s.create(topic=topic, compression_type=target)
        for codec in Compression:
            s.produce(None, batch(b"a" * 100, b"b", compression=codec), topic=topic)
        s.fetch(f"stored as {target}", 0, topic=topic)
    s.create(message_timestamp_type="LogAppendTime")
    s.produce("the broker's clock", batch(b"a", b"b"))
    s.fetch("the broker's clock", 0)
    s.offset("the broker's clock", 2000)


def deleting_records(s):
    def trim(label, offset, partition=0):
        wanted = [{"name": s.name, "partitions": [{"partition_index": partition, "offset": offset}]}]
        s.ask(label, "delete_records", {"topics": wanted, "timeout": 30000}, version)

    s.create()
    s.produce(None, batch(b"a", b"b", b"c", timestamps=[1, 2, 3]))
    for version in s.versions("delete_records"):
        trim(f"into a batch, version {version}", 2)
    for label, offset in {"backwards": 1, "past the end": 4, "negative": -5}.items():
        trim(label, offset)
    trim("no such partition", 0, 7)
    s.fetch("below the start", 1)
    s.fetch("at the start", 2)
    s.offset("by time, below the start", 1)
    s.produce("the answer has the new start", batch(b"d"))
    trim("to the high watermark", -1)
    assert s.offset("the start", EARLIEST) == 4


def compaction(s):
    s.create(cleanup_policy="compact", segment_ms=1000, min_cleanable_dirty_ratio=0, min_compaction_lag_ms=0)
    assert s.produce("no key", batch(b"a")).error_code
    keys = [b"K1", b"K5", b"K2", b"K7", b"K8", b"K4", b"K1", b"K1", b"K1", b"K9", b"K8", b"K2"]
    s.produce(None, build_batch([Record(0, 1000, key, b"v") for key in keys]))
    s.produce(None, batch(b"rolls the segment", key=b"last", timestamps=[9000]))
    cleaned = s.fetch("cleaned", 0, until=lambda found: next(iter_headers(found.records))[1].record_count < len(keys))
    assert [record.offset for record in iter_records(cleaned.records)] == [1, 3, 5, 8, 9, 10, 11]
    s.offset("by time", 1000)
    wanted = [{"name": s.name, "partitions": [{"partition_index": 0, "offset": 1}]}]
    s.ask("trimming a compacted topic", "delete_records", {"topics": wanted, "timeout": 30000})


def api_versions_and_malformed_requests(s):
    def send(key, version, body):
        wire, request = s.connect(), struct.pack(">hhih", key, version, 7, -1) + body
        wire.socket.sendall(struct.pack(">i", len(request)) + request)
        return wire

    answer = kafka_api("api_versions").response(0).decode(send(18, 99, b"\0").read_frame(), 4)
    s.note("an unknown version", (answer.error_code, [one.min_version for one in answer.api_keys if one.api_key == 18]))
    advertised = s.wire.call("api_versions", 0, {}).api_keys
    s.note("Produce and Metadata start at", [one.min_version for one in advertised if one.api_key in (0, 3)])
    s.note("a bad client name", s.wire.call("api_versions", 3, {"client_software_name": "a b"}).error_code)
    s.note("an unknown API", send(9999, 0, b"").is_closed())
    s.note("an unknown version of Metadata", send(3, 99, b"\0").is_closed())
    s.note("Produce version 2", send(0, 2, struct.pack(">hii", 1, 1000, 0)).is_closed())
    s.note("a huge array", send(3, 12, b"\0\xff\xff\xff\xff\x07").is_closed())
    s.note("other connections go on", s.wire.call("api_versions", 0, {}).error_code)


SCENARIOS = [
    every_version_of_produce_fetch_and_list_offsets,
    fetch_boundaries,
    fetch_sessions,
    waiting_fetches,
    answers_keep_their_order_and_acks_0_gets_none,
    offsets_by_time,
    refused_batches,
    bad_records_are_listed,
    compression_and_broker_timestamps,
    deleting_records,
    compaction,
    api_versions_and_malformed_requests,
]
