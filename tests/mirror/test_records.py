import pytest

from emberlog.mirror.batches import as_copied
from emberlog_broker.log.layout import DAMAGE_FOUND
from emberlog_common.kafka.client.reading import Chunk
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import MIRROR_APPEND
from emberlog_common.kafka.records.batch import iter_headers
from emberlog_common.kafka.records.errors import CorruptBatchError
from tests.support.mirroring import CODECS, SETTINGS, Pair, read
from tests.support.requests import batch, create, fetch, start_broker, values
from tests.support.waiting import wait_for
from tests.support.wire import Wire

EAGER_COMPACTION = ("cleanup.policy=compact", "segment.bytes=150", "min.cleanable.dirty.ratio=0")


def test_records_keep_their_partitions_offsets_timestamps_headers_and_codecs(pair):
    pair.old.create("retention.ms=-1", "max.message.bytes=5000", partitions=2)
    for number, codec in enumerate(CODECS):
        producer, headers = (
            pair.old.producer(**{"compression.type": codec, "linger.ms": 20}),
            [("a", b"1"), ("a", None)],
        )
        pair.old.send(producer, "x" * 500, None, partition=1, key=codec, timestamp=9 - number, headers=headers)
    assert pair.mirror("--once") == "Mirrored topics: 1, partitions: 2, offsets behind: 0\n"
    assert read(pair.new.address, pair.topic, 1) == read(pair.old.address, pair.topic, 1)
    with Wire(pair.new.address) as wire:
        stored = [header for _, header in iter_headers(fetch(wire, pair.topic, 0, partition=1).records)]
    assert {header.compression for header in stored} == set(range(5))
    settings = {row["name"]: row["value"] for row in pair.new.json("topic", "config", pair.topic)}
    assert (settings["retention.ms"], settings["max.message.bytes"]) == ("-1", "5000")


def test_the_times_that_the_source_stamped_are_kept(pair):
    pair.old.create("message.timestamp.type=LogAppendTime")
    pair.old.write("a", "b", timestamps=[1, 2])
    pair.mirror("--once")
    pair.assert_equal()


def test_aborted_and_undecided_records_are_never_shown(pair):
    pair.old.create()
    producer = pair.old.producer(**{"transactional.id": pair.topic})
    producer.init_transactions()
    for value, end in (("kept", producer.commit_transaction), ("aborted", producer.abort_transaction), ("open", None)):
        producer.begin_transaction()
        pair.old.send(producer, value)
        if end:
            end()
    pair.old.write("behind")
    pair.mirror("--once")
    assert pair.new.values() == {0: "kept"}
    assert "has an open transaction" in pair.failure("--cut-over")
    producer.commit_transaction()
    wait_for(lambda: len(pair.old.records()) == 3)
    pair.mirror("--once")
    assert [record[0] for record in read(pair.new.address, pair.topic, 0, "read_uncommitted")] == [0, 4, 5]
    with Wire(pair.new.address) as wire:
        assert {header.producer_id for _, header in iter_headers(fetch(wire, pair.topic, 0).records)} == {-1}
    pair.assert_equal()


def test_the_gaps_of_compaction_are_no_damage_to_a_check_or_a_restart(brokers, topic, tmp_path):
    with start_broker(tmp_path, SETTINGS) as new:
        pair = Pair(brokers[0].address, new.address, topic)
        pair.old.create(*EAGER_COMPACTION)
        for key in "abbbbcbbbd":
            pair.old.write("old", "new", key=key)
        wait_for(lambda: list(pair.old.values())[:2] == [1, 11])
        pair.mirror("--once")
        assert list(pair.new.values())[:2] == [1, 11]
    pair.new.run("verify", tmp_path)
    (tmp_path / f"{topic}-0" / DAMAGE_FOUND).touch()  # so that the start checks every batch
    with start_broker(tmp_path, SETTINGS) as new:
        pair = Pair(brokers[0].address, new.address, topic)
        pair.old.write("last", key="a")
        pair.mirror("--once")
        assert pair.mirror("--compare") == "Both sides are equal\n"
        assert read(new.address, topic)[-1][0] == 20


def test_a_copy_starts_where_its_source_does_even_inside_a_batch(pair):
    pair.old.create()
    pair.old.write(*"abcde")
    for start in (2, 3, 5):
        pair.old.run("topic", "trim", pair.topic, "--before", start)
        pair.mirror("--once")
        assert list(pair.new.values()) == list(range(start, 5))
        pair.assert_equal()


def test_retention_that_passes_the_mirror_is_told_and_followed(pair):
    pair.old.create()
    pair.old.write("a")
    pair.mirror("--once")
    pair.old.write(*"bc")
    pair.old.write(*"de")
    pair.old.run("topic", "trim", pair.topic, "--before", 4)
    outcome = pair.new.attempt(*pair.command, "--once")
    assert f"the source deleted offsets 1 to 3 of {pair.topic}-0 before they were copied" in outcome.error
    assert pair.new.values() == {4: "e"}
    pair.assert_equal()


@pytest.fixture
def append(pair):
    def call(records, source="elsewhere", start=0):
        request = {"topic": pair.topic, "source": source, "start_offset": start, "timeout_ms": 60_000}
        return wire.call(MIRROR_APPEND, 0, request | {"records": bytes(records)})

    with Wire(pair.new.address) as wire:
        create(wire, pair.topic, configs={"mirror.source": "elsewhere"})
        call.stored = lambda: values(fetch(wire, pair.topic, 0))
        yield call


def test_the_broker_stores_only_what_goes_on_from_the_logs_end(append):
    sent = [batch(b"a", b"b"), batch(b"a", b"b"), batch(b"x", base_offset=3), batch(b"c", base_offset=2)]
    assert [append(records).end_offset for records in sent] == [2, 2, 2, 3]
    assert append.stored() == [b"a", b"b", b"c"]


def test_a_gap_may_be_wider_than_a_segment_can_span(pair, append):
    far = 2**32 + 5
    assert append(as_copied(Chunk(batch(b"a") + batch(b"b", base_offset=far), [], far + 1), 0)).end_offset == far + 1
    assert [record[0] for record in read(pair.new.address, pair.topic)] == [0, far]


def test_a_damaged_batch_is_not_given_a_new_checksum():
    damaged = batch(b"a", producer_id=7, producer_epoch=0, base_sequence=0).replace(b"\x02a", b"\x02b")
    with pytest.raises(CorruptBatchError, match="fails its checksum"):
        as_copied(Chunk(damaged, [], 1), 0)


@pytest.mark.parametrize(
    ("records", "fields", "code"),
    [
        (batch(b"a"), {"source": "another"}, ErrorCode.policy_violation),
        (batch(b"a", producer_id=7, producer_epoch=0, base_sequence=0), {}, ErrorCode.invalid_record),
        (batch(b"a") + batch(b"b", base_offset=2), {}, ErrorCode.invalid_record),
        (batch(b"a") + batch(b"b", base_offset=1)[:-1], {}, ErrorCode.invalid_record),
        (batch(b"a")[:-1] + b"x", {}, ErrorCode.corrupt_message),
        (b"", {"start": -1}, ErrorCode.offset_out_of_range),
    ],
    ids=["another source", "a producer", "a gap", "cut short", "damaged", "a negative start"],
)
def test_the_broker_refuses_a_wrong_append_whole(append, records, fields, code):
    assert append(records, **fields).error_code == code
    assert append.stored() == []
