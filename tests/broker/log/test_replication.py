import pytest

from emberlog_broker.log.errors import LogError, StorageError
from emberlog_common.kafka.records.errors import CorruptBatchError
from tests.support.disks import before_each_change
from tests.support.logs import EVERYTHING, START, batch, stored_bytes


def test_an_epoch_ends_where_the_next_begins(bench, stop):
    for epoch in (1, 1, 3, 3, 3, 6):
        bench.append(b"x", epoch=epoch)
    bench.restart(stop)
    ends = [bench.log.end_offset_for_epoch(epoch) for epoch in range(8)]
    assert ends == [(0, 0), (1, 2), (1, 2), (3, 5), (3, 5), (3, 5), (6, 6), None]
    assert [bench.log.epochs.epoch_at(offset) for offset in (1, 2, 6)] == [1, 3, 6]
    for epoch in (7, 8):
        bench.log.epochs.assign(epoch, bench.log.log_end_offset)
    bench.log.advance_log_start_offset(3)
    assert bench.log.epochs.entries == [(3, 3), (6, 5), (8, 6)]


def test_a_follower_stores_the_leaders_bytes(make_bench):
    leader, follower = make_bench(), make_bench(segment_bytes=150)
    leader.transact(1, b"aborted")
    leader.end(1, committed=False)
    leader.send(2, 0, b"x", epoch=2)
    data = stored_bytes(leader.log)
    with pytest.raises(CorruptBatchError):
        follower.log.append_replicated(data[:-1] + b"!")
    assert follower.log.append_replicated(data)[:2] == (0, 2)
    assert stored_bytes(follower.log) == data
    assert (follower.log.epochs.entries, follower.log.aborted_transactions(0, 3)) == ([(0, 0), (2, 2)], [(1, 0, 1, 2)])
    assert follower.send(2, 0, b"x").duplicate
    with pytest.raises(LogError, match="cannot take offset 0 after 2"):
        follower.log.append_replicated(data)


def test_a_follower_crosses_gaps_of_any_size(bench):
    for offset in (3, 2**32, 2**32 + 5):
        bench.log.append_replicated(batch(b"x", base_offset=offset))
    bench.restart()
    assert bench.offsets() == [3, 2**32, 2**32 + 5]


@pytest.mark.parametrize("segment_bytes", [170, 10_000])
@pytest.mark.parametrize("restart", [None, "clean", "kill"])
def test_truncation_takes_back_everything_after_the_offset(make_bench, segment_bytes, restart):
    bench = make_bench(segment_bytes=segment_bytes, index_interval_bytes=0)
    bench.append(b"a")
    bench.transact(1, b"b")
    bench.send(2, 0, b"c", b"d", timestamp=START + 9)
    bench.end(1, committed=False)
    bench.append(b"e", epoch=1)
    bench.restart()
    bench.log.truncate_to(3)
    if restart:
        bench.restart(restart)
    log = bench.log
    assert (log.log_end_offset, log.high_watermark, log.last_stable_offset, log.flushed_offset) == (2, 2, 1, 2)
    assert (log.aborted_transactions(0, 9), log.epochs.entries, log.producers.get(2)) == ([], [(0, 0)], None)
    assert log.offset_for_timestamp(START + 1, 9) is None
    bench.end(1, committed=True)
    bench.append(b"f")
    bench.restart()
    assert bench.values(committed=True) == [b"a", b"b", b"f"]


def test_a_truncation_may_be_killed_at_any_step(make_bench):
    bench, images = make_bench(segment_bytes=150), []
    for sequence in range(7):
        bench.send(1, sequence, b"x")
    bench.restart()
    with before_each_change(lambda: images.append(bench.copy())):
        bench.log.truncate_to(3)
    for image in images:
        bench.open(image)
        end = bench.log.log_end_offset
        assert bench.offsets() == list(range(max(end, 3)))
        assert bench.log.producers.get(1).last_sequence == end - 1


def test_a_range_does_not_outlive_a_truncation(bench):
    bench.append(b"old")
    found = bench.log.read(0, EVERYTHING, 1)
    bench.log.truncate_to(0)
    bench.append(b"new")
    with pytest.raises(StorageError, match="truncated"):
        found.read()


def test_restarting_at_another_offset(bench, stop):
    bench.transact(1, b"x")
    bench.log.restart_at(100)
    bench.append(b"y")
    bench.restart(stop)
    assert (bench.offsets(committed=True), bench.bases()) == ([100], [100])
    bench.log.truncate_to(40)
    bench.restart(stop)
    assert (bench.log.log_start_offset, bench.log.log_end_offset) == (40, 40)
