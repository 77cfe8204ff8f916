from uuid import uuid4

import pytest

from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.steps import run_steps
from tests.support.logs import batch

SIZE = len(batch(b"x"))


def test_nothing_is_synced_until_asked(bench, disk):
    bench.append(b"x")
    assert (disk.synced_inodes, bench.log.needs_flush) == ([], False)


def test_a_flush_covers_every_file_that_recovery_will_trust(make_bench, disk):
    bench = make_bench(segment_bytes=160)
    bench.transact(1, b"x")
    bench.end(1, committed=False)
    bench.append(b"x")
    disk.synced_inodes.clear()
    bench.flush()
    empty_indexes = {bench.file(2, suffix) for suffix in (".index", ".timeindex", ".txnindex")}
    assert not any(path.stat().st_size for path in empty_indexes)
    # A stale checksum costs only a rebuild, and the start marker is no more than a name in the folder.
    guards = {*bench.folder.glob("*.crc"), bench.file(0, ".start")}
    files = {bench.path, bench.folder, *bench.folder.iterdir()} - empty_indexes - guards
    assert set(disk.synced_inodes) == {path.stat().st_ino for path in files}
    disk.synced_inodes.clear()
    bench.append(b"x")
    bench.flush()
    assert disk.synced_inodes == [bench.file(2).stat().st_ino]


def test_a_flush_vouches_only_for_what_came_before_it(make_bench):
    bench = make_bench(flush_messages=2)
    bench.append(b"x")
    assert not bench.log.needs_flush
    bench.append(b"x")
    assert bench.log.needs_flush
    for work in bench.log.flush():
        work()
        bench.append(b"late")
    assert (bench.log.flushed_offset, bench.log.needs_flush) == (2, False)


def test_flushing_by_time(make_bench):
    bench = make_bench(flush_ms=100)
    bench.append(b"x")
    for step, flushed in ((99, 0), (1, 1)):
        bench.now += step
        bench.maintain()
        assert bench.log.flushed_offset == flushed


@pytest.mark.parametrize("free_bytes", [0, 10, SIZE - 1])
@pytest.mark.parametrize("segment_bytes", [SIZE, 10_000])
def test_a_full_disk_refuses_a_write_whole(make_bench, disk, stop, free_bytes, segment_bytes):
    bench = make_bench(segment_bytes=segment_bytes)
    bench.send(1, 0, b"a")
    disk.free_bytes = free_bytes
    with pytest.raises(StorageError, match=r"cannot write .*\.log: No space left on device"):
        bench.send(1, 1, b"b")
    bench.maintain()
    assert bench.values() == [b"a"]
    assert sum(path.stat().st_size for path in bench.folder.glob("*.log")) == SIZE
    bench.restart(stop)
    assert bench.values() == [b"a"]
    disk.free_bytes = None
    assert bench.send(1, 1, b"b") == (1, 1, -1, False)
    bench.restart(stop)
    assert bench.values() == [b"a", b"b"]


def test_an_abort_holds_when_only_its_marker_fitted(bench, disk, stop):
    bench.transact(1, b"aborted")
    disk.free_bytes = 78
    bench.end(1, committed=False)
    assert bench.values(committed=True) == []
    with pytest.raises(StorageError):
        bench.flush()
    bench.restart(stop)
    assert bench.values(committed=True) == []
    disk.free_bytes = None
    bench.restart()
    bench.restart()
    assert (bench.values(committed=True), bench.log.last_stable_offset) == ([], 2)


def test_retention_frees_a_full_disk(make_bench, disk):
    bench = make_bench(segment_bytes=SIZE, file_delete_delay_ms=0)
    for _ in range(3):
        bench.append(b"x")
    disk.free_bytes = 0
    bench.configure(retention_bytes=0)
    bench.maintain()
    assert [path.stat().st_size for path in bench.folder.glob("*.log*")] == [0]


def test_a_full_disk_stops_the_cleaner_and_harms_nothing(make_bench, disk, caplog):
    bench = make_bench(cleanup_policy="compact")
    bench.append((b"k", b"old"), (b"k", b"new"))
    bench.log.roll()
    disk.free_bytes = 0
    for _ in range(3):
        bench.clean()
    assert caplog.text.count("cleaned: No space left on device") == 1
    assert (bench.values(), list(bench.folder.glob("*.cleaned"))) == ([b"old", b"new"], [])
    disk.free_bytes = None
    bench.clean()
    assert bench.values() == [b"new"]


def test_a_failed_fsync_is_final_until_a_restart(bench, disk):
    bench.append(b"flushed")
    bench.flush()
    bench.append(b"doubtful")
    disk.sync_fails = True
    with pytest.raises(StorageError, match="Input/output error"):
        bench.flush()
    disk.sync_fails = False
    for write in (
        bench.flush,
        lambda: bench.append(b"x"),
        lambda: run_steps(bench.directory.delete_records(bench.log, 1)),
    ):
        with pytest.raises(StorageError, match="read-only until the broker restarts"):
            write()
    assert bench.values() == [b"flushed", b"doubtful"]
    bench.restart()
    assert (bench.log.flushed_offset, bench.append(b"x").base_offset) == (1, 2)


def test_a_partition_that_does_not_fit_leaves_no_folder(bench, disk):
    disk.free_bytes = 0
    with pytest.raises(StorageError, match="No space left"):
        bench.directory.open_log("new", 0, uuid4(), bench.config)
    assert not (bench.path / "new-0").exists()
