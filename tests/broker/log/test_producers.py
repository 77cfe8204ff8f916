import struct

import pytest
from crc32c import crc32c

from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_broker.log.errors import (
    CoordinatorFencedError,
    InvalidTransactionStateError,
    OutOfOrderSequenceError,
    ProducerFencedError,
)
from tests.support.logs import START, batch


@pytest.mark.parametrize("segment_bytes", [100, 10_000])
def test_the_last_five_batches_may_be_resent(make_bench, stop, segment_bytes):
    bench = make_bench(segment_bytes=segment_bytes)
    bench.append(b"first")
    for sequence in range(0, 12, 2):
        bench.send(1, sequence, b"a", b"b")
    bench.maintain()
    bench.restart(stop)
    for sequence in range(2, 12, 2):
        assert bench.send(1, sequence, b"a", b"b") == (sequence + 1, sequence + 2, -1, True)
    for sequence in (0, 11, 13):
        with pytest.raises(OutOfOrderSequenceError, match=f"sent sequence {sequence}, but 12 is next"):
            bench.send(1, sequence, b"a", b"b")
    assert bench.log.log_end_offset == 13


def test_sequences_wrap(bench):
    bench.send(1, 2**31 - 2, b"a", b"b")
    bench.send(1, 0, b"c")
    bench.send(2, 2**31 - 1, b"a", b"b")
    assert bench.send(2, 2**31 - 1, b"a", b"b").duplicate
    assert bench.send(2, 1, b"c").base_offset == 5


def test_a_new_epoch_starts_at_zero_and_fences_the_old(bench, stop):
    bench.send(1, 0, b"x")
    with pytest.raises(OutOfOrderSequenceError):
        bench.send(1, 1, b"x", producer_epoch=1)
    assert not bench.send(1, 0, b"x", producer_epoch=1).duplicate
    bench.end(1, committed=False, producer_epoch=2)
    bench.restart(stop)
    with pytest.raises(ProducerFencedError):
        bench.send(1, 1, b"x", producer_epoch=1)
    assert bench.send(1, 0, b"x", producer_epoch=2).base_offset == 3


def test_several_batches_are_taken_whole_or_not_at_all(bench):
    def batches(*sequences):
        return b"".join(batch(b"x", producer_id=1, producer_epoch=0, base_sequence=each) for each in sequences)

    with pytest.raises(OutOfOrderSequenceError):
        bench.log.append(batches(0, 2), 0)
    assert bench.log.producers.all() == []
    assert bench.log.append(batches(0, 1), 0) == (0, 1, -1, False)
    assert bench.log.append(batches(0, 1), 0) == (0, 1, -1, True)
    with pytest.raises(OutOfOrderSequenceError):
        bench.log.append(batches(1, 2), 0)


def test_a_coordinators_batches_carry_no_sequence(bench):
    data = batch(b"x", producer_id=1, producer_epoch=0, transactional=True)
    assert [bench.log.append(data, 0, from_client=False).base_offset for _ in range(2)] == [0, 1]


def test_idle_producers_expire_and_may_go_on(bench):
    bench.send(1, 0, b"x", timestamp=START - 10**8)
    bench.transact(2, b"x")
    bench.now += bench.directory.config.producer_id_expiration_ms - 1
    bench.maintain()
    assert len(bench.log.producers.all()) == 2
    bench.now += 1
    bench.maintain()
    assert [producer.producer_id for producer in bench.log.producers.all()] == [2]
    assert bench.send(1, 17, b"x").base_offset == 2


def test_an_open_transaction_admits_nothing_else_from_its_producer(bench):
    bench.transact(1, b"x")
    with pytest.raises(InvalidTransactionStateError):
        bench.send(1, 1, b"x")
    bench.end(1, committed=True, coordinator_epoch=5)
    with pytest.raises(CoordinatorFencedError):
        bench.end(1, committed=False, coordinator_epoch=4)


def test_the_oldest_open_transaction_holds_readers_back(make_bench, stop):
    bench = make_bench(segment_bytes=160)
    bench.append(b"plain")
    bench.transact(1, b"aborted")
    bench.transact(2, b"committed")
    bench.transact(1, b"aborted")
    bench.end(2, committed=True)
    bench.restart(stop)
    assert (bench.log.last_stable_offset, bench.log.high_watermark) == (1, 5)
    bench.transact(2, b"open")
    bench.end(1, committed=False)
    bench.maintain()
    bench.restart(stop)
    assert bench.values(committed=True) == [b"plain", b"committed"]
    assert bench.log.last_stable_offset == 5
    assert bench.file(6, ".txnindex").read_bytes() == struct.pack(">hqqqq", 0, 1, 1, 6, 5)
    overlaps = [bool(bench.log.aborted_transactions(*span)) for span in ((0, 1), (0, 2), (6, 7), (7, 8))]
    assert overlaps == [False, True, True, False]


def test_a_lost_transaction_index_is_noticed_and_rebuilt(make_bench, stop):
    bench = make_bench(segment_bytes=160)
    bench.transact(1, b"aborted")
    bench.end(1, committed=False)
    for _ in range(4):
        bench.append(b"plain")
    bench.maintain()
    bench.kill() if stop == "kill" else bench.close()
    before = {path: path.read_bytes() for path in bench.folder.glob("*.txnindex")}
    (lost,) = (path for path, content in before.items() if content)
    lost.unlink()
    with OfflineDirectory(bench.path) as view:
        assert view.read("topic", 0, None, range(6), 1 << 20, committed=True).aborted == [(1, 0)]
    bench.open()
    assert bench.values(committed=True) == [b"plain"] * 4
    assert {path: path.read_bytes() for path in bench.folder.glob("*.txnindex")} == before


def test_a_marker_counts_once_it_is_committed(bench, stop):
    bench.log.replicated = True
    bench.append(b"plain")
    bench.transact(1, b"x")
    bench.end(1, committed=True, commit=False)
    bench.maintain()
    bench.restart(stop)
    assert (bench.log.last_stable_offset, bench.log.high_watermark, bench.log.log_end_offset) == (1, 2, 3)
    bench.log.advance_high_watermark(3)
    assert bench.log.last_stable_offset == 3


def test_the_snapshot_is_kafkas(bench):
    bench.append(b"plain")
    bench.transact(9, b"a", b"b", producer_epoch=3)
    bench.close()
    body = struct.pack(">iqhiqiqiq", 1, 9, 3, 1, 2, 1, START, -1, 1)
    assert bench.file(3, ".snapshot").read_bytes() == struct.pack(">hI", 1, crc32c(body)) + body
