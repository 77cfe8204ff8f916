"""Every file of a single broker's data directory is damaged in turn. Each answer is then right, or an error."""

import asyncio
import json
import os
import random
import shutil
import time
from contextlib import suppress

import pytest
from typer.testing import CliRunner

from emberlog.cli.main import build
from emberlog_broker.log.directory.offline import OfflineDirectory
from emberlog_broker.log.errors import StorageError
from emberlog_broker.log.steps import run_steps
from emberlog_broker.server.running import BrokerThread, serving
from emberlog_broker.verifying import give_up, verify
from emberlog_common.errors import EmberlogError
from emberlog_common.kafka.protocol.errors import ErrorCode, ProtocolError
from emberlog_common.kafka.protocol.extensions import LOCATE
from emberlog_common.kafka.records.record import build_marker
from tests.support.confluent import consume, produce
from tests.support.disks import DAMAGE, flip
from tests.support.fuzzing import FUZZ_FACTOR
from tests.support.logs import EVERYTHING, batch, decode, file_contents, read_all
from tests.support.wire import Wire

TOPICS = {"plain": {}, "compacted": {"cleanup.policy": "compact"}, "other": {}}


def settings(path):
    return {
        "log.dirs": str(path),
        "listeners": "PLAINTEXT://127.0.0.1:0",
        "offsets.topic.num.partitions": "1",
        "log.cleaner.backoff.ms": "1",
        "log.index.interval.bytes": "100",
    }


async def fill(path):
    now = int(time.time() * 1000)
    async with serving(settings(path)) as running:
        broker, controller = running.broker, running.broker.controller
        for name, configs in TOPICS.items():
            await controller.create_topic(name, controller.assign(1, 1), configs)
        producer = await controller.reserve_producer_ids(1000)
        plain, compacted, other = (broker.partition(name, 0) for name in TOPICS)
        other.append(batch(b"other", timestamp=now))
        for number in range(20):
            fields = {"producer_id": producer, "producer_epoch": 0, "base_sequence": 2 * number, "transactional": True}
            plain.append(batch(b"%d" % number, b"twin", timestamp=now, **fields))
            plain.append(build_marker(producer, 0, committed=number % 3 > 0, coordinator_epoch=0, timestamp=now))
            compacted.append(batch((b"%d" % (number if number % 3 else 0), b"%d" % number), timestamp=now))
            if number % 6 == 4:
                plain.log.roll()
                compacted.log.roll()
        run_steps(broker.directory.delete_records(plain.log, 3))
        while not compacted.log.cleaned_offset:
            await asyncio.sleep(0.01)


def pairs(records):
    return [(record.offset, record.value) for record in records]


async def served(path):
    """Returns each topic's committed records and end offset, or its error; and the next producer id."""
    answers = {}
    async with serving(settings(path) | {"log.cleaner.enable": "false"}) as running:
        broker = running.broker
        for name, configs in TOPICS.items():
            try:
                if broker.topics.get(name) is None:  # as a client's first request would
                    await broker.controller.create_topic(name, broker.controller.assign(1, 1), configs)
                log = broker.partition(name, 0).log
                answers[name] = pairs(read_all(log, committed=True)), log.log_end_offset
            except EmberlogError as error:
                answers[name] = str(error)
        return answers, await broker.controller.reserve_producer_ids(1)


def read_offline(path, topic):
    with OfflineDirectory(path) as view:
        start, end, _ = view.offsets(topic, 0)
        found = view.read(topic, 0, None, range(start, end), EVERYTHING, committed=True)
        return pairs(record for record in decode(found.batches, found.aborted) if record.offset >= start), end


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "data"
    asyncio.run(fill(path))
    return path, asyncio.run(served(path))[0]


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "data")


def segments(data, topic="plain"):
    return sorted(data.glob(f"{topic}-0/*.log"))


def findings(data):
    return verify(data, lambda *_: None)


def check(data, right, case):
    """Nothing is wrong in silence, `verify` foresees what the broker says, and giving up leaves only true records."""
    before, found = file_contents(data), findings(data)
    assert file_contents(data) == before, case
    for name in TOPICS:
        with suppress(StorageError):
            assert read_offline(data, name) == right[name], case
    try:
        answers, producer_id = asyncio.run(served(data))
    except EmberlogError as error:
        answers, producer_id = dict.fromkeys(TOPICS, str(error)), None
    whole = producer_id is None or case == "metadata deleted"  # no topic is served
    assert whole or producer_id >= 1000, case
    failed = {name for name in TOPICS if answers[name] != right[name]}
    assert all(str(data) in answers[name] for name in failed), case
    assert found or not failed, case
    assert whole or len(failed) <= 1, case
    if lost := [finding for finding in found if finding.first_offset is not None]:
        for finding in lost:
            give_up(data / finding.partition, f"{finding.first_offset}-{finding.last_offset}")
        assert findings(data) == [], case
        for name, (_, end) in asyncio.run(served(data))[0].items():
            assert end >= right[name][1], case  # a transaction that lost its marker gets a new one


@pytest.mark.parametrize("seed", range(FUZZ_FACTOR))
@pytest.mark.parametrize("kind", DAMAGE)
def test_the_sweep(original, tmp_path, kind, seed):
    (source, right), rng = original, random.Random(f"{kind} {seed}")
    for number, path in enumerate(sorted(source.rglob("*"))):
        if kind == "deleted" or (path.is_file() and path.stat().st_size):
            data = shutil.copytree(source, tmp_path / str(number))
            DAMAGE[kind](data / path.relative_to(source), rng)
            check(data, right, f"{path.relative_to(source)} {kind}")
            shutil.rmtree(data)


