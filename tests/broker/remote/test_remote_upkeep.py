"""What tiering allows, and how retention, trimming and deletion reach the store."""

import shutil
import time

import pytest

from emberlog import LocalStack
from emberlog_broker.bulk import StagedFile, append_files
from emberlog_broker.metadata.topics import RemoteRange
from emberlog_broker.remote.uploads import Catalogue, Entry, Upload
from emberlog_common.errors import SettingError
from emberlog_common.kafka.client.reading import EARLIEST
from emberlog_common.kafka.protocol.errors import ErrorCode
from tests.support import source
from tests.support.commands import Commands
from tests.support.requests import batch, create, fetch, list_offset, start_broker, try_create, values
from tests.support.tiering import TIERED, TURNED_OFF, TieredStack, tiering
from tests.support.waiting import wait_for
from tests.support.wire import Wire


def upload_starts(stack):
    """Waits for each upload to have just its index and one part."""
    starts = [int(path.name.partition("_")[0]) for path in stack.objects()]
    return starts[::2] if starts[::2] == starts[1::2] else None


def start(stack):
    return list_offset(stack.wire, "a", EARLIEST).offset


@pytest.mark.parametrize(
    ("configs", "reason"),
    [
        ({"cleanup.policy": "compact,delete"}, "not for compacted topics"),
        ({"retention.ms": 5, "local.retention.ms": 6}, "local.retention.ms must not be above retention.ms"),
        ({"retention.bytes": 5, "local.retention.bytes": -1}, "local.retention.bytes must not be above"),
        ({"remote.log.copy.disable": "true"}, "not supported"),
        ({"remote.storage.enable": "false"}, "set remote.log.delete.on.disable=true too"),
    ],
)
def test_settings_that_cannot_hold_are_refused(stack, configs, reason):
    assert reason in stack.configure(configs)


