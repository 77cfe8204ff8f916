"""What a start reads and writes does not grow with the broker's history, or with what has not changed."""

from emberlog_broker.groups.machines import records
from emberlog_broker.log import layout
from emberlog_broker.log.directory.identity import read_properties
from emberlog_broker.replication import internal_topic
from tests.support.requests import batch, create, describe, produce, start_broker
from tests.support.waiting import wait_for
from tests.support.wire import Wire

LIVE = 20


def commit(wire, offsets):
    for offset in offsets:
        partitions = [{"partition_index": index, "committed_offset": offset} for index in range(LIVE)]
        answer = wire.call("offset_commit", 8, {"group_id": "g", "topics": [{"name": "t", "partitions": partitions}]})
        assert answer.topics[0].partitions[0].error_code == 0


def test_a_start_replays_the_live_offsets_and_not_every_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(internal_topic, "_SMALLEST_ROLL_BYTES", 0)
    settings = {"offsets.topic.num.partitions": 1, "log.cleaner.backoff.ms": 3_600_000}
    replayed, decode = [], records.decode
    monkeypatch.setattr(records, "decode", lambda key, value: (replayed.append(key), decode(key, value))[1])
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        create(wire, "t", LIVE)
        wire.call("find_coordinator", 3, {"key": "g"})
        log = broker.broker.partition("__consumer_offsets", 0).log
        commit(wire, [0])
        live_bytes = log.size
        for offsets in (range(10), range(100)):
            commit(wire, offsets)
            wait_for(lambda: log.size < 2.1 * live_bytes)
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        (found,) = wire.call("offset_fetch", 7, {"group_id": "g", "topics": None}).topics
    assert [partition.committed_offset for partition in found.partitions] == [99] * LIVE
    assert LIVE <= len(replayed) <= 2 * LIVE


def epochs_after_a_start(path, *, crashed, then=lambda wire: None):
    if crashed:
        (path / layout.CLEAN_STOP).unlink()
    with start_broker(path) as broker, Wire(broker.address) as wire:
        then(wire)
        return {topic.name: describe(wire, topic.name).partitions[0].leader_epoch for topic in broker.broker.topics}


def test_an_unclean_start_raises_every_epoch_and_rewrites_no_topic_s_files(tmp_path):
    def files():
        paths = [*tmp_path.glob("metadata/topic-*"), *tmp_path.glob("[ab]-0/*")]
        kept = (path for path in paths if path.suffix not in (".snapshot", ".timeindex"))  # a stop adds to these
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in kept}

    def create_and_write(wire):
        create(wire, "a")
        create(wire, "b")
        produce(wire, "a", batch(b"kept"))

    def grow_and_create(wire):
        grown = wire.call("create_partitions", 3, {"topics": [{"name": "a", "count": 2, "assignments": None}]})
        assert grown.results[0].error_code == 0
        create(wire, "c")

    epochs_after_a_start(tmp_path, crashed=False, then=create_and_write)
    before = files()
    assert epochs_after_a_start(tmp_path, crashed=True) == {"a": 1, "b": 1}
    assert files() == before
    assert epochs_after_a_start(tmp_path, crashed=True, then=grow_and_create) == {"a": 2, "b": 2, "c": 0}
    assert epochs_after_a_start(tmp_path, crashed=False) == {"a": 2, "b": 2, "c": 0}
    assert epochs_after_a_start(tmp_path, crashed=True) == {"a": 3, "b": 3, "c": 1}


def test_the_format_becomes_2_at_the_first_unclean_start(tmp_path):
    def format_after_a_start(**how):
        epochs_after_a_start(tmp_path, **how)
        return read_properties(tmp_path)["emberlog.format"]

    assert format_after_a_start(crashed=False, then=lambda wire: create(wire, "a")) == "1"
    assert [format_after_a_start(crashed=crashed) for crashed in (False, True, False)] == ["1", "2", "2"]


def test_an_epoch_does_not_fall_within_a_log_when_the_count_of_raises_is_lost(tmp_path):
    epochs_after_a_start(tmp_path, crashed=False, then=lambda wire: create(wire, "a"))
    epochs_after_a_start(tmp_path, crashed=True, then=lambda wire: produce(wire, "a", batch(b"in epoch 1")))
    (tmp_path / "metadata" / "leader-epochs.json").unlink()
    assert [epochs_after_a_start(tmp_path, crashed=crashed)["a"] for crashed in (False, False, True)] == [2, 2, 3]
