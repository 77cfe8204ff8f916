import os
from uuid import uuid4

import pytest

from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_broker.log.errors import CorruptLogError, DataDirectoryError, StorageError
from emberlog_broker.log.steps import run_steps
from tests.support.disks import before_each_change
from tests.support.logs import START, TOPIC_ID, decode, file_contents


def read(view, start=None, committed=True):
    """The values of topic-0, in the smallest chunks."""
    values, offsets = [], view.offsets("topic", 0)
    end = offsets.last_stable_offset if committed else offsets.high_watermark
    for offset in range(offsets.log_start_offset if start is None else start, end):
        chunk = view.read("topic", 0, TOPIC_ID, range(offset, end), 1, committed=committed)
        values += [record.value for record in decode(chunk.batches, chunk.aborted) if record.offset == offset]
    return values


@pytest.fixture
def bench(make_bench):
    bench = make_bench(segment_bytes=170, index_interval_bytes=0)
    bench.append(b"deleted", b"plain")
    bench.transact(1, b"aborted", timestamp=START + 2)
    bench.transact(2, b"committed", timestamp=START + 3)
    bench.end(1, committed=False)
    bench.end(2, committed=True)
    bench.transact(1, b"open", timestamp=START + 6)
    run_steps(bench.directory.delete_records(bench.log, 1))
    return bench


@pytest.mark.parametrize("state", ["in use", "stopped", "torn", "no indexes"])
def test_a_view_shows_what_a_broker_would_and_changes_nothing(bench, state):
    if state == "stopped":
        bench.close()
    elif state != "in use":
        bench.kill()
        with bench.file(bench.bases()[-1]).open("ab") as segment:
            segment.write(b"half a batch")
        for path in bench.folder.glob("*index") if state == "no indexes" else ():
            path.unlink()
    before = file_contents(bench.path)
    with OfflineDirectory(bench.path) as view:
        assert view.topics() == {"topic": (TOPIC_ID, (0,))}
        assert view.offsets("topic", 0) == (1, 6, 7)
        assert read(view) == [b"plain", b"committed"]
        assert read(view, committed=False) == [b"plain", b"aborted", b"committed", b"open"]
        times = [view.offset_for_timestamp("topic", 0, START + delay, committed=True) for delay in (0, 3, 6)]
        assert times == [1, 3, None]
    assert file_contents(bench.path) == before


def test_what_is_not_there(bench, tmp_path):
    with OfflineDirectory(bench.path) as view:
        for topic, topic_id, offset in (
            ("topic", None, 0),
            ("topic", None, 8),
            ("topic", uuid4(), 1),
            ("../x", None, 1),
        ):
            assert view.read(topic, 0, topic_id, range(offset, 9), 100, committed=True) is None
        with pytest.raises(StorageError, match="has no partition 1 of topic 'topic'"):
            view.offsets("topic", 1)
    with pytest.raises(DataDirectoryError, match="No such file"):
        OfflineDirectory(tmp_path / "missing")
    with pytest.raises(DataDirectoryError, match="is not a data directory"):
        OfflineDirectory(bench.folder)


def test_new_records_appear_after_a_refresh(bench):
    with OfflineDirectory(bench.path) as view:
        assert view.offsets("topic", 0).high_watermark == 7
        bench.end(1, committed=True)
        assert read(view) == [b"plain", b"committed"]
        view.refresh()
        assert read(view) == [b"plain", b"committed", b"open"]


def test_damage_in_flushed_data_is_an_error(bench):
    bench.flush()
    bench.maintain()
    os.pwrite(bench.log.segments[-1].file.descriptor(), b"!", 65)
    with OfflineDirectory(bench.path) as view, pytest.raises(CorruptLogError):
        view.offsets("topic", 0)


def test_kafkas_layout(bench):
    bench.close()
    (bench.path / "meta.properties").write_text("#\nversion=1\nnode.id=1\ncluster.id=a\n")
    (bench.path / ".kafka_cleanshutdown").unlink()
    (bench.path / "__cluster_metadata-0").mkdir()
    (bench.path / f"gone-0.{uuid4().hex}-delete").mkdir()
    (bench.path / "replication-offset-checkpoint.crc").unlink()
    (bench.path / "replication-offset-checkpoint").write_text("0\n1\ntopic 0 5\n")
    for path in bench.folder.glob("*.*index"):
        if path.suffix != ".txnindex":
            os.truncate(path, 10 * 2**20 // 24 * 24)
    with OfflineDirectory(bench.path) as view:
        assert list(view.topics()) == ["topic"]
        assert (view.offsets("topic", 0), read(view)) == ((1, 3, 5), [b"plain"])
        (bench.path / "replication-offset-checkpoint").write_text("")
        view.refresh()
        assert view.offsets("topic", 0) == (1, 1, 1)


def test_views_old_and_new_survive_every_step_of_a_compaction(make_bench):
    bench = make_bench(cleanup_policy="compact", file_delete_delay_ms=0)
    for value in (b"1", b"2", b"3"):
        bench.append((b"k", value), (value, b"v"))
        bench.transact(1, (b"k", b"aborted"))
        bench.end(1, committed=False)
        bench.log.roll()
    bench.maintain()
    views, outcomes = [], set()

    def look():
        views.append(OfflineDirectory(bench.path))
        views[-1].offsets("topic", 0)
        with OfflineDirectory(bench.path) as fresh:
            outcomes.add(tuple(read(fresh)))

    with before_each_change(look):
        bench.clean()
        bench.maintain()
    for view in views:
        with view:
            assert read(view)[-2:] == [b"3", b"v"]
            assert b"aborted" not in read(view)
    assert outcomes == {(b"1", b"v", b"2", b"v", b"3", b"v"), (b"v", b"v", b"3", b"v")}
