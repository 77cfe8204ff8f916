"""Damage in a cluster is repaired with no operator. The simulator tries the same steps under many more faults."""

import errno
import os
import random
import shutil
import time
from itertools import product

import pytest

from emberlog_broker.verifying import give_up, verify
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.records.record import build_marker
from tests.support.disks import DAMAGE, flip
from tests.support.fuzzing import FUZZ_FACTOR
from tests.support.logs import batch, read_all
from tests.support.requests import fetch
from tests.support.waiting import wait_for

SCRUB = {"log.scrub.interval.ms": 20, "log.scrub.bytes.per.second": 2**40}
CONFIGS = {"segment.ms": 10_000, "min.insync.replicas": 2}
LONG_AGO = int(time.time() * 1000) - 3_600_000


def write(partition):
    """Four segments. Transactions span them, a third are aborted, and some keys come again."""
    for number in range(20):
        timestamp, key = LONG_AGO + number // 5 * 60_000, b"%d" % (number if number % 4 else 0)
        fields = {"producer_id": 7, "producer_epoch": 0, "base_sequence": 2 * number, "transactional": True}
        partition.append(batch((key, b"%d" % number), (b"twin", b"of %d" % number), timestamp=timestamp, **fields))
        if number % 2:
            partition.append(build_marker(7, 0, committed=number % 3 > 0, coordinator_epoch=0, timestamp=timestamp))


def contents(brokers, node_id, topic="t"):
    """Returns each open partition's committed records, and where they end. Of "compacted", only each key's last."""

    def records(log):
        read = read_all(log, committed=True)
        kept = {one.key: one for one in read}.values() if topic == "compacted" else read
        return sorted((one.offset, one.value) for one in kept)

    def read(broker):
        logs = [log for log in broker.directory.logs.values() if log.topic == topic and not log.damage]
        return {log.partition: (records(log), log.last_stable_offset) for log in logs}

    return brokers.on_loop(node_id, read)


def fill(brokers, replicas, topic="t", partitions=1, configs=None):
    brokers.create(topic, *[replicas] * partitions, configs=CONFIGS | (configs or {}))
    brokers.on_loop(replicas[0], lambda broker: [write(broker.partition(topic, index)) for index in range(partitions)])
    for node_id in replicas:
        wait_for(lambda at=node_id: [end for _, end in contents(brokers, at, topic).values()] == [50] * partitions)
    return contents(brokers, replicas[0], topic)


def segments(brokers, node_id, name="t-0"):
    return sorted((brokers.directory / f"{node_id}/{name}").glob("*.log"))


def directory(brokers, node_id):
    return brokers[node_id].broker.directory


def wait_until_whole(brokers):
    """Until every broker has scrubbed all that it has, nothing is damaged, and all replicas are in sync."""
    passes = {node_id: directory(brokers, node_id).scrub.passes + 2 for node_id in brokers.running}

    def is_whole(broker):
        states = [state for topic in broker.topics for state in topic.partitions]
        scrubbed = broker.directory.scrub.passes >= passes[broker.node_id] and not broker.directory.count_damaged()
        return scrubbed and all(state.isr == state.replicas for state in states)

    wait_for(lambda: all(brokers.on_loop(node_id, is_whole) for node_id in brokers.running))


def test_a_leader_that_meets_damage_gives_way_is_repaired_and_comes_back(brokers):
    brokers.start(1, 2, 3)
    right = fill(brokers, [1, 2, 3])
    stored = brokers.stored(1, "t")
    os.truncate(segments(brokers, 1)[1], 100)
    with brokers.wire(1) as wire:
        assert fetch(wire, "t", 20).error_code == ErrorCode.kafka_storage_error
    wait_for(lambda: directory(brokers, 1).repaired)
    brokers.wait_for_state("t", leader=2, isr={1, 2, 3})
    assert (brokers.stored(1, "t"), contents(brokers, 1)) == (stored, right)
    assert not list(brokers.directory.glob("1/t-0/*damage*"))


def test_a_new_follower_makes_the_leader_see_what_changed_while_it_ran(brokers):
    brokers.start(1, 2, 3)
    right = fill(brokers, [1, 2])
    flip(segments(brokers, 1)[0], 70)
    move = {"name": "t", "partitions": [{"partition_index": 0, "replicas": [1, 2, 3]}]}
    assert brokers.call(1, "alter_partition_reassignments", 0, {"topics": [move]}).error_code == 0
    brokers.wait_for_state("t", leader=2, isr={1, 2, 3})
    wait_for(lambda: contents(brokers, 1) == contents(brokers, 3) == right)


