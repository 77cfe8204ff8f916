import json
import threading
from contextlib import contextmanager
from itertools import count
from uuid import uuid4

import pytest

from emberlog import LocalStack
from emberlog.backup.cut import copy_checkpoint
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.protocol.errors import ErrorCode
from emberlog_common.kafka.protocol.extensions import HOLD_COMMITS
from emberlog_connectors.spark_internals.checkpoint_layout import LastBatches, last_batches
from emberlog_registry.client import RegistryClient
from tests.support.commands import Commands
from tests.support.disks import flip_a_bit
from tests.support.requests import batch, create, describe, fetch, list_offset, produce, values
from tests.support.transactions import Run, Stack
from tests.support.waiting import wait_for
from tests.support.wire import Wire


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as running:
        yield running


@contextmanager
def restored(stack, backup):
    twin = Stack(backup.with_suffix(".restored"))
    Commands(stack.address).run("restore", backup, "--data-dir", twin.path)
    twin.start()
    try:
        yield twin
    finally:
        twin.__exit__()


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_records_offsets_settings_groups_and_schemas_come_back(tmp_path):
    checkpoint = {"job/emberlog.json", "job/query/metadata", "job/query/offsets/0", "job/query/commits/0"}
    with LocalStack(tmp_path / "old") as old, Wire(old.bootstrap_servers) as wire:
        topic_id = create(wire, "t", partitions=3, configs={"retention.ms": -1})
        for partition in (0, 1):
            produce(wire, "t", batch(b"0", b"1", b"2"), partition=partition)
            produce(wire, "t", batch(b"3"), partition=partition)
        cuts = [{"partition_index": 0, "offset": 2}, {"partition_index": 1, "offset": 4}]
        wire.call("delete_records", 2, {"topics": [{"name": "t", "partitions": cuts}]})
        wire.call("find_coordinator", 3, {"key": "g"})
        offsets = [{"name": "t", "partitions": [{"partition_index": 0, "committed_offset": 3}]}]
        wire.call("offset_commit", 8, {"group_id": "g", "topics": offsets})
        schema_id = RegistryClient(Connection(registry_url=old.registry_url)).register("t-value", '"string"')
        producer_id = wire.call("init_producer_id", 2, {"transactional_id": None}).producer_id
        touch(tmp_path / "emberlog-data/checkpoints", *checkpoint)
        commands = Commands(old.bootstrap_servers)
        assert "Checkpoint job/query: goes on at batch 1" in commands.run("backup", "saved")
    commands.run("restore", "saved", "--data-dir", "new")
    assert listing(tmp_path / "new/checkpoints") == checkpoint
    with LocalStack(tmp_path / "new") as new, Wire(new.bootstrap_servers) as wire:
        assert describe(wire, "t").topic_id == topic_id
        assert list_offset(wire, "t", -2).offset == 2
        assert values(fetch(wire, "t", 3)) == [b"3"]
        assert [produce(wire, "t", batch(b"x"), partition=index).base_offset for index in range(3)] == [4, 4, 0]
        (group,) = wire.call("offset_fetch", 7, {"group_id": "g", "topics": None}).topics
        assert group.partitions[0].committed_offset == 3
        wanted = {"resource_type": 2, "resource_name": "t", "configuration_keys": ["retention.ms"]}
        assert wire.call("describe_configs", 4, {"resources": [wanted]}).results[0].configs[0].value == "-1"
        assert RegistryClient(Connection(registry_url=new.registry_url)).latest("t-value").id == schema_id
        assert wire.call("init_producer_id", 2, {"transactional_id": None}).producer_id > producer_id


def test_a_backup_under_load_tears_no_transaction(stack, tmp_path):
    stop, done = threading.Event(), []

    def write():
        writer = stack.init()
        for number in count():
            writer.add("a", "b")
            assert [writer.write(topic, b"%d" % number) for topic in "ab"] == [0, 0]
            assert writer.end(committed=True) == 0
            done.append(b"%d" % number)
            if stop.is_set():
                return

    writing = threading.Thread(target=write)
    writing.start()
    try:
        wait_for(lambda: done)
        floors = []
        for number in range(3):
            floors.append(len(done))
            Commands(stack.address).run("backup", f"saved-{number}")
    finally:
        stop.set()
        writing.join()
    for number, floor in enumerate(floors):
        with restored(stack, tmp_path / f"saved-{number}") as twin:
            found = twin.read("a")
            assert found == twin.read("b") == done[: len(found)]
            assert len(found) >= floor
            assert twin.is_settled()


