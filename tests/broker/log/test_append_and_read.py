import os
import random
import struct

import pytest

from emberlog_broker.log.errors import BatchTooLargeError, LogError, OffsetOutOfRangeError
from emberlog_common.kafka.records.batch import iter_headers
from tests.support.batches import peer_decode
from tests.support.logs import EVERYTHING, START, batch, stored_headers

SIZE = len(batch(b"x"))


def spans(found):
    return [(header.base_offset, header.last_offset) for _, header in iter_headers(found.read())]


@pytest.mark.parametrize("codec", range(5))
def test_a_segment_is_readable_by_another_kafka_library(bench, codec):
    assert bench.append(b"a", b"b", compression=codec, epoch=3)[:2] == (0, 1)
    assert bench.append((b"k", None), compression=codec, epoch=3)[:2] == (2, 2)
    records = peer_decode(bench.file(0).read_bytes())
    assert [(r.offset, r.key, r.value) for r in records] == [(0, None, b"a"), (1, None, b"b"), (2, b"k", None)]
    assert [header.partition_leader_epoch for header in stored_headers(bench.log)] == [3, 3]


def test_the_small_files_are_kafkas(make_bench):
    bench = make_bench(index_interval_bytes=SIZE)
    for number in range(5):
        bench.append(b"x", timestamp=START + number // 3, epoch=2)
    bench.close()
    assert bench.file(0, ".index").read_bytes() == struct.pack(">4i", 2, 2 * SIZE, 4, 4 * SIZE)
    assert bench.file(0, ".timeindex").read_bytes() == struct.pack(">qiqi", START, 0, START + 1, 3)
    assert (bench.folder / "partition.metadata").read_text() == "version: 0\ntopic_id: -_8AAAAAAAAAAAAAAAAABw"
    assert (bench.folder / "leader-epoch-checkpoint").read_text() == "0\n1\n2 0\n"
    assert (bench.path / "recovery-point-offset-checkpoint").read_text() == "0\n1\ntopic 0 5\n"


def test_an_append_is_one_write(bench, monkeypatch):
    bench.append(b"x")
    bench.append(b"x")
    calls = []
    for name in ("open", "pread", "pwritev", "fsync", "stat", "fstat", "ftruncate"):
        original = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, name=name, original=original: calls.append(name) or original(*a))
    bench.log.append(batch(b"x" * 5000) + batch(b"y"), 0)
    monkeypatch.undo()
    assert calls == ["pwritev"]
    assert bench.offsets() == [0, 1, 2, 3]


def test_more_batches_than_one_system_call_takes(bench):
    assert bench.log.append(batch(b"x") * 600, 0)[:2] == (0, 599)
    assert bench.offsets() == list(range(600))


def test_a_partial_batch_stores_nothing(bench):
    with pytest.raises(LogError, match="end inside a batch"):
        bench.log.append(batch(b"x") + batch(b"y")[:-1], 0)
    assert bench.log.size == 0


def test_log_append_time_replaces_the_producers(make_bench):
    bench = make_bench(message_timestamp_type="LogAppendTime")
    assert bench.send(1, 0, b"x", timestamp=5).log_append_time == START
    bench.now += 9
    assert bench.send(1, 0, b"x", timestamp=5) == (0, 0, START, True)
    assert [record.timestamp for record in peer_decode(bench.file(0).read_bytes())] == [START]
    assert bench.log.offset_for_timestamp(START, 1).offset == 0


def test_reads_stop_at_the_limits(bench):
    for _ in range(3):
        bench.append(b"a", b"b")
    read, size = bench.log.read, bench.log.size // 3
    assert spans(read(1, EVERYTHING, 6)) == [(0, 1), (2, 3), (4, 5)]
    assert spans(read(0, 2 * size, 6)) == spans(read(0, EVERYTHING, 4)) == [(0, 1), (2, 3)]
    assert spans(read(0, 2 * size - 1, 6)) == spans(read(0, 1, 6)) == [(0, 1)]
    assert spans(read(0, EVERYTHING, 3)) == [(0, 1), (2, 3)]
    assert read(0, size - 1, 6, at_least_one=False) is None
    assert read(4, EVERYTHING, 4) is read(6, EVERYTHING, 9) is None
    for outside in (-1, 7):
        with pytest.raises(OffsetOutOfRangeError, match=f"offset {outside} is outside topic-0"):
            read(outside, EVERYTHING, 9)


