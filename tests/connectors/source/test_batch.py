import json
import shutil
from datetime import UTC, datetime

import pytest

from emberlog import EmberlogError
from emberlog_common.kafka.client import reading
from emberlog_common.kafka.records.record import Record, build_batch
from emberlog_connectors.source.tasks import CORES_VARIABLE
from tests.support.requests import batch, create, produce, start_broker
from tests.support.source import batch_reader, offsets, read, rows_of, write_transactions
from tests.support.waiting import wait_for
from tests.support.wire import Wire


@pytest.fixture(params=["direct", "wire", "path"])
def way(request, log, broker):
    if request.param == "path":
        return {"path": broker.broker.directory.path, "subscribe": log.topic}
    return {**log.options, "directReads": request.param == "direct"}


def at(log, **by_partition):
    return json.dumps({log.topic: {name.removeprefix("p"): value for name, value in by_partition.items()}})


@pytest.mark.parametrize("codec", range(5))
def test_every_column(log, way, codec):
    records = [Record(0, 1500, b"k", b"", (("h", b"1"), ("h", None))), Record(1, 1000, None, None)]
    produce(log.create(2).wire, log.topic, build_batch(records, compression=codec), partition=1)
    same = {"topic": log.topic, "partition": 1, "timestampType": 0}
    first = {"key": b"k", "value": b"", "offset": 0, "timestamp": datetime.fromtimestamp(1.5, UTC)}
    second = {"key": None, "value": None, "offset": 1, "timestamp": datetime.fromtimestamp(1, UTC), "headers": None}
    headers = [{"key": "h", "value": b"1"}, {"key": "h", "value": None}]
    assert read(**way, includeHeaders=True) == [same | first | {"headers": headers}, same | second]


def test_bounds_may_fall_inside_batches_and_chunks_may_be_tiny(log, way):
    log.create().fill(4).fill(4).fill(4)
    bounds = {"startingOffsets": at(log, p0=3), "endingOffsets": at(log, p0=9)}
    assert offsets(read(**way, **bounds, kafka_max_partition_fetch_bytes=1)) == [3, 4, 5, 6, 7, 8]


def test_bounds_by_time(log, way):
    log.create(2).fill(4, timestamps=[2, 4, 6, 8]).fill(1, partition=1, timestamps=[1])
    with pytest.raises(EmberlogError, match=f"{log.topic}-1 has no record at or after startingTimestamp"):
        read(**way, startingTimestamp=3)
    lenient = {**way, "startingOffsetsByTimestampStrategy": "latest"}
    assert offsets(read(**lenient, startingTimestamp=3, endingTimestamp=7, startingOffsets="earliest")) == [1, 2]
    by_partition = {
        "startingOffsetsByTimestamp": at(log, p0=6, p1=0),
        "endingOffsetsByTimestamp": at(log, p0=99, p1=99),
    }
    assert [(row["partition"], row["offset"]) for row in read(**way, **by_partition)] == [(0, 2), (0, 3), (1, 0)]


def test_only_committed_records_unless_asked(log, way):
    log.create()
    script = [([b"a"], True), ([b"b", b"c"], False), ([b"d"], True), ([b"open"], None)]
    producer = write_transactions(log.address, log.topic, *script)
    for chunk in (1, 10**6):
        assert [row["value"] for row in read(**way, kafka_max_partition_fetch_bytes=chunk)] == [b"a", b"d"]
    assert read(**way, startingOffsets=at(log, p0=3), endingOffsets=at(log, p0=5)) == []
    assert len(read(**way, kafka_isolation_level="read_uncommitted")) == 5
    producer.abort_transaction()


def test_subscriptions(log, way):
    log.create(3).fill(1).fill(1, partition=2)
    del way["subscribe"]
    assert [row["partition"] for row in read(**way, assign=json.dumps({log.topic: [1, 2]}))] == [2]
    assert len(read(**way, subscribePattern=f"{log.topic[:-1]}.")) == 2
    assert read(**way, subscribePattern=log.topic[:-1]) == read(**way, subscribePattern="__.*") == []
    with pytest.raises(EmberlogError, match="the topic nowhere does not exist"):
        read(**way, subscribe=f"{log.topic},nowhere")
    with pytest.raises(EmberlogError, match=f"the partition {log.topic}-3 does not exist"):
        read(**way, assign=json.dumps({log.topic: [3]}))
    with pytest.raises(EmberlogError, match=f"must list every partition that is read, and lacks {log.topic}-1"):
        read(**way, subscribe=log.topic, startingOffsets=at(log, p0=0, p2=0))


