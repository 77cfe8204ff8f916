"""Tiered storage on SeaweedFS, which shares the machine: what it costs a producer, how fast it reads, how it grows."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from unittest.mock import patch

from obstore.store import S3Store

from benchmarks.load import CLIENTS, load_on, payload
from benchmarks.results import FLAT, Comparison, in_turns
from benchmarks.rig import Rig, resident_megabytes
from benchmarks.servers import Servers, wait_for
from benchmarks.starting import restart
from benchmarks.wire import Connection
from emberlog_common.kafka import connection
from emberlog_common.kafka.client.cluster import Cluster, TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST_LOCAL, LATEST, list_offsets
from tests.support import source
from tests.support.servers import seaweedfs
from tests.support.tiering import tiering as tiering_settings

_TOPIC, _RECORD_BYTES = "history", 1024
_SEGMENTS = {"segment.bytes": str(16 << 20), "retention.ms": "-1"}
_TIERED = _SEGMENTS | {"remote.storage.enable": "true"}


def tiering(rig: Rig) -> Iterator[Comparison]:
    with seaweedfs() as s3, patch.dict(os.environ, s3.variables()):
        large_url, small_url, busy_url = (f"s3://{s3.bucket}/{name}" for name in ("large", "small", "busy"))
        with rig.emberlog(1, tiering_settings(busy_url, 100)) as tiered, rig.emberlog() as plain:
            batches = rig.size(6000, quick=900)
            ways = [partial(_produce, tiered, _TIERED, batches), partial(_produce, plain, _SEGMENTS, batches)]
            rates = in_turns(ways, rig.repeats, rig.warm_ups)
        yield Comparison("Produce while uploading", "MB/s", *rates, "tiering off", "higher", 0.85)

        with (
            rig.emberlog(1, tiering_settings(large_url, 1000)) as large,
            rig.emberlog(1, tiering_settings(small_url, 1000)) as small,
        ):
            batches = rig.size(800, quick=100)
            end = _fill(large, 10 * batches)
            _fill(small, batches)
            ways = [partial(_scan, large), partial(_consume, large, end), partial(_download, large_url)]
            by_task, by_consumer, downloads = in_turns(ways, rig.repeats, rig.warm_ups)
            for name, rates in (("a Spark task", by_task), ("a consumer", by_consumer)):
                yield Comparison(f"Remote scan by {name}", "MB/s", rates, downloads, "a download", "higher", 0.7)
            turns = in_turns([partial(_restart, servers) for servers in (large, small)], rig.repeats, rig.warm_ups)
        for place, (name, unit) in enumerate((("Restart", "s"), ("Resident memory", "MB"))):
            sides = ([turn[place] for turn in side] for side in turns)
            yield Comparison(f"{name}, 10x the remote log", unit, *sides, "a tenth of the log", "lower", FLAT)


def _produce(servers: Servers, settings: dict[str, str], batches: int) -> float:
    """The topic's deletion ends its uploads, so that they don't run into the other side's turn."""
    with servers.topic(CLIENTS, settings) as topic, load_on(servers, topic, payload(_RECORD_BYTES)) as load:
        return load.produce(batches) * _RECORD_BYTES / 1e6


def _fill(servers: Servers, batches: int) -> int:
    """Returns the partition's end, once all of it has left the disk."""
    servers.create(_TOPIC, 1, _TIERED | {"local.retention.ms": "0"})
    with load_on(servers, _TOPIC, payload(_RECORD_BYTES)) as load:
        load.produce(batches)
    name = TopicPartition(_TOPIC, 0)
    with Cluster(connection.Connection(servers.bootstrap)) as cluster:
        end = list_offsets(cluster, {name: LATEST}, committed=False)[name]
        wait_for(lambda: list_offsets(cluster, {name: EARLIEST_LOCAL}, committed=False)[name] == end, "the uploads")
    return end


def _scan(servers: Servers) -> float:
    """As a task does, which also decodes the records to Arrow."""
    started, reader = time.perf_counter(), source.batch_reader(servers.bootstrap, subscribe=_TOPIC)
    rows = sum(batch.num_rows for task in reader.partitions() for batch in reader.read(task))
    return rows * _RECORD_BYTES / (time.perf_counter() - started) / 1e6


def _consume(servers: Servers, end: int) -> float:
    started, offset = time.perf_counter(), 0
    with closing(Connection(servers.bootstrap, _TOPIC)) as consumer:
        while offset < end:
            for batch in consumer.fetch({0: offset}):
                offset = batch.next_offset
    return end * _RECORD_BYTES / (time.perf_counter() - started) / 1e6


def _download(url: str) -> float:
    store = S3Store.from_url(url)
    started = time.perf_counter()
    size = sum(len(store.get(found["path"]).bytes()) for found in store.list().collect())
    return size / (time.perf_counter() - started) / 1e6


def _restart(servers: Servers) -> tuple[float, float]:
    """The memory is taken after a read of the oldest record, for which the broker has listed the store."""
    seconds = restart(servers, _TOPIC)
    _consume(servers, 1)
    return seconds, resident_megabytes(*servers.pids)