def test_a_range_names_its_bytes_in_the_file(bench):
    bench.append(b"x")
    bench.append(b"y")
    found, status = bench.log.read(1, EVERYTHING, 2), bench.file(0).stat()
    assert (found.path, found.device, found.inode) == (bench.file(0), status.st_dev, status.st_ino)
    assert (found.position, found.length, found.next_offset) == (SIZE, SIZE, 2)
    found.prefetch()
    assert found.is_cached()
    assert os.pread(found.descriptor, SIZE, SIZE) == found.read()


@pytest.mark.parametrize("restart", [None, "clean", "kill"])
def test_indexed_reads_equal_a_plain_search(make_bench, restart):
    bench, rng, stored = make_bench(segment_bytes=100_000, index_interval_bytes=50), random.Random(1), []
    for number in range(1500):  # enough that an index is partly in its file and partly in memory
        size, timestamp = bench.log.size, START + number + rng.randrange(-40, 40)
        first, last, *_ = bench.append(*[b"x" * rng.randrange(9)] * rng.randint(1, 3), timestamp=timestamp)
        stored.append((first, last, bench.log.size - size, timestamp))
    if restart:
        bench.restart(restart)
    log = bench.log
    for _ in range(300):
        start = rng.randrange(log.log_end_offset)
        upper, budget = start + rng.randint(1, 900), rng.randrange(30_000)
        expected, left = [], budget
        for first, last, size, _ in (entry for entry in stored if entry[1] >= start and entry[0] < upper):
            if (left := left - size) < 0 and expected:
                break
            expected.append((first, last))
        ranges = log.ranges(start, upper, budget)
        assert [span for found in ranges for span in spans(found)] == expected
        assert ranges[-1].next_offset == expected[-1][1] + 1
        wanted = START + rng.randrange(-50, 1560)
        first_match = next(((time, first, 0) for first, _, _, time in stored if time >= wanted), None)
        assert log.offset_for_timestamp(wanted, EVERYTHING) == first_match


def test_timestamps_between_records(bench):
    for timestamp in (2, 4, 6, 8):
        bench.append(b"x", timestamp=timestamp)
    search = bench.log.offset_for_timestamp
    assert [search(timestamp, 4).offset for timestamp in (0, 3, 5, 7, 8)] == [0, 1, 2, 3, 3]
    assert search(9, 4) is search(7, 3) is None


def test_the_largest_timestamp_is_sought_among_visible_records(bench):
    assert bench.log.offset_of_max_timestamp(0) is None
    for timestamp in (9, 7, 3, 7, 10):
        bench.append(b"x", timestamp=timestamp)
    assert bench.log.offset_of_max_timestamp(5)[:2] == (10, 4)
    assert bench.log.offset_of_max_timestamp(4)[:2] == (9, 0)
    bench.log.advance_log_start_offset(1)
    assert bench.log.offset_of_max_timestamp(4)[:2] == (7, 1)


@pytest.mark.parametrize(("limit", "bases"), [(2 * SIZE - 1, [0, 1, 2]), (2 * SIZE, [0, 2]), (3 * SIZE, [0])])
def test_rolling_by_size(make_bench, limit, bases):
    bench = make_bench(segment_bytes=limit)
    for _ in range(3):
        bench.append(b"x")
    assert bench.bases() == bases
    with pytest.raises(BatchTooLargeError):
        bench.append(b"x" * limit)


def test_rolling_by_age_outlasts_a_restart(make_bench, stop):
    bench = make_bench(segment_ms=1000)
    bench.append(b"x")
    bench.now += 1000
    bench.restart(stop)
    bench.append(b"x")
    bench.now += 1
    bench.append(b"x")
    assert bench.bases() == [0, 2]


def test_rolling_when_an_index_is_full(make_bench):
    bench = make_bench(segment_index_bytes=24, index_interval_bytes=0)
    for number in range(4):
        bench.append(b"x", timestamp=START + number)
    assert bench.bases() == [0, 2]
