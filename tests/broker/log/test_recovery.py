import os
import shutil
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import CorruptLogError, DamageError
from emberlog_broker.verifying import give_up
from tests.support.logs import START, Bench, batch, file_contents, stored_bytes

SIZE = len(batch(b"x"))


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


def fill(bench, count):
    for number in range(count):
        bench.append(b"x", timestamp=START + number)


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.binary(max_size=40), min_size=1, max_size=3), min_size=1, max_size=12),
    st.sampled_from(["unflushed", "flushed", "stopped"]),
    st.data(),
)
def test_cutting_a_segment_at_any_byte_recovers_a_prefix(tmp_path_factory, batches, state, data):
    bench = Bench(tmp_path_factory.mktemp("cut"), segment_bytes=400, index_interval_bytes=60)
    ends = []
    for values in batches:
        bench.send(7, bench.log.log_end_offset, *values)
        ends.append((bench.bases()[-1], bench.log.segments[-1].size, bench.log.log_end_offset))
    # Flushed data may not be cut: see also the test of damage below.
    base = data.draw(st.sampled_from(bench.bases() if state == "unflushed" else bench.bases()[-1:]))
    if state == "flushed":
        bench.flush()
        bench.maintain()
    bench.close() if state == "stopped" else bench.kill()
    length = data.draw(st.integers(0, bench.file(base).stat().st_size - 1))
    os.truncate(bench.file(base), length)

    end = max((end for segment, size, end in ends if segment == base and size <= length), default=base)
    if state != "unflushed":
        with pytest.raises(DamageError, match=rf"offsets? {end}\b"):
            bench.open()
        bench.close()
        return
    bench.open()
    prefix = [value for values in batches for value in values][:end]
    assert (bench.values(), bench.log.log_end_offset) == (prefix, end)
    assert bench.send(7, end, b"next") == (end, end, -1, False)
    bench.restart("kill")
    assert bench.values() == [*prefix, b"next"]
    bench.close()


def test_every_cut_of_one_segment(bench):
    fill(bench, 2)
    bench.kill()
    whole, killed = bench.file(0).read_bytes(), bench.path
    for length in range(len(whole) + 1):
        bench.path = killed
        bench.kill()
        bench.file(0).write_bytes(whole[:length])
        bench.open()
        assert stored_bytes(bench.log) == bench.file(0).read_bytes() == whole[: length // SIZE * SIZE]
        bench.close()


@pytest.mark.parametrize("tail", [b"\0" * 200, b"\xff" * 200, b"junk", batch(b"a stale offset")])
def test_garbage_after_the_last_batch_is_cut(bench, stop, tail):
    fill(bench, 3)
    bench.close() if stop == "clean" else bench.kill()
    overwrite(bench.file(0), 3 * SIZE, tail)
    bench.open()
    assert bench.offsets() == [0, 1, 2]
    assert bench.file(0).stat().st_size == 3 * SIZE


DAMAGE = pytest.mark.parametrize(
    ("at", "data"), [(SIZE - 2, b"!"), (8, struct.pack(">i", 10**6)), (16, b"\x09")], ids=["value", "length", "magic"]
)


@DAMAGE
def test_damage_in_flushed_data_is_refused_and_left_alone(bench, at, data):
    fill(bench, 4)
    bench.flush()
    bench.maintain()
    bench.kill()
    overwrite(bench.file(0), SIZE + at, data)
    before = file_contents(bench.folder)
    for _ in range(2):
        with pytest.raises(CorruptLogError, match=rf"0\.log is damaged at byte {SIZE}, offset 1 .*emberlog verify"):
            bench.open()
    assert file_contents(bench.folder) == before
    bench.close()
    (bench.path / "metadata").mkdir()
    give_up(bench.folder, "1-1")
    bench.open()
    assert bench.offsets() == [0, 2, 3]


@DAMAGE
def test_damage_in_unflushed_data_is_cut_loudly_and_kept(make_bench, caplog, at, data):
    bench = make_bench(segment_bytes=3 * SIZE)
    fill(bench, 5)
    bench.kill()
    overwrite(bench.file(0), SIZE + at, data)
    removed = [bench.file(0).read_bytes()[SIZE:], bench.file(3).read_bytes()]
    bench.open()
    assert bench.offsets() == [0]
    assert [path.read_bytes() for path in sorted(bench.folder.glob("*.damaged"))] == removed
    assert f"at byte {SIZE}, offset 1, in unflushed data" in caplog.text


def test_damage_in_a_sealed_segment_spares_the_rest_of_it(make_bench):
    bench = make_bench(segment_bytes=10 * SIZE, index_interval_bytes=0)
    fill(bench, 12)
    bench.close()
    overwrite(bench.file(0), 4 * SIZE, b"\0" * SIZE)
    bench.open()
    with pytest.raises(CorruptLogError, match=f"byte {4 * SIZE}"):
        bench.log.read(4, SIZE, 12)
    assert [bench.log.read(offset, SIZE, 12).position // SIZE for offset in (1, 6, 11)] == [1, 6, 1]


def test_a_clean_start_reads_only_the_tails(make_bench, monkeypatch):
    bench = make_bench(segment_bytes=200_000)
    for number in range(500):
        bench.send(1, number, b"x" * 1000)
    bench.close()
    reads, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, n, at: reads.append((os.fstat(fd).st_ino, n)) or pread(fd, n, at))
    bench.open()
    assert (len(bench.bases()), bench.log.log_end_offset, bench.log.producers.get(1).last_sequence) == (3, 500, 499)
    assert sum(length for _, length in reads) < 20_000 * len(bench.bases())


def test_a_log_that_was_not_opened_is_still_recovered_after_a_clean_stop(bench):
    fill(bench, 3)
    bench.kill()
    overwrite(bench.file(0), 3 * SIZE - 2, b"!")
    DataDirectory(bench.path).close()
    bench.open()
    assert bench.offsets() == [0, 1]


@pytest.mark.parametrize("suffix", [".index", ".timeindex"])
@pytest.mark.parametrize("base", [0, 10])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.unlink(),
        lambda path: os.truncate(path, 13),
        lambda path: path.write_bytes(b"\x7f" * 48),
        lambda path: path.write_bytes(b"\xff" * 48),
        lambda path: path.write_bytes(path.read_bytes() + bytes(240)),
        lambda path: overwrite(path, 28, b"\0\0\0\5"),
    ],
    ids=["missing", "torn", "garbage", "negative", "padded", "one-wrong-entry"],
)
def test_bad_indexes_are_rebuilt(make_bench, suffix, base, spoil):
    bench = make_bench(segment_bytes=10 * SIZE, index_interval_bytes=0)
    fill(bench, 20)
    bench.close()
    good = bench.file(base, suffix).read_bytes()
    spoil(bench.file(base, suffix))
    bench.open()
    for offset in reversed(range(20)):
        assert bench.log.read(offset, SIZE, 20).position == offset % 10 * SIZE
        assert bench.log.offset_for_timestamp(START + offset, 20).offset == offset
    bench.close()
    assert bench.file(base, suffix).read_bytes() == good


