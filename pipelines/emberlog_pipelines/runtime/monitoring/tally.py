"""Counts a validation's verdicts by reading them back: only what was committed counts, and a replayed batch once."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Self, get_args

import pyarrow as pa
from prometheus_client import Metric

from emberlog_common.errors import EmberlogError
from emberlog_common.http.families import counter
from emberlog_common.kafka.connection import Connection
from emberlog_connectors.formats import Format
from emberlog_connectors.source.options import SourceOptions
from emberlog_connectors.source.rows import binary
from emberlog_connectors.source.scan import scan
from emberlog_connectors.source.tasks import OffsetRange, ScanTask
from emberlog_pipelines import schemas
from emberlog_pipelines.api.verdicts import Result, Status
from emberlog_pipelines.planning.plan import Plan
from emberlog_pipelines.runtime.snapshot import TopicSnapshot

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2
_SLICE = 200_000


class VerdictMetrics:
    def __init__(self, plan: Plan, connection: Connection) -> None:
        self._connection, self._topics = connection, plan.topics
        wanted = {
            plan.topics.verdicts: (schemas.VERDICT, ["check", "result"]),
            plan.topics.into: (schemas.STATUS, ["status"]),
        }
        self._readers = {
            topic: (Format("avro", schema).decoder(connection), fields) for topic, (schema, fields) in wanted.items()
        }
        self._names = [*wanted, plan.topics.dead_letters]
        self._options = SourceOptions.subscribing(connection, wanted)
        # The series are fixed here, so that each starts at zero and no record can add one.
        self._counts: dict[tuple[str, ...], int] = dict.fromkeys(
            [
                *product([plan.topics.verdicts], plan.check_names, get_args(Result)),
                *product([plan.topics.into], get_args(Status)),
                (plan.topics.dead_letters,),
            ],
            0,
        )
        self._positions = dict(TopicSnapshot(connection, self._names).ends)
        self._stop = threading.Event()

    @contextmanager
    def following(self) -> Iterator[Self]:
        thread = threading.Thread(target=self._follow, name="emberlog-tally", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join(_INTERVAL_SECONDS)

    def catch_up(self) -> None:
        now = TopicSnapshot(self._connection, self._names)
        starts = {each: max(start, self._positions.get(each, 0)) for each, start in now.starts.items()}
        for whole in now.between(starts, now.ends):
            for part in whole.split(whole.size // _SLICE + 1):
                if self._stop.is_set():
                    return
                for key, count in self._count(part).items():
                    if key in self._counts:
                        self._counts[key] += count
                self._positions[part.partition] = part.end

    def families(self) -> Iterator[Metric]:
        topics = self._topics
        for name, about, topic, labels in (
            ("verdicts", "Verdicts published.", topics.verdicts, ["check", "result"]),
            ("statuses", "Records decided.", topics.into, ["status"]),
            ("dead_letters", "Records set aside.", topics.dead_letters, []),
        ):
            values = {key[1:]: count for key, count in self._counts.items() if key[0] == topic}
            yield counter(f"emberlog_job_{name}", about, values, *labels)

    def _follow(self) -> None:
        failing = False
        while not self._stop.wait(_INTERVAL_SECONDS):
            try:
                self.catch_up()
                failing = False
            except EmberlogError as failure:
                if not failing:
                    logger.warning("the counts of verdicts will lag: %s", failure)
                failing = True

    def _count(self, part: OffsetRange) -> Counter[tuple[str, ...]]:
        counts, topic = Counter[tuple[str, ...]](), part.partition.topic
        for _, columns in scan(ScanTask([part]), self._options):
            if topic not in self._readers:
                counts[topic,] += columns.row_count
                continue
            decoder, fields = self._readers[topic]
            records, _ = decoder.decode(binary(columns.values, columns.row_count))
            table = pa.Table.from_struct_array(records.drop_null())
            for row in table.group_by(fields, use_threads=False).aggregate([([], "count_all")]).to_pylist():
                counts[topic, *(row[field] for field in fields)] += row["count_all"]
        return counts
