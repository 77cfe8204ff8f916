import shutil
from itertools import count

import pytest

from emberlog_broker.bulk import StagedFile, append_files
from emberlog_broker.log.directory.data_directory import DataDirectory
from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_common.errors import EmberlogError
from tests.support.disks import before_each_change
from tests.support.logs import batch, decode


@pytest.fixture
def stage(tmp_path):
    numbers = count()

    def stage(topic, partition, *batches):
        path = tmp_path / f"staged{next(numbers)}"
        path.write_bytes(b"".join(batches))
        return StagedFile(topic, partition, path)

    return stage


@pytest.fixture
def data(tmp_path, stage):
    append_files(tmp_path / "data", [stage("a", 0, batch(b"first"))], {"a": 2})
    return tmp_path / "data"


def contents(path):
    with OfflineDirectory(path) as view:
        return {
            (name, index): [record.value for record in decode(chunk.batches)]
            for name, topic in view.topics().items()
            for index in topic.partitions
            if (chunk := view.read(name, index, None, range(99), 10**6, committed=True)).batches
        }


def test_files_are_appended_in_order(data, stage):
    staged = [stage("a", 0, batch(b"1"), batch(b"2", b"3")), stage("b", 2, batch(b"x")), stage("a", 0, batch(b"4"))]
    assert append_files(data, staged) == {("a", 0): range(1, 5), ("b", 2): range(1)}
    assert contents(data) == {("a", 0): [b"first", b"1", b"2", b"3", b"4"], ("b", 2): [b"x"]}
    with OfflineDirectory(data) as view:
        assert {name: topic.partitions for name, topic in view.topics().items()} == {"a": (0, 1), "b": (0, 1, 2)}


@pytest.mark.parametrize(
    ("topic", "partition", "content", "message"),
    [
        ("a", 1, batch(b"x")[:-1], "staged file .* is damaged at byte 0"),
        ("a", 1, batch(b"x" * 2**21), "max.message.bytes"),
        ("a", 1, batch(b"x", producer_id=1, producer_epoch=0, base_sequence=0), "producer id"),
        ("a", 2, batch(b"x"), "topic a has 2 partitions"),
        ("../a", 0, batch(b"x"), "invalid topic name"),
        ("__consumer_offsets", 0, batch(b"x"), "internal"),
    ],
    ids=["cut", "large", "producer", "partition", "name", "internal"],
)
def test_one_bad_file_stores_nothing(data, stage, topic, partition, content, message):
    staged = [stage("a", 0, batch(b"y")), stage("new", 0, batch(b"y")), stage(topic, partition, content)]
    with pytest.raises(EmberlogError, match=message):
        append_files(data, staged)
    assert contents(data) == {("a", 0): [b"first"]}
    with OfflineDirectory(data) as view:
        assert list(view.topics()) == ["a"]
    assert append_files(data, staged[:1]) == {("a", 0): range(1, 2)}


def test_a_locked_directory_is_refused(data, stage):
    with DataDirectory(data), pytest.raises(EmberlogError, match="is locked"):
        append_files(data, [stage("a", 0, batch(b"x"))])


def test_a_disk_that_fills_halfway_stores_nothing(data, stage, disk):
    disk.free_bytes = 1500
    with pytest.raises(EmberlogError, match="No space left"):
        append_files(data, [stage("a", partition, batch(b"x" * 1000)) for partition in (0, 1)])
    DataDirectory(data).close()
    assert contents(data) == {("a", 0): [b"first"]}


def test_a_kill_at_any_step_leaves_all_or_nothing(data, stage, tmp_path):
    staged, images = [stage("a", 0, batch(b"1"), batch(b"2")), stage("b", 0, batch(b"3"))], []
    nothing = contents(data)
    with before_each_change(lambda: images.append(shutil.copytree(data, tmp_path / f"image{len(images)}"))):
        append_files(data, staged)
    everything, seen = contents(data), []
    for image in images:
        seen.append(contents(image))
        DataDirectory(image).close()
        assert contents(image) == seen[-1]
        if seen[-1] == nothing:
            append_files(image, staged)
        assert contents(image) == everything
    assert (seen[0], seen[-1]) == (nothing, everything)