def test_the_segments_alone_are_enough(make_bench):
    bench = make_bench(segment_bytes=200)
    bench.transact(1, b"aborted")
    bench.transact(2, b"open")
    bench.end(1, committed=False)
    bench.append(b"x", epoch=4)
    bench.close()
    for path in bench.path.rglob("*"):
        if path.is_file() and path.suffix != ".log":
            path.unlink()
    bench.open()
    assert bench.log.aborted_transactions(0, 4) == [(1, 0, 2, 1)]
    assert (bench.log.last_stable_offset, bench.log.epochs.entries) == (1, [(0, 0), (4, 3)])


def test_a_damaged_snapshot_is_replaced_by_a_replay(bench):
    bench.send(1, 0, b"x")
    bench.close()
    overwrite(bench.file(1, ".snapshot"), 12, b"!")
    bench.open()
    assert bench.send(1, 0, b"x").duplicate


def test_a_lost_folder_starts_empty(bench):
    fill(bench, 3)
    bench.close()
    shutil.rmtree(bench.folder)
    bench.open()
    assert (bench.log.flushed_offset, bench.append(b"x").base_offset) == (0, 0)


def test_offsets_that_were_given_up_are_no_damage_in_a_copy(make_bench):
    bench, copy = make_bench(), make_bench()
    for _ in range(3):
        bench.append(b"x")
        bench.log.roll()
    bench.close()
    bench.file(1).unlink()
    (bench.path / "metadata").mkdir()
    give_up(bench.folder, "1-1")
    bench.open()
    copy.log.append_replicated(stored_bytes(bench.log))
    copy.restart("kill")
    assert copy.offsets() == [0, 2]


def test_damage_across_the_recovery_point_can_be_given_up(bench):
    fill(bench, 3)
    bench.flush()
    bench.maintain()
    fill(bench, 3)
    bench.kill()
    overwrite(bench.file(0), 3 * SIZE - 5, bytes(range(1, 30)))
    (bench.path / "metadata").mkdir()
    give_up(bench.folder, "2-3")
    bench.open()
    assert bench.offsets() == [0, 1, 4, 5]


def test_a_kill_inside_a_truncation_after_a_gap_is_no_damage(bench):
    bench.log.append_replicated(b"".join(offset.to_bytes(8) + batch(b"x")[8:] for offset in (0, 5, 6)))
    bench.flush()
    bench.maintain()
    cut, killed = bench.log._cut_segments, []
    bench.log._cut_segments = lambda offset: (cut(offset), killed.append(bench.copy()))
    bench.log.truncate_to(5)
    bench.open(*killed)
    assert bench.offsets() == [0]