def test_two_replicas_damaged_in_different_places_lose_nothing(brokers):
    brokers.start(1, 2)
    right = fill(brokers, [1, 2])
    brokers.stop(1, 2)
    one, two = segments(brokers, 1), segments(brokers, 2)
    one[0].unlink()
    flip(one[2], 70)
    flip(two[2], two[2].stat().st_size - 1)
    two[3].unlink()
    brokers.start(1, 2, settings=SCRUB)
    wait_until_whole(brokers)
    wait_for(lambda: contents(brokers, 1) == contents(brokers, 2) == right)


@pytest.mark.parametrize(
    ("min_isr", "lost"),
    [
        (1, ["3/t-0"]),
        (2, ["2/t-0", "3/t-0"]),
        (2, ["2/t-0", "3/t-0/*12.log"]),
        (3, ["1/t-0/*00.log", "1/t-0/leader-epoch-checkpoint", "2/t-0/*25.log", "3/t-0"]),
    ],
)
def test_those_who_stopped_last_wait_for_a_copy_of_what_they_have_lost(brokers, caplog, min_isr, lost):
    brokers.start(1, 2, 3)
    right = fill(brokers, [1, 2, 3], configs={"min.insync.replicas": min_isr})
    for node_id in (1, 2, 3):
        brokers.stop(node_id)
    for pattern in lost:
        DAMAGE["deleted"](next(brokers.directory.glob(pattern)), None)
    brokers.start(3)
    wait_for(lambda: "t-0 waits for a replica" in caplog.text)
    brokers.start(2)
    brokers.start(1)
    wait_for(lambda: contents(brokers, 1) == contents(brokers, 2) == contents(brokers, 3) == right)
    wait_for(lambda: len(brokers.state("t", 1).isr_nodes) == 3)


def test_the_scrub_finds_a_bad_sector_and_a_folder_that_goes_while_the_broker_runs(brokers, monkeypatch):
    brokers.start(1, 2, settings=SCRUB)
    right = fill(brokers, [1, 2])
    bad, pread = segments(brokers, 1)[1].stat().st_ino, os.pread
    os.link(segments(brokers, 1)[1], brokers.directory / "so that no new file gets its inode")

    def failing(descriptor, *where):
        if os.fstat(descriptor).st_ino == bad:
            raise OSError(errno.EIO, "")
        return pread(descriptor, *where)

    monkeypatch.setattr(os, "pread", failing)
    wait_for(lambda: directory(brokers, 1).repaired)
    wait_until_whole(brokers)
    (brokers.directory / "2/t-0").rename(brokers.directory / "gone")
    wait_for(lambda: directory(brokers, 2).repaired)
    wait_until_whole(brokers)
    assert contents(brokers, 1) == contents(brokers, 2) == right


def test_what_no_replica_has_stays_offline_until_it_is_given_up_and_can_be_deleted(brokers, caplog):
    brokers.start(1, 2)
    records, end = fill(brokers, [1, 2], partitions=2)[0]
    brokers.stop(1, 2)
    for node_id, name in product((1, 2), ("t-0", "t-1")):
        segments(brokers, node_id, name)[1].unlink()
    brokers.start(1, 2)
    wait_for(lambda: "t-0 waits for a replica that has offsets 12 to 24" in caplog.text)
    assert brokers.state("t", 2).leader_id == -1
    brokers.stop(1)
    assert [found.first_offset for found in verify(brokers.directory / "1", lambda *_: None)] == [12, 12]
    give_up(brokers.directory / "1/t-0", "12-24")
    brokers.start(1)
    wait_for(lambda: len(brokers.state("t", 2).isr_nodes) == 2 and contents(brokers, 2).get(0, (0, 0))[1] == end)
    assert [offset for offset, _ in contents(brokers, 2)[0][0] if offset > 24] == [o for o, _ in records if o > 24]
    assert brokers.call(1, "delete_topics", 5, {"topic_names": ["t"]}).responses[0].error_code == 0
    wait_for(lambda: not list(brokers.directory.glob("*/t-[01]")))
    assert directory(brokers, 1).count_damaged() == directory(brokers, 2).count_damaged() == 0