@pytest.mark.parametrize(
    ("bounds", "message", "left"),
    [((2, -1), "offsets 2-4 of .* were deleted", [5, 6, 7, 8, 9]), ((8, 12), "ends at offset 10", [8, 9])],
)
def test_offsets_that_the_log_lacks(log, way, caplog, bounds, message, left):
    log.create().fill(10).trim(5)
    way |= {"startingOffsets": at(log, p0=bounds[0]), "endingOffsets": at(log, p0=bounds[1])}
    with pytest.raises(EmberlogError, match=message):
        read(**way)
    assert offsets(read(**way, failOnDataLoss=False)) == left
    assert "failOnDataLoss is false" in caplog.text


@pytest.mark.parametrize(
    ("change", "left"), [(lambda log: log.trim(3), [3, 4]), (lambda log: log.delete().create().fill(9), [])]
)
def test_records_that_go_between_planning_and_reading(log, way, change, left):
    log.create().fill(5)
    way["startingOffsets"] = at(log, p0=0)
    strict, lenient = batch_reader(**way), batch_reader(**way, failOnDataLoss=False)
    tasks = strict.partitions()
    change(log)
    with pytest.raises(EmberlogError, match=f"offsets 0-{4 - len(left)} of {log.topic}-0 were deleted"):
        rows_of(strict, tasks)
    assert offsets(rows_of(lenient, tasks)) == left


def test_direct_reads_use_no_fetch_until_the_file_is_another(log, monkeypatch, tmp_path):
    fetches, fetch, read_ranges = [], reading.fetch, reading.read_ranges
    monkeypatch.setattr(reading, "fetch", lambda *arguments: fetches.append(1) or fetch(*arguments))
    log.create().fill(3)
    assert (offsets(read(**log.options)), len(fetches)) == ([0, 1, 2], 0)

    def read_a_copy(ranges):
        ranges[0].path = shutil.copy(ranges[0].path, tmp_path)
        return read_ranges(ranges)

    monkeypatch.setattr(reading, "read_ranges", read_a_copy)
    assert (offsets(read(**log.options)), len(fetches)) == ([0, 1, 2], 1)


@pytest.mark.parametrize("direct", [True, False])
def test_a_log_that_is_compacted_under_a_task(tmp_path, direct):
    settings = {"log.cleaner.backoff.ms": "10", "log.segment.delete.delay.ms": "0"}
    with start_broker(tmp_path, settings) as broker, Wire(broker.address) as wire:
        create(wire, "t", configs={"retention.ms": -1, "segment.ms": 1, "min.cleanable.dirty.ratio": 0})
        for time, key in enumerate(b"abbbcccc"):
            produce(wire, "t", batch(b"v", key=bytes([key]), timestamps=[10 * time]))
        produce(wire, "t", batch(b"v", key=b"z"))
        options = {"subscribe": "t", "endingOffsets": '{"t":{"0":8}}', "directReads": direct}
        reader = batch_reader(broker.address, **options, kafka_max_partition_fetch_bytes=1)
        batches = reader.read(reader.partitions()[0])
        first = next(batches).to_pylist()
        compact = [{"name": "cleanup.policy", "config_operation": 0, "value": "compact"}]
        wire.call(
            "incremental_alter_configs",
            1,
            {"resources": [{"resource_type": 2, "resource_name": "t", "configs": compact}]},
        )
        wait_for(lambda: len(read(broker.address, **options)) == 3)
        assert offsets(first + [row for each in batches for row in each.to_pylist()]) == [0, 3, 7]
        assert (
            read(broker.address, **options | {"startingOffsets": '{"t":{"0":4}}', "endingOffsets": '{"t":{"0":7}}'})
            == []
        )


def test_a_task_holds_one_chunk_however_long_its_range(log):
    log.create()
    for _ in range(30):
        produce(log.wire, log.topic, batch(*[bytes(1000)] * 900))
    reader = batch_reader(**log.options)
    (task,) = reader.partitions()
    sizes = [each.nbytes for each in reader.read(task)]
    assert max(sizes) < 6_000_000 < sum(sizes) / 4


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [[3000, 10, 0], [5000]]),
        ({"minPartitions": 2}, [[0], [10], [3000], [5000]]),
        ({"minPartitions": 6}, [[0], [10], [1500], [1500], [2500], [2500]]),
        ({"maxRecordsPerPartition": 3000}, [[0], [10], [2500], [2500], [3000]]),
    ],
)
def test_tasks_are_packed_unless_splitting_is_asked_for(log, monkeypatch, options, sizes):
    monkeypatch.setenv(CORES_VARIABLE, "2")
    log.create(4).fill(5000).fill(3000, partition=1).fill(10, partition=2)
    reader = batch_reader(**log.options, **options)
    assert sorted([each.size for each in task.ranges] for task in reader.partitions()) == sizes
    assert len({(row["partition"], row["offset"]) for row in rows_of(reader, reader.partitions())}) == 8010