@pytest.mark.parametrize("byte", [0, 7, 11, 12, 15, 16])
def test_bytes_outside_the_checksum(original, tmp_path, byte):
    size = len(batch(b"10", b"twin"))
    for number, (segment, position) in enumerate([(1, 0), (2, size), (-1, 0)]):
        data = shutil.copytree(original[0], tmp_path / str(number))
        flip(segments(data)[segment], position + byte, bit=number)
        assert findings(data)
        check(data, original[1], f"segment {segment}, byte {position + byte}")


@pytest.mark.parametrize(("number", "first", "last"), [(0, 3, 14), (1, 15, 32), (-1, 51, 59)])
def test_a_lost_segment_keeps_one_partition_offline_until_it_is_given_up(original, data, number, first, last):
    for path in data.glob(f"plain-0/{segments(data)[number].stem}.*"):
        if path.suffix != ".start":
            path.unlink()
    message = f"{data / 'plain-0'} has lost offsets {first} to {last} "
    for _ in range(2):
        answers, _ = asyncio.run(served(data))
        assert message in answers["plain"]
        assert answers["other"] == original[1]["other"]
    with pytest.raises(StorageError, match=message):
        read_offline(data, "plain")

    result = CliRunner().invoke(build(), ["verify", str(data), "--json"])
    (finding,) = json.loads(result.stdout)
    assert (result.exit_code, finding["first_offset"], finding["last_offset"]) == (1, first, last)
    with pytest.raises(StorageError, match=f"has lost offsets {first}-{last}, not 0-59"):
        give_up(data / "plain-0", "0-59")
    command = finding["problem"].partition("run: emberlog ")[2].split()
    assert CliRunner().invoke(build(), command).exit_code == 0
    assert CliRunner().invoke(build(), ["verify", str(data)]).stdout == f"{data} is sound\n"
    with BrokerThread(settings(data)) as broker:
        produce(broker.address, "plain", [(None, b"next")])
        read = [(message.offset(), message.value()) for message in consume(broker.address, "plain")[0]]
        with pytest.raises(StorageError, match="is in use"):
            findings(data)
    assert read == [pair for pair in original[1]["plain"][0] if not first <= pair[0] <= last] + [(60, b"next")]


def test_a_direct_read_is_told_what_is_lost(data):
    segments(data)[1].unlink()
    with BrokerThread(settings(data)) as broker, Wire(broker.address) as wire:
        answer = wire.call(LOCATE, 0, {"topic": "plain", "partition": 0, "end_offset": 60, "max_bytes": 1 << 20})
    assert answer.error_code == ErrorCode.kafka_storage_error
    assert "plain-0 has lost offsets 15 to 32" in answer.error_message


def test_damage_that_a_read_meets_is_remembered(data):
    flip(segments(data)[1], 70)

    async def read_twice():
        async with serving(settings(data)) as running:
            with pytest.raises(ProtocolError, match=r"15\.log is damaged at byte 0, offset 15"):
                running.broker.partition("plain", 0).read(15, 1000, 60)
            with pytest.raises(ProtocolError) as refused:
                running.broker.partition("plain", 0)
            assert refused.value.code == ErrorCode.kafka_storage_error
        async with serving(settings(data)) as running:
            assert running.broker.directory.count_damaged() == 1

    asyncio.run(read_twice())


def test_damaged_committed_offsets_name_their_file_and_spare_the_topics(original, data, caplog):
    async def commit():
        async with serving(settings(data)) as running:
            await running.broker.groups.topic.ensure()
            running.broker.partition("__consumer_offsets", 0).append(batch((b"key", b"value")))

    asyncio.run(commit())
    (segment,) = segments(data, "__consumer_offsets")
    flip(segment, 70)
    assert asyncio.run(served(data))[0] == original[1]
    assert f"{segment} is damaged at byte 0, offset 0" in caplog.text


def test_epochs_go_on_rising_after_a_topics_file_is_restored_from_an_old_copy(original, data):
    async def append():
        async with serving(settings(data)) as running:
            running.broker.partition("other", 0).append(batch(b"more"))

    (data / ".kafka_cleanshutdown").unlink()
    asyncio.run(append())
    shutil.copytree(original[0] / "metadata", data / "metadata", dirs_exist_ok=True)
    asyncio.run(append())
    assert findings(data) == []


def test_half_a_meta_properties_is_not_taken_for_kafkas(data):
    os.truncate(data / "meta.properties", 40)
    with pytest.raises(StorageError, match=r"meta\.properties is damaged: its 40 bytes"):
        asyncio.run(served(data))


def test_lost_broker_settings_are_refused(data):
    (data / "metadata/broker-configs.json").write_text('{"version":1,"configs":{}}')
    asyncio.run(served(data))
    (data / "metadata/broker-configs.json").unlink()
    with pytest.raises(ProtocolError, match=r"broker-configs\.json is missing"):
        asyncio.run(served(data))


def test_a_trim_that_cannot_be_saved_hides_nothing(bench, monkeypatch):
    bench.append(b"a", b"b")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(StorageError, match="No space"):
            run_steps(bench.directory.delete_records(bench.log, 1))
    assert bench.values() == [b"a", b"b"]
    bench.restart()
    assert bench.values() == [b"a", b"b"]