def test_a_gap_that_the_others_have_trimmed_needs_no_copy(brokers):
    brokers.start(1, 2)
    fill(brokers, [1, 2], configs={"min.insync.replicas": 1})
    brokers.stop(2)
    segments(brokers, 2)[1].unlink()
    trim = {"name": "t", "partitions": [{"partition_index": 0, "offset": 16}]}
    assert brokers.call(1, "delete_records", 2, {"topics": [trim]}).topics[0].partitions[0].error_code == 0
    brokers.start(2)
    brokers.wait_for_state("t", leader=1, isr={1, 2})
    assert contents(brokers, 2) == contents(brokers, 1)
    assert (brokers.log(2, "t").log_start_offset, brokers.log(2, "t").last_stable_offset) == (16, 50)


def test_the_lost_folder_of_an_only_replica_is_not_taken_for_an_empty_one(brokers, caplog):
    brokers.start(1)
    fill(brokers, [1])
    brokers.stop(1)
    shutil.rmtree(brokers.directory / "1/t-0")
    brokers.start(1)
    assert "t-0 has lost offsets 0 to 49 (the folder is missing)" in caplog.text
    assert brokers.produce(1, "t", batch(b"over the old ones")).error_code != 0


IN_A_PARTITION = ("*.log", "*.index", "*.timeindex", "*.txnindex", "*.snapshot", "*.start", "*.crc", "*.metadata", "*t")
CASES = [*product(("*.log", *IN_A_PARTITION), DAMAGE), (".", "deleted")]


def strike(folder, pattern, kind, rng):
    files = [folder] if pattern == "." else sorted(folder.glob(pattern))
    if files := [file for file in files if kind == "deleted" or file.stat().st_size]:
        DAMAGE[kind](file := rng.choice(files), rng)
        return file
    return None


@pytest.mark.slow
@pytest.mark.timeout(300 * FUZZ_FACTOR)
def test_every_kind_of_file_is_damaged_on_three_brokers_and_nothing_is_lost(brokers):
    """Each case has a partition of its own, so that one restart tries them all."""
    rng, settings = random.Random(16), SCRUB | {"log.cleaner.backoff.ms": 20}
    brokers.start(1, 2, 3, settings=settings)
    fill(brokers, [1, 2, 3], "t", len(CASES))
    fill(brokers, [2, 3, 1], "compacted", len(CASES), {"cleanup.policy": "compact"})

    def state():
        return [contents(brokers, node_id, topic) for topic in ("t", "compacted") for node_id in (1, 2, 3)]

    def is_compacted(broker):
        return all(log.cleaned_offset for log in broker.directory.logs.values() if log.topic == "compacted")

    wait_for(lambda: all(brokers.on_loop(node_id, is_compacted) for node_id in (1, 2, 3)))
    right = state()
    for _ in range(FUZZ_FACTOR):
        brokers.stop(1, 2, 3)
        for topic, (index, (pattern, kind)) in product(("t", "compacted"), enumerate(rng.sample(CASES, len(CASES)))):
            first, second = rng.sample((1, 2, 3), 2)
            strike(brokers.directory / f"{first}/{topic}-{index}", pattern, kind, rng)
            strike(brokers.directory / f"{second}/{topic}-{index}", "*.log", rng.choice(list(DAMAGE)), rng)
        brokers.start(1, 2, 3, settings=settings)
        wait_until_whole(brokers)
        wait_for(lambda: state() == right)

    own, ids = brokers.directory / "1", set()
    files = [path for path in [*sorted(own.iterdir()), own / "metadata/cluster.json"] if path.is_file()]
    for path, kind in (
        product(files, DAMAGE) if FUZZ_FACTOR > 1 else [(path, rng.choice(list(DAMAGE))) for path in files]
    ):
        brokers.stop(1)
        saved = path.read_bytes() if path.exists() else None
        strike(path.parent, path.name, kind, rng)
        try:
            brokers.start(1, settings=settings)
        except EmberlogError as error:
            assert str(own) in str(error), (path, kind)  # noqa: PT017
            path.write_bytes(saved)
            brokers.start(1, settings=settings)
        wait_until_whole(brokers)
        wait_for(lambda: state() == right)
        given = brokers.call(1, "init_producer_id", 4, {"transactional_id": None}).producer_id
        assert given not in {-1, *ids}
        ids.add(given)
