import subprocess
import sys
from uuid import uuid4

import pytest

from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.errors import DataDirectoryError, StorageError
from tests.support.logs import TOPIC_ID, batch, read_all


def test_the_lock_admits_one_at_a_time(tmp_path):
    with DataDirectory(tmp_path) as first, pytest.raises(DataDirectoryError, match="is locked"):
        DataDirectory(tmp_path)
    with DataDirectory(tmp_path) as second:
        assert (first.was_clean, second.was_clean, second.cluster_id) == (False, True, first.cluster_id)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "node.id=1\ncluster.id=a\nemberlog.format=3",
            "has data format '3', and this Emberlog knows only formats 1 and 2",
        ),
        ("#comment\nversion=1\nnode.id=1\ncluster.id=a", "belongs to Apache Kafka"),
        ("node.id=2\ncluster.id=a\nemberlog.format=1", "belongs to node.id 2, not 1"),
        ("\0\0", "meta.properties is damaged"),
    ],
)
def test_a_directory_that_is_not_ours_is_refused(tmp_path, text, message):
    (tmp_path / "meta.properties").write_text(text)
    with pytest.raises(DataDirectoryError, match=message):
        DataDirectory(tmp_path, node_id=1)


def test_a_file_is_no_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=r"cannot use the data directory .*file: File exists"):
        DataDirectory(tmp_path / "file")


def test_a_damaged_start_offset_checkpoint_is_refused(bench):
    bench.close()
    (bench.path / "log-start-offset-checkpoint").write_text("0\n2\ntopic 0 5\n")
    with pytest.raises(DataDirectoryError, match="log-start-offset-checkpoint is damaged"):
        bench.open()


def test_other_entries_are_left_alone(bench, caplog):
    (bench.path / "checkpoints").mkdir()
    (bench.path / "do-not-delete").mkdir()
    (bench.path / "spark-1").write_text("a file")
    bench.restart()
    bench.maintain()
    assert bench.directory.stored_partitions() == [("topic", 0, TOPIC_ID)]
    assert all((bench.path / name).exists() for name in ("checkpoints", "do-not-delete", "spark-1"))
    assert not caplog.records


def test_a_deleted_log_stays_readable_for_the_delay(bench):
    bench.append(b"x")
    found = bench.log.read(0, 1000, 1)
    bench.directory.delete_log("topic", 0)
    assert bench.directory.stored_partitions() == []
    bench.now += bench.config.file_delete_delay_ms - 1
    bench.maintain()
    assert found.read()[16:] == batch(b"x")[16:]
    with pytest.raises(StorageError, match="closed"):
        bench.append(b"y")
    bench.now += 1
    bench.maintain()
    assert not list(bench.path.glob("topic*"))
    with pytest.raises(StorageError):
        found.read()


def test_a_restart_finishes_a_deletion_even_of_the_longest_name(bench):
    bench.directory.open_log("t" * 249, 0, uuid4(), LogConfig())
    bench.directory.delete_log("t" * 249, 0)
    bench.restart("kill")
    bench.maintain()
    assert not list(bench.path.glob("ttt*"))


def test_a_recreated_topic_inherits_no_checkpoint(bench):
    bench.append(b"a", b"b", b"c")
    bench.log.advance_log_start_offset(2)
    bench.restart()
    bench.directory.delete_log("topic", 0)
    bench.log = bench.directory.open_log("topic", 0, TOPIC_ID, bench.config)
    bench.append(b"new")
    bench.restart("kill")
    assert bench.values() == [b"new"]


def test_a_folder_of_an_earlier_topic_is_set_aside(bench):
    bench.append(b"old")
    log = bench.directory.open_log("topic", 0, uuid4(), bench.config)
    assert read_all(log) == []
    assert len(list(bench.path.glob("*-stray/*.log"))) == 1


MANY_PARTITIONS = """
import os, resource, sys, uuid
from emberlog_broker.log.config import LogConfig
from emberlog_broker.log.directory.data_directory import DataDirectory
from tests.support.logs import batch, read_all

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
os.fsync = lambda descriptor: None
topic_id, config = uuid.uuid4(), LogConfig(index_interval_bytes=0)
for written in (2, 4):
    with DataDirectory(sys.argv[1]) as directory:
        logs = [directory.open_log("many", index, topic_id, config) for index in range(int(sys.argv[2]))]
        for log in logs * 2:
            log.append(batch(b"%d" % log.partition), 0)
        ranges = [log.read(written - 1, 1000, written) for log in logs]
        for log, found in zip(logs, ranges):
            assert found.read().endswith(b"%d\\0" % log.partition) and len(read_all(log)) == written
"""


@pytest.mark.parametrize("partitions", [1100, pytest.param(5000, marks=pytest.mark.slow)])
def test_more_partitions_than_descriptors(tmp_path, request, partitions):
    command = [sys.executable, "-c", MANY_PARTITIONS, tmp_path, str(partitions)]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
