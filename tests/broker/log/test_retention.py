import os

import pytest

from emberlog_broker.log.errors import OffsetOutOfRangeError
from emberlog_broker.log.steps import run_steps
from tests.support.disks import before_each_change
from tests.support.logs import EVERYTHING, START, batch

SIZE = len(batch(b"x"))


@pytest.fixture
def bench(make_bench):
    """Segments at 0, 2 and 4, whose records are one second apart."""
    bench = make_bench(segment_bytes=2 * SIZE, retention_ms=-1)
    for number in range(6):
        bench.append(b"x", timestamp=START + 1000 * number)
    bench.now = START + 6000
    return bench


@pytest.mark.parametrize(
    ("settings", "start"),
    [
        ({}, 0),
        ({"retention_ms": 5000}, 0),
        ({"retention_ms": 4999}, 2),
        ({"retention_ms": 999}, 6),
        ({"retention_bytes": 4 * SIZE + 1}, 0),
        ({"retention_bytes": 4 * SIZE}, 2),
        ({"retention_bytes": 0}, 6),
        ({"retention_bytes": 4 * SIZE, "retention_ms": 2999}, 4),
        ({"retention_bytes": 2 * SIZE, "retention_ms": 4999}, 4),
        ({"retention_bytes": 0, "retention_ms": 0, "cleanup_policy": "compact"}, 0),
        ({"retention_ms": 4999, "cleanup_policy": "compact,delete"}, 2),
    ],
)
def test_what_retention_deletes(bench, stop, settings, start):
    bench.configure(**settings)
    bench.maintain()
    bench.restart(stop)
    assert (bench.log.log_start_offset, bench.offsets()) == (start, list(range(start, 6)))
    assert bench.append(b"x").base_offset == 6


def test_uncommitted_records_never_expire(make_bench):
    bench = make_bench(segment_bytes=SIZE, retention_bytes=0)
    bench.append(b"x")
    bench.append(b"x", commit=False)
    bench.maintain()
    assert bench.offsets() == [1]


def test_records_with_no_timestamp_age_with_their_file(make_bench):
    bench = make_bench(retention_ms=1000)
    bench.append(b"x", timestamp=-1)
    os.utime(bench.file(0), (START / 1000, START / 1000))
    bench.maintain()
    assert bench.offsets() == [0]
    bench.now += 1001
    bench.maintain()
    assert bench.offsets() == []


def test_files_go_after_the_delay(bench):
    found = bench.log.read(0, EVERYTHING, 6)
    expected = found.read()
    bench.configure(retention_bytes=2 * SIZE)
    bench.maintain()
    assert found.read() == expected
    bench.now += bench.config.file_delete_delay_ms
    bench.maintain()
    assert {path.name[:20] for path in bench.folder.glob("0*")} == {f"{4:020d}"}


def test_a_producer_is_remembered_after_its_records_expire(make_bench, stop):
    bench = make_bench(retention_bytes=0)
    bench.send(1, 0, b"x")
    bench.maintain()
    bench.restart(stop)
    assert (bench.offsets(), bench.send(1, 0, b"x").duplicate) == ([], True)


def test_retention_may_be_killed_at_any_step(bench):
    images = []
    bench.configure(retention_bytes=0)
    with before_each_change(lambda: images.append(bench.copy())):
        bench.maintain()
    starts = set()
    for image in images:
        bench.open(image)
        starts.add(bench.log.log_start_offset)
        assert (bench.offsets(), bench.log.log_end_offset) == (list(range(bench.log.log_start_offset, 6)), 6)
    assert starts == {0, 2, 4, 6}


def test_deleted_records_stay_deleted(bench):
    with pytest.raises(OffsetOutOfRangeError):
        run_steps(bench.directory.delete_records(bench.log, 7))
    run_steps(bench.directory.delete_records(bench.log, 3))
    run_steps(bench.directory.delete_records(bench.log, 1))
    bench.restart("kill")
    with pytest.raises(OffsetOutOfRangeError):
        bench.log.read(2, EVERYTHING, 6)
    assert bench.log.offset_for_timestamp(0, 6).offset == 3
    bench.maintain()
    assert (bench.bases(), bench.offsets()) == ([2, 4], [3, 4, 5])


def test_a_start_offset_beyond_the_surviving_records_holds(bench):
    run_steps(bench.directory.delete_records(bench.log, 6))
    bench.kill()
    os.truncate(bench.file(4), 0)
    bench.open()
    assert (bench.append(b"x").base_offset, bench.offsets()) == (6, [6])