def test_a_restored_sink_takes_only_its_own_checkpoint(stack, tmp_path):
    run = Run(stack, "first")
    assert run.commit(0, run.attempt(0, b"kept")).error_code == 0
    run.attempt(1, b"open")
    Commands(stack.address).run("backup", "saved")
    with restored(stack, tmp_path / "saved") as twin:
        assert twin.is_settled()
        assert Run(twin, "first").begin(1).error_code == ErrorCode.producer_fenced
        ahead = Run(twin, "ahead")
        for answer in (ahead.begin(2), ahead.commit(2)):
            assert "checkpoint is ahead of the restored log" in answer.error_message
        run = Run(twin, "second")
        assert run.commit(1, run.attempt(1, b"again")).error_code == 0
        assert twin.read("a") == [b"kept", b"again"]


def test_a_hold_delays_commits_until_it_ends_or_runs_out(stack):
    hold_id, run = uuid4(), Run(stack, "run")
    with Wire(stack.address) as wire:

        def hold(duration_ms, holder=hold_id):
            return wire.call(HOLD_COMMITS, 0, {"hold_id": holder, "duration_ms": duration_ms})

        attempt = run.attempt(0, b"row")
        assert hold(10_001).error_code == ErrorCode.invalid_request
        assert hold(10_000).partitions == [0]
        assert hold(10_000, uuid4()).error_code == ErrorCode.concurrent_transactions
        committing = threading.Thread(target=run.commit, args=(0, attempt))
        committing.start()
        committing.join(0.2)
        assert fetch(wire, "a", 0).last_stable_offset == 0
        assert hold(0).partitions == [0]
        committing.join()
        assert stack.read("a") == [b"row"]
        hold(50)
        assert run.commit(1).error_code == 0
        assert hold(0).partitions == []


def test_a_checkpoint_is_copied_as_it_was_at_the_cut(tmp_path):
    source = tmp_path / "job"
    early = {"metadata", "offsets/0", "offsets/1", "commits/0", "commits/.0.crc", "state/0/_metadata/v2/0"}
    early |= {"state/0/0/1.changelog", "state/0/0/1.zip", "state/0/0/SSTs/000009-a.sst"}
    touch(source, *early)
    position = last_batches(source)
    assert position == LastBatches(committed=0, planned=1)
    touch(source, "commits/1", "commits/.1.crc", "offsets/2", "offsets/.3.a1.tmp", "state/0/_metadata/v2/2")
    touch(source, "state/0/0/2.changelog", "state/0/0/.2.changelog.crc", "state/0/0/2_a-b.zip", "state/0/0/2.zip.crc")
    copy_checkpoint(source, position, tmp_path / "copy")
    assert listing(tmp_path / "copy") == early


def test_bad_input_is_refused_and_leaves_nothing(stack, tmp_path):
    commands, manifest = Commands(stack.address), tmp_path / "saved/manifest.json"
    produce(stack.wire, "a", batch(b"value"))
    commands.run("backup", "saved")
    good = json.loads(manifest.read_text())
    assert "not an empty directory" in commands.failure("backup", "saved")
    assert "not a directory" in commands.failure("backup", "other", "--checkpoints", "missing")
    assert "not an empty directory" in commands.failure("restore", "saved", "--data-dir", stack.path)
    assert "not a finished backup" in commands.failure("restore", stack.path)
    for change, words in [
        ({"version": 2}, "has format 2"),
        ({"topics": 5}, "is damaged"),
        ({"files": {}}, "does not list"),
        ({"files": {"checkpoints/../../x": {"size": 0, "crc32c": 0}}}, "no path inside a backup"),
    ]:
        manifest.write_text(json.dumps(good | change))
        assert words in commands.failure("restore", "saved")
    manifest.write_text(json.dumps(good))
    log = tmp_path / "saved/logs/a/0.log"
    assert "is sound" in commands.run("verify", "saved")
    for damaged in (log.read_bytes().replace(b"value", b"vague"), log.read_bytes()[:-1]):
        log.write_bytes(damaged)
        assert "0.log is damaged" in commands.failure("restore", "saved")
        assert commands.failure("verify", "saved") == "saved is damaged"
    assert not (tmp_path / "emberlog-data").exists()
    assert not (tmp_path / "other").exists()


def test_a_batch_that_fails_its_checksum_is_not_backed_up(stack, tmp_path):
    produce(stack.wire, "a", batch(b"sound"))
    produce(stack.wire, "a", batch(b"value"))
    flip_a_bit(stack.path / "a-0", b"value")
    error = Commands(stack.address).failure("backup", "saved")
    assert error == "a-0 can't be read from offset 1: the batch at offset 1 fails its checksum"
    assert not (tmp_path / "saved").exists()
