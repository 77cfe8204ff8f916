"""Reads the latest results from a topic of expectation results, for Great Expectations' Data Docs."""

from datetime import UTC, datetime

import pyarrow as pa

from emberlog.admin.client import Admin, CommandError
from emberlog_common.kafka.client.cluster import Cluster
from emberlog_common.kafka.client.reading import offset_ranges
from emberlog_common.kafka.ranges import RangeReader
from emberlog_common.kafka.records.record import Record
from emberlog_connectors.formats import Format
from emberlog_pipelines.quality.data_docs import Published
from emberlog_pipelines.quality.results import SCHEMA


def latest_results(admin: Admin, topic: str, count: int) -> list[Published]:
    """Returns at most `count` results, the oldest first."""
    found: list[tuple[int, Record]] = []
    with Cluster(admin.connection) as cluster:
        for each, offsets in offset_ranges(cluster, admin.partitions(topic)).items():
            enough = len(found) + count
            while offsets and len(found) < enough:  # markers and aborted records take offsets too
                offsets, window = offsets[: -4 * count], offsets[-4 * count :]
                found += ((each.partition, one) for one in RangeReader.of(cluster, each).records(window) if one.value)
    if not found:
        raise CommandError(f"the topic {topic} holds no results yet")
    found = sorted(found, key=lambda pair: (pair[1].timestamp, pair[1].offset))[-count:]
    decoder = Format("avro", SCHEMA).decoder(admin.connection)
    values, problems = decoder.decode(pa.array([record.value for _, record in found], pa.binary()))
    if values.null_count:
        raise CommandError(f"the topic {topic} does not hold expectation results: {problems.drop_null()[0]}")
    return [
        Published(topic, partition, record.offset, datetime.fromtimestamp(record.timestamp / 1000, UTC), value)
        for (partition, record), value in zip(found, values.to_pylist(), strict=True)
    ]
