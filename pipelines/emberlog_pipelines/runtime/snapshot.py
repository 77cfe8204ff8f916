"""Reads topics in this process, as they are now."""

from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import repeat
from typing import Any

import pyarrow as pa

from emberlog_common.kafka.client.cluster import TopicPartition
from emberlog_common.kafka.client.reading import EARLIEST, LATEST
from emberlog_common.kafka.connection import Connection
from emberlog_common.kafka.records.columns import Columns
from emberlog_connectors.formats import Format
from emberlog_connectors.source.opening import open_logs
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.progress import Offsets
from emberlog_connectors.source.rows import keys_and_values, numbers
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.subscription import partitions_of
from emberlog_connectors.source.tasks import OffsetRange, ScanTask
from emberlog_pipelines.api.records import to_objects
from emberlog_pipelines.stages.messages import InputRecord
from emberlog_pipelines.state.clock import RecordPosition

_SLICE = 20_000


class TopicSnapshot:
    """The offsets that some topics have now, and the records between them. A missing topic counts as empty."""

    def __init__(self, connection: Connection, names: list[str], framed: Collection[str] = ()) -> None:
        """`framed` is as for `input_records`."""
        self._options = replace(SourceOptions.subscribing(connection, names), include_headers=bool(framed))
        self._framed = framed
        with closing(open_logs(self._options.access)) as logs:
            partitions = partitions_of(self._options.subscription.find(logs))
            self.starts, self.ends = (logs.offsets(dict.fromkeys(partitions, at)) for at in (EARLIEST, LATEST))

    def between(self, starts: Offsets, ends: Offsets) -> list[OffsetRange]:
        return [OffsetRange(each, None, starts[each], end) for each, end in ends.items() if end > starts[each]]

    def records(self, ranges: list[OffsetRange]) -> list[InputRecord]:
        return [each for chunk in scan(ScanTask(ranges), self._options) for each in input_records(*chunk, self._framed)]

    def each_record(self, starts: Offsets | None = None) -> Iterator[InputRecord]:
        for chunk in scan(ScanTask(self.between(starts or self.starts, self.ends)), self._options):
            yield from input_records(*chunk, self._framed)


def input_records(partition: TopicPartition, columns: Columns, framed: Collection[str]) -> list[InputRecord]:
    """A record of the `framed` topics gets the frames from its headers, so they go wherever its bytes go."""
    count = columns.row_count
    offsets = to_objects(numbers(pa.int64(), columns.offsets, count))
    times = (numbers(pa.int64(), columns.timestamps, count).to_numpy() // 1000).tolist()
    positions = map(RecordPosition, repeat(partition.topic), repeat(partition.partition), offsets, times)
    parts = keys_and_values(columns, ("key", "value") if partition.topic in framed else ())
    keys, values = (each.to_numpy(zero_copy_only=False) for each in parts)
    return list(map(InputRecord, positions, times, keys, values))


def avro_values(connection: Connection, topic: str, schema: Any) -> Iterator[dict[str, Any]]:
    """Yields each value of an Avro topic, and passes over those that can't be decoded."""
    snapshot = TopicSnapshot(connection, [topic])
    decoder = Format("avro", schema).decoder(connection)
    for whole in snapshot.between(snapshot.starts, snapshot.ends):
        for part in whole.split(whole.size // _SLICE + 1):
            values, _ = decoder.decode(pa.array([each.value for each in snapshot.records([part])], pa.binary()))
            yield from values.drop_null().to_pylist()