def test_a_broker_without_a_store_refuses_a_tiered_topic(broker, topic):
    with Wire(broker.address) as wire:
        assert "needs remote.log.storage.system.enable" in try_create(wire, topic, configs=TIERED).error_message


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("", "needs remote.log.storage.url"),
        ("gs://bucket", "must be s3://"),
        ("s3://key:secret@bucket", "must be s3://"),
        ("relative/folder", "must be s3://"),
        ("file:///no/such/folder", "/no/such/folder, which is not a folder"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_start(tmp_path, url, reason):
    with pytest.raises(SettingError, match=reason), start_broker(tmp_path, tiering(url)):
        pass


def test_an_idle_partition_leaves_the_disk_whole(stack):
    stack.fill(3)
    stack.configure({"local.retention.ms": 0})
    stack.wait_until_remote(3)
    stack.crash()
    stack.fill(1)
    assert stack.read("a") == stack.written


def test_retention_by_size_counts_both_tiers(filled):
    filled.configure({"retention.bytes": 11 * 170})  # a batch is 170 bytes
    wait_for(lambda: upload_starts(filled) == [10, 15])
    assert (start(filled), fetch(filled.wire, "a", 9).error_code) == (10, ErrorCode.offset_out_of_range)
    assert values(fetch(filled.wire, "a", 10)) == filled.written[10:15]


def test_retention_by_time_stops_at_the_first_upload_that_is_young(stack):
    old, now = int(time.time() * 1000) - 7_200_000, int(time.time() * 1000)
    stack.fill(21, [old] * 9 + [now] + [old] * 10 + [now])
    stack.wait_until_remote(20)
    stack.configure({"retention.ms": 3_600_000})
    wait_for(lambda: upload_starts(stack) == [5, 10, 15])
    assert start(stack) == 5


def test_trimming_reaches_the_store_and_outlasts_a_crash(filled):
    commands = Commands(filled.address)
    commands.run("topic", "trim", "a", "--before", 12)
    filled.crash()
    assert [row["value"] for row in source.read(filled.address, subscribe="a")] == filled.written[12:]
    wait_for(lambda: upload_starts(filled) == [10, 15])
    commands.run("topic", "trim", "a", "--before", "end")
    wait_for(lambda: not filled.objects())
    filled.fill(10)
    filled.wait_until_remote(30)
    assert [row["value"] for row in source.read(filled.address, subscribe="a")] == filled.written[21:]


def test_a_deleted_topic_leaves_the_store_even_if_the_broker_stops_first(filled):
    filled.settings["remote.log.manager.task.interval.ms"] = "3600000"
    filled.restart()
    Commands(filled.address).run("topic", "delete", "a")
    old = filled.objects()
    (foreign := old[0].with_name("notes.txt")).write_text("not ours")
    filled.settings["remote.log.manager.task.interval.ms"] = "20"
    filled.crash()
    create(filled.wire, "a", configs=TIERED | {"segment.bytes": 900})
    filled.written.clear()
    filled.fill(6)
    filled.wait_until_remote(5)
    wait_for(lambda: upload_starts(filled) == [0])
    assert (set(old) & set(filled.objects()), foreign.exists(), filled.read("a")) == (set(), True, filled.written)


def test_tiering_can_be_turned_off_and_on_again(filled):
    assert filled.configure(TURNED_OFF) is None
    wait_for(lambda: not filled.objects())
    assert start(filled) == 20
    filled.fill(10)
    filled.configure({"remote.storage.enable": "true"})
    filled.wait_until_remote(30)
    assert [row["value"] for row in source.read(filled.address, subscribe="a")] == filled.written[20:]


def test_what_a_kill_left_of_an_upload_is_deleted(filled):
    kept = filled.objects()
    for path in kept[-2:]:  # as if the last upload had been tried before, and another begun after it
        first, end, epoch, _, rest = path.name.split("_", 4)
        for twin in ((first, end, epoch, "1", rest), (end, f"{25:020}", epoch, "2", rest)):
            shutil.copy(path, path.with_name("_".join(twin)))
    filled.crash()
    wait_for(lambda: filled.objects() == kept)
    assert filled.read("a") == filled.written


def test_a_former_leader_never_takes_a_newer_upload_for_garbage():
    first, rival, newer = Upload(0, 5, 1, 10, 0), Upload(0, 7, 0, 11, 0), Upload(5, 9, 2, 12, 10)
    names = [Entry(upload, 0, 0).index_name("p") for upload in (first, rival, newer)]
    stale = Catalogue(names, RemoteRange(0, 5, first.id))
    assert [stale.is_garbage(upload, 1) for upload in (first, rival, newer)] == [False, True, False]


def test_a_backup_holds_both_tiers(filled, tmp_path):
    commands = Commands(filled.address)
    commands.run("backup", tmp_path / "backup")
    shutil.rmtree(filled.store)
    commands.run("restore", tmp_path / "backup", "--data-dir", tmp_path / "restored")
    with LocalStack(tmp_path / "restored") as restored:
        assert [row["value"] for row in source.read(restored.bootstrap_servers, subscribe="a")] == filled.written


def test_old_timestamps_roll_no_segment_while_one_waits(stack):
    stack.store.rmdir()
    stack.configure({"local.retention.ms": 0})
    tier = stack.server.broker.remote
    for _ in range(4):
        stack.fill(1, [1000])
        wait_for(lambda errors=tier.errors: tier.errors > errors + 2)
    assert len(stack.server.broker.directory.logs["a", 0].segments) == 2


def test_local_retention_may_outlast_the_defaults_of_a_bulk_write_and_a_restore(tmp_path):
    with TieredStack(tmp_path, settings={"log.retention.ms": "-1"}) as stack:
        create(stack.wire, "month", configs={"remote.storage.enable": "true", "local.retention.ms": 30 * 86_400_000})
        Commands(stack.address).run("backup", tmp_path / "backup")
    Commands("").run("restore", tmp_path / "backup", "--data-dir", tmp_path / "restored")
    (tmp_path / "staged").write_bytes(batch(b"bulk"))
    assert append_files(stack.path, [StagedFile("month", 0, tmp_path / "staged")]) == {("month", 0): range(1)}
